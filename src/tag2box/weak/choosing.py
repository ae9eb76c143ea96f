"""From one class's map (rows, columns), scaled to peak at 1, to prompts for the segmenter and a choice among masks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tag2box.proposals.masks import Masks

INSIDE = 0.5  # the map's value above which a cell counts as the class
LEAST_SPACING = 2  # cells between two points
MOST_BLOBS, LEAST_BLOB = 3, 0.1
MOST_CHOSEN, MOST_COVERED = 12, 0.5
HALO = 0.25  # in cells: how far a region of features reaches beyond its object


@dataclass(frozen=True)
class Gain:
    """A mask is worth the class's mass that it newly explains, less `area_cost` a cell, times its purity's power."""

    area_cost: float
    purity_power: float
    least: float  # of the first mask's gain, for a further one


# Regions come in every size, so among them purity tells where to stop.
FROM_POINTS, FROM_REGIONS = Gain(0.2, 0, 0.2), Gain(0, 1.5, 0.4)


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


def without_halo(masks: Masks, grid: tuple[int, ...]) -> Masks:
    """Pull in the edges of the regions' boxes, but for those on the image's border."""
    inwards = HALO * np.array([1, 1, -1, -1], np.float32) / np.array(grid[::-1] * 2, np.float32)
    return Masks(masks.boxes + inwards * ((masks.boxes > 0) & (masks.boxes < 1)), masks.cover)


def choose_masks(class_map: np.ndarray, masks: Masks, worth: Gain) -> tuple[np.ndarray, np.ndarray]:
    """Greedily: boxes (N, 4), and how far each is trusted (N,).

    The segmenter's own scores are not used: they prefer parts.
    """
    cover = masks.cover.astype(np.float32) / 255
    areas = cover.sum(1).clip(min=1e-6)
    purity = (cover @ class_map.ravel() / areas) ** worth.purity_power
    unexplained, open_masks = np.ones(class_map.size, np.float32), np.ones(len(cover), bool)
    chosen: list[int] = []
    gains: list[float] = []
    while open_masks.any() and len(chosen) < MOST_CHOSEN:
        explained = cover @ (class_map.ravel() * unexplained)
        gain = np.where(open_masks, (explained - worth.area_cost * areas) * purity, -np.inf)
        best = int(gain.argmax())
        if gains and gain[best] < worth.least * gains[0]:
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
