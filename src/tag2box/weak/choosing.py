"""From one class's map (rows, columns), scaled to peak at 1, to prompts for the segmenter and a choice among masks."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tag2box.boxes import pairwise_iou
from tag2box.proposals.masks import Masks

INSIDE = 0.5  # the map's value above which a cell counts as the class
LEAST_SPACING = 2  # cells between two points
MOST_BLOBS, LEAST_BLOB = 3, 0.1
MOST_CHOSEN, MOST_COVERED = 12, 0.5
SAME_VOTE = 0.7  # the IoU at which two masks' boxes vote for each other
SCENERY_BORDER = 0.35
LEAST_FIRM = 0.25  # of the firmest mask. A vaguer one is a smear over a crowd
PART, WHOLE_GAIN, AS_FIRM = 0.6, 1.2, 0.9
HALO = 0.25  # in cells: how far a region of features reaches beyond its object


@dataclass(frozen=True)
class Gain:
    """A mask is worth the class's mass that it newly explains, less `area_cost` a cell.

    That is multiplied by powers of its purity, and of the number of masks that agree with it.
    """

    area_cost: float
    purity_power: float
    vote_power: float
    least: float  # of the first mask's gain, for a further one


# Regions come in every size, so among them purity tells where to stop.
FROM_POINTS, FROM_REGIONS = Gain(0.2, 0.3, 0.3, 0.2), Gain(0, 1.5, 0, 0.4)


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
    return replace(masks, boxes=masks.boxes + inwards * ((masks.boxes > 0) & (masks.boxes < 1)))


def choose_masks(class_map: np.ndarray, masks: Masks, worth: Gain) -> dict[int, float]:
    """Greedily: which masks, and how far each is trusted.

    The segmenter's own scores are not used: they prefer parts.
    """
    cover, values = masks.shares(), class_map.ravel()
    areas = cover.sum(1).clip(min=1e-6)
    purity = cover @ values / areas
    open_masks, unexplained = np.ones(len(cover), bool), np.ones_like(values)
    votes = np.ones(len(cover), int)
    if worth.vote_power:
        votes = (pairwise_iou(masks.boxes, masks.boxes) > SAME_VOTE).sum(1)
    merit = purity**worth.purity_power * votes**worth.vote_power
    gains: dict[int, float] = {}
    while open_masks.any() and len(gains) < MOST_CHOSEN:
        gain = np.where(open_masks, (cover @ (values * unexplained) - worth.area_cost * areas) * merit, -np.inf)
        best = int(gain.argmax())
        if gains and gain[best] < worth.least * max(gains.values()):
            break
        gains[best] = max(float(gain[best]), 1e-6)
        unexplained *= 1 - cover[best]
        open_masks &= cover @ (1 - unexplained) < MOST_COVERED * areas
        open_masks[best] = False
    return {index: (gain / max(gains.values())) ** 0.3 for index, gain in gains.items()}


def _without_scenery(class_map: np.ndarray, masks: Masks) -> tuple[np.ndarray, Masks]:
    """A mask that runs along much of the border and is mostly not the class is sky or water: the map spills into it."""
    cover = masks.shares().reshape(len(masks.boxes), *class_map.shape)
    along = np.mean([side.mean(1) for side in (cover[:, 0], cover[:, -1], cover[:, :, 0], cover[:, :, -1])], 0)
    scenery = (along > SCENERY_BORDER) & (np.tensordot(cover, class_map - INSIDE) < 0)
    scenery &= ~scenery.all()
    return class_map * (1 - cover[scenery].max(0, initial=0)), masks[~scenery]


def choose_objects(class_map: np.ndarray, from_points: Masks, from_boxes: Masks) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (N, 4), and how far each is trusted (N,).

    Masks from points keep neighbours apart, but break up a bicycle. One from a box keeps the bicycle whole, but joins
    a flock. So it replaces those within it only if it explains more than each, and its outline is as firm as theirs.
    """
    cleared, from_points = _without_scenery(class_map, from_points)
    from_points = from_points[from_points.firmness >= LEAST_FIRM * from_points.firmness.max(initial=0)]
    parts = choose_masks(cleared, from_points, FROM_POINTS)
    wholes: dict[int, float] = {}
    cover, whole_cover = from_points.shares(), from_boxes.shares()
    gains, whole_gains = (one @ (class_map.ravel() - FROM_POINTS.area_cost) for one in (cover, whole_cover))
    pure = whole_cover @ (class_map.ravel() - INSIDE) > 0
    for whole in np.flatnonzero(pure)[np.argsort(-(whole_gains * from_boxes.firmness)[pure], kind="stable")]:
        within = [part for part in parts if _share_within(cover[part], whole_cover[whole]) > PART]
        if not within or any(_share_within(whole_cover[other], whole_cover[whole]) > PART for other in wholes):
            continue
        firmness = np.average(from_points.firmness[within], weights=gains[within].clip(min=1e-3))
        if whole_gains[whole] > WHOLE_GAIN * gains[within].max() and from_boxes.firmness[whole] > AS_FIRM * firmness:
            wholes[whole] = max([parts.pop(part) for part in within])
    boxes = np.concatenate([from_boxes.boxes[list(wholes)], from_points.boxes[list(parts)]])
    return boxes, np.array([*wholes.values(), *parts.values()])


def _share_within(cover: np.ndarray, other: np.ndarray) -> float:
    return float(np.minimum(cover, other).sum() / max(cover.sum(), 1e-6))


def choose_regions(class_map: np.ndarray, regions: Masks) -> tuple[np.ndarray, np.ndarray]:
    """As `choose_objects`, for when there is no segmenter."""
    chosen = choose_masks(class_map, regions, FROM_REGIONS)
    return regions.boxes[list(chosen)], np.array([*chosen.values()])


def likeliest(class_map: np.ndarray, masks: Masks, count: int) -> np.ndarray:
    """The boxes of the masks that hold much of the class and little else."""
    cover = masks.shares()
    mass = cover @ class_map.ravel()
    return masks.boxes[np.argsort(-mass * (mass / cover.sum(1).clip(min=1e-6)) ** 3, kind="stable")[:count]]
