"""Random zoom, crop, flip and mosaic, for pixels and for cached features alike, and colour changes for pixels.

Sizes are (width, height) in the canvas's own unit, which is a pixel or a feature cell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from tag2box.boxes import EPSILON, LabelledBoxes, area, mirror
from tag2box.data.images import Size

LEAST_VISIBLE = 0.35  # a box that is cropped to less is not taught
LEAST_SIDE = 2  # in pixels

Rectangle = tuple[int, int, int, int]


@dataclass(frozen=True)
class Placement:
    """An image is flipped or not, resized to `size`, and its `crop` is put at `target` on the canvas."""

    flip: bool
    size: Size
    crop: Rectangle
    target: Rectangle

    def move(self, boxes: np.ndarray) -> np.ndarray:
        """From fractions of the image to the canvas, unclipped: (N, 4) -> (N, 4)."""
        boxes = mirror(boxes) if self.flip else boxes
        return boxes * (self.size * 2) + np.tile(np.subtract(self.target[:2], self.crop[:2]), 2)


def tiles(canvas: Size, mosaic: bool, rng: np.random.Generator) -> list[Rectangle]:
    """The whole canvas, or four parts of it."""
    width, height = canvas
    if not mosaic:
        return [(0, 0, width, height)]
    x, y = (round(side * rng.uniform(0.3, 0.7)) for side in canvas)
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def place(
    image: Size, tile: Rectangle, zoom: Sequence[float], rng: np.random.Generator, flip: float = 0.5
) -> Placement:
    """At a zoom of 1 the image has the tile's area. It keeps its aspect ratio."""
    room = np.subtract(tile[2:], tile[:2])
    scale = math.exp(rng.uniform(*np.log(zoom))) * math.sqrt(room.prod() / math.prod(image))
    size = np.round(np.multiply(image, scale)).clip(min=1).astype(int)
    shown = np.minimum(size, room)
    start, at = rng.integers(size - shown + 1), tile[:2] + rng.integers(room - shown + 1)
    crop, target = (tuple(np.concatenate([corner, corner + shown]).tolist()) for corner in (start, at))
    return Placement(bool(rng.random() < flip), tuple(size.tolist()), crop, target)


def move_labels(labels: LabelledBoxes, placement: Placement, unit: int) -> np.ndarray:
    """Rows (N, 6) of box in pixels, class and weight. `unit` is the canvas's unit in pixels."""
    whole = placement.move(labels.boxes) * unit
    boxes = whole.clip(np.tile(placement.target[:2], 2) * unit, np.tile(placement.target[2:], 2) * unit)
    weights = labels.weights * (area(boxes) / area(whole).clip(min=EPSILON) >= LEAST_VISIBLE)
    return np.column_stack([boxes, labels.classes, weights])[(boxes[:, 2:] - boxes[:, :2]).min(1) >= LEAST_SIDE]


def paste_features(canvas: Tensor, features: Tensor, placement: Placement) -> None:
    """Both are (rows, columns, D)."""
    (x1, y1, x2, y2), (left, top, right, bottom) = placement.crop, placement.target
    if features.shape[:2] != placement.size[::-1]:
        features = F.interpolate(features[None].permute(0, 3, 1, 2), placement.size[::-1], mode="bilinear")
        features = features[0].permute(1, 2, 0)
    canvas[top:bottom, left:right] = (features.flip(1) if placement.flip else features)[y1:y2, x1:x2]


def paste_hints(canvas: Tensor, features: Tensor, placement: Placement, stride: int) -> None:
    """Give each cell of `canvas` the feature at its centre. Both are (rows, columns, D); `placement` is in pixels."""
    picks = []
    for axis in (1, 0):
        centres = (np.arange(canvas.shape[1 - axis]) + 0.5) * stride
        cells = np.flatnonzero((centres >= placement.target[axis]) & (centres < placement.target[axis + 2]))
        share = (centres[cells] - placement.target[axis] + placement.crop[axis]) / placement.size[axis]
        share = 1 - share if placement.flip and axis == 0 else share
        picks.append((cells, (share * features.shape[1 - axis]).astype(int).clip(max=features.shape[1 - axis] - 1)))
    (rows, from_rows), (columns, from_columns) = picks
    canvas[rows[:, None], columns] = features[from_rows[:, None], from_columns]


def paste_pixels(canvas: Tensor, image: Image.Image, placement: Placement, rng: np.random.Generator) -> None:
    """`canvas` is (H, W, 3) uint8. `image` already has the placement's size. Its colours are changed at random."""
    left, top, right, bottom = placement.target
    part = (image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if placement.flip else image).crop(placement.crop)
    canvas.numpy()[top:bottom, left:right] = part.convert("RGB", _colour_matrix(rng))


def _colour_matrix(rng: np.random.Generator) -> tuple[float, ...]:
    """Saturation, exposure, contrast and a slight cast. Hue is left alone, since it may be what tells classes apart."""
    saturation, exposure, contrast = np.exp(rng.uniform(-1, 1, 3) * np.log([1.5, 1.35, 1.25]))
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    gain = exposure * contrast * np.exp(rng.uniform(-0.05, 0.05, (3, 1)))
    return tuple(np.column_stack([gain * mix, np.full(3, 128 * exposure * (1 - contrast))]).ravel().tolist())
