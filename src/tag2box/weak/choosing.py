"""From one class's map (rows, columns), scaled to peak at 1, to prompts for the segmenter and a choice among masks."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tag2box.boxes import area, pairwise_iou
from tag2box.proposals.masks import Masks

INSIDE, FAINTLY_INSIDE = 0.5, 0.35  # the map's value above which a cell counts as the class, and as a small object
LEAST_SPACING = 2  # cells between two points
MOST_BLOBS, LEAST_BLOB = 3, 0.1
MOST_COVERED = 0.5
SAME_VOTE = 0.7  # the IoU at which two masks' boxes vote for each other
SCENERY_BORDER = 0.35
LEAST_FIRM = 0.25  # of the firmest mask. A vaguer one is a smear over a crowd
PART, WHOLE_GAIN, AS_FIRM = 0.6, 1.2, 0.9
CLEAR = 0.4  # firmness times purity, of the segmenter's masks
LARGE, DISTINCT = 0.2, 0.4  # a region's share of the image, and its firmness
LIKELY_REGIONS = 100
HALO = 0.25  # in cells: how far a region of features reaches beyond its object


@dataclass(frozen=True)
class Gain:
    """A mask is worth the class's mass that it newly explains, less `area_cost` a cell.

    That is multiplied by powers of its purity, of the number of masks that agree with it, of its firmness and its area.
    """

    area_cost: float
    purity_power: float
    vote_power: float
    firmness_power: float = 0
    area_power: float = 0
    least: float = 0.2  # of the first mask's gain, for a further one
    most: int = 12


FROM_POINTS = Gain(0.2, 0.3, 0.3)
# Small objects come in crowds, whose masks hold more of the class than any member's, and are vaguer.
FROM_SMALL = Gain(0.3, 1, 0.3, firmness_power=2, area_power=-0.5, least=0.25, most=24)
# Regions come in every size, so among them purity tells where to stop.
FROM_REGIONS = Gain(0, 1.5, 0.2, firmness_power=1, least=0.4)


@dataclass(frozen=True, eq=False)
class Choice:
    masks: Masks
    weights: np.ndarray  # (N,) how far each is trusted


def spread_points(class_map: np.ndarray, most: int, small: bool = False) -> np.ndarray:
    """(N, 2) as fractions of the image: strong cells, each far from those before it."""
    y, x = np.nonzero(class_map >= (FAINTLY_INSIDE if small else INSIDE))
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
    votes = (pairwise_iou(masks.boxes, masks.boxes) > SAME_VOTE).sum(1)
    merit = purity**worth.purity_power * votes**worth.vote_power
    merit *= masks.firmness**worth.firmness_power * areas**worth.area_power
    gains: dict[int, float] = {}
    while open_masks.any() and len(gains) < worth.most:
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


def choose_objects(class_map: np.ndarray, from_points: Masks, from_boxes: Masks, small: bool = False) -> Choice:
    """Among the segmenter's masks.

    Masks from points keep neighbours apart, but break up a bicycle. One from a box keeps the bicycle whole, but joins
    a flock. So it replaces those within it only if it explains more than each, and its outline is as firm as theirs.
    """
    cleared, from_points = _without_scenery(class_map, from_points)
    from_points = from_points[from_points.firmness >= LEAST_FIRM * from_points.firmness.max(initial=0)]
    parts = choose_masks(cleared, from_points, FROM_SMALL if small else FROM_POINTS)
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
    return Choice(from_boxes[list(wholes)] + from_points[list(parts)], np.array([*wholes.values(), *parts.values()]))


def _share_within(cover: np.ndarray, other: np.ndarray) -> float:
    return float(np.minimum(cover, other).sum() / max(cover.sum(), 1e-6))


def choose_regions(class_map: np.ndarray, regions: Masks) -> Choice:
    """Among the merged regions, which need no segmenter."""
    regions = likeliest(class_map, regions, LIKELY_REGIONS, FROM_REGIONS.purity_power)
    chosen = choose_masks(class_map, regions, FROM_REGIONS)
    return Choice(regions[list(chosen)], np.array([*chosen.values()]))


def is_muddled(class_map: np.ndarray, choice: Choice) -> bool:
    """Whether the masks are vague or stray from the map, as on a laid table or a sofa that people sit on."""
    if not len(choice.weights):
        return True
    union = choice.masks.shares().max(0)
    return bool(choice.masks.firmness[choice.weights.argmax()] * (union @ class_map.ravel()) < CLEAR * union.sum())


def stands_out(regions: Choice) -> bool:
    """Whether the best is large enough for its coarse outline not to matter, and distinct, which a crowd's is not."""
    best = regions.weights.argmax()
    return bool(area(regions.masks.boxes[best]) > LARGE and regions.masks.firmness[best] > DISTINCT)


def likeliest(class_map: np.ndarray, masks: Masks, count: int, purity_power: float = 3) -> Masks:
    """Those that hold much of the class and little else."""
    cover = masks.shares()
    mass = cover @ class_map.ravel()
    return masks[np.argsort(-mass * (mass / cover.sum(1).clip(min=1e-6)) ** purity_power, kind="stable")[:count]]
