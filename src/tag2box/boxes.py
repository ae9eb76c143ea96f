"""Box geometry. A box is `x1, y1, x2, y2`: float, 0-based pixel edges in the upright image.

The overlap functions take NumPy arrays or torch tensors alike, without importing torch, and broadcast.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

EPSILON = 1e-9


def area[Array: Any](boxes: Array) -> Array:
    """(..., 4) -> (...)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection[Array: Any](a: Array, b: Array) -> Array:
    """Shared area, box by box: (..., 4), (..., 4) -> (...)."""
    width = a[..., 2].clip(max=b[..., 2]) - a[..., 0].clip(min=b[..., 0])
    height = a[..., 3].clip(max=b[..., 3]) - a[..., 1].clip(min=b[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def iou[Array: Any](a: Array, b: Array) -> Array:
    """Intersection over union, box by box: (..., 4), (..., 4) -> (...). It is 0 for boxes without area."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=EPSILON)


def pairwise_iou[Array: Any](a: Array, b: Array) -> Array:
    """(..., N, 4), (..., M, 4) -> (..., N, M)."""
    return iou(a[..., :, None, :], b[..., None, :, :])


def pairwise_inside[Array: Any](a: Array, b: Array) -> Array:
    """The share of each box of `a` that lies in each box of `b`: (..., N, 4), (..., M, 4) -> (..., N, M)."""
    return intersection(a[..., :, None, :], b[..., None, :, :]) / area(a)[..., None].clip(min=EPSILON)


def mirror[Array: Any](boxes: Array) -> Array:
    """Left to right, for boxes (..., 4) as fractions of the image."""
    mirrored = boxes[..., [2, 1, 0, 3]]
    mirrored[..., ::2] = 1 - mirrored[..., ::2]
    return mirrored


def rescale(boxes: np.ndarray, old: tuple[float, float], new: tuple[float, float]) -> np.ndarray:
    """Move (N, 4) boxes from an image of size `old` to the same image at size `new`, both (width, height)."""
    return boxes * np.tile(np.divide(new, old), 2).astype(np.float32)


@dataclass(frozen=True, eq=False)
class LabelledBoxes:
    """What one image teaches a detector, whether a person or a model drew it."""

    boxes: np.ndarray  # (N, 4) float32, as fractions of the image's width and height
    classes: np.ndarray  # (N,) int64
    weights: np.ndarray  # (N,) float32: how far each box is trusted. At 0 it is only kept from counting as background

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> LabelledBoxes:
        rows = np.asarray(rows, np.float32).reshape(-1, 6)
        return cls(rows[:, :4], rows[:, 4].astype(np.int64), rows[:, 5])

    def rows(self) -> np.ndarray:
        return np.column_stack([self.boxes, self.classes, self.weights]).astype(np.float32)
