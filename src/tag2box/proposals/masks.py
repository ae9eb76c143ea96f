"""Candidate objects as masks, whichever method found them."""

from dataclasses import dataclass

import numpy as np

SPECKS = 0.003  # the share of a mask that may lie beyond each edge of its box


@dataclass(frozen=True, eq=False)
class Masks:
    boxes: np.ndarray  # (M, 4) float32, as fractions of the image's width and height
    cover: np.ndarray  # (M, rows * columns) uint8: how much of each feature cell the mask covers, 255 for all
    firmness: np.ndarray  # (M,) from 0 to 1: how clear each outline is, on the scale of the method

    def __getitem__(self, which: np.ndarray | list[int]) -> Masks:
        return Masks(self.boxes[which], self.cover[which], self.firmness[which])

    def __add__(self, other: Masks) -> Masks:
        return Masks(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def shares(self) -> np.ndarray:
        """The cover from 0 to 1."""
        return self.cover.astype(np.float32) / 255


def body_boxes(by_column: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    """From masks' pixel counts (M, columns) and (M, rows), their boxes (M, 4) as fractions.

    A box leaves out the stray specks that a mask often has far from its body.
    """
    edges = []
    for profile in (by_column, by_row):
        share = profile.cumsum(1) / profile.sum(1, keepdims=True)
        edges.append(np.stack([(share <= SPECKS).sum(1), (share < 1 - SPECKS).sum(1) + 1], 1) / profile.shape[1])
    return np.stack(edges, 2).reshape(-1, 4).astype(np.float32)
