"""Candidate objects as masks, whichever method found them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Masks:
    boxes: np.ndarray  # (M, 4) float32, as fractions of the image's width and height
    cover: np.ndarray  # (M, rows * columns) uint8: how much of each feature cell the mask covers, 255 for all
