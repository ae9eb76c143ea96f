"""Candidate objects as masks, whichever method found them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Masks:
    boxes: np.ndarray  # (M, 4) float32, as fractions of the image's width and height
    cover: np.ndarray  # (M, rows * columns) uint8: how much of each feature cell the mask covers, 255 for all
    firmness: np.ndarray  # (M,) from 0 to 1: how clear each outline is, on the scale of the method

    def __getitem__(self, which: np.ndarray | list[int]) -> "Masks":
        return Masks(self.boxes[which], self.cover[which], self.firmness[which])

    def __add__(self, other: "Masks") -> "Masks":
        return Masks(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def shares(self) -> np.ndarray:
        """The cover from 0 to 1."""
        return self.cover.astype(np.float32) / 255
