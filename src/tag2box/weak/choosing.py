"""From one class's map (rows, columns), scaled to peak at 1, to prompts for the segmenter and a choice among masks."""

import numpy as np
from scipy import ndimage

from tag2box.proposals.masks import Masks

INSIDE = 0.5  # the map's value above which a cell counts as the class
LEAST_SPACING = 2  # cells between two points
MOST_BLOBS, LEAST_BLOB = 3, 0.1
MOST_CHOSEN, LEAST_GAIN, MOST_COVERED = 12, 0.2, 0.5


def spread_points(class_map: np.ndarray, most: int) -> np.ndarray:
    """(N, 2) as fractions of the image: strong cells, each far from those before it."""
    y, x = np.nonzero(class_map >= INSIDE)
    strength = (ndimage.uniform_filter(class_map, 3, mode="constant") * class_map)[y, x]
    cells, distances = np.column_stack([x, y]) + 0.5, np.full(len(x), 1e3)
    points: list[np.ndarray] = []
    while len(points) < most and distances[best := (strength * distances).argmax()] >= LEAST_SPACING:
        points.append(cells[best])
        distances = np.minimum(distances, np.hypot(*(cells - cells[best]).T))
    return np.array(points) / class_map.shape[::-1]


def blob_boxes(class_map: np.ndarray) -> np.ndarray:
    """(N, 4) as fractions of the image: around the heaviest connected parts of the map."""
    blobs, _ = ndimage.label(class_map >= INSIDE)
    masses = np.bincount(blobs.ravel(), class_map.ravel())[1:]
    boxes = np.array([[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(blobs)])
    heaviest = np.argsort(-masses, kind="stable")[:MOST_BLOBS]
    return boxes[heaviest[masses[heaviest] >= LEAST_BLOB * masses.max()]] / (class_map.shape[::-1] * 2)


def choose_masks(class_map: np.ndarray, masks: Masks, area_cost: float) -> tuple[np.ndarray, np.ndarray]:
    """Greedily, by the class's mass that a mask newly explains less `area_cost` for each cell.

    Returns boxes (N, 4) and how far each is trusted (N,). The segmenter's own scores are not used: they prefer parts.
    """
    cover = masks.cover.astype(np.float32) / 255
    areas = cover.sum(1).clip(min=1e-6)
    unexplained, open_masks = np.ones(class_map.size, np.float32), np.ones(len(cover), bool)
    chosen: list[int] = []
    gains: list[float] = []
    while open_masks.any() and len(chosen) < MOST_CHOSEN:
        gain = np.where(open_masks, cover @ (class_map.ravel() * unexplained) - area_cost * areas, -np.inf)
        best = int(gain.argmax())
        if gains and gain[best] < LEAST_GAIN * gains[0]:
            break
        chosen.append(best)
        gains.append(max(float(gain[best]), 1e-6))
        unexplained *= 1 - cover[best]
        open_masks &= cover @ (1 - unexplained) < MOST_COVERED * areas
        open_masks[best] = False
    return masks.boxes[chosen], (np.array(gains) / max(gains, default=1)) ** 0.3


def likeliest(class_map: np.ndarray, masks: Masks, count: int) -> np.ndarray:
    """The boxes of the masks that hold much of the class and little else."""
    cover = masks.cover.astype(np.float32) / 255
    mass = cover @ class_map.ravel()
    return masks.boxes[np.argsort(-mass * (mass / cover.sum(1).clip(min=1e-6)) ** 3, kind="stable")[:count]]
