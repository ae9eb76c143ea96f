"""Tighter boxes for regions of features, whose outer cells often show only the object's surroundings."""

import numpy as np
from scipy import ndimage

from tag2box.data.images import ImageLike, load_image
from tag2box.proposals.masks import Masks, body_boxes

DETAIL = 4  # pixels along a cell
LEVELS = 16  # of each colour channel
SURROUNDINGS = 3  # in cells
BLUR, OWN = 0.7, 0.65


def coarse_colours(image: ImageLike, grid: tuple[int, ...]) -> np.ndarray:
    """The number of each pixel's colour, at `DETAIL` times the `grid` of (rows, columns)."""
    pixels = np.asarray(load_image(image, lambda _: (DETAIL * grid[1], DETAIL * grid[0]))[0])
    return pixels // (256 // LEVELS) @ np.array([LEVELS**2, LEVELS, 1])


def trimmed_boxes(regions: Masks, colours: np.ndarray) -> np.ndarray:
    """(M, 4): around those of a region's pixels whose colour is clearly more common in it than around it."""
    boxes = regions.boxes.copy()
    for box, cover in zip(boxes, regions.cover, strict=True):
        cells = cover.reshape(-1, colours.shape[1] // DETAIL) > 0
        ring = ndimage.maximum_filter(cells, 2 * SURROUNDINGS + 1) & ~cells
        if not ring.any():
            continue
        inside, around = (one.repeat(DETAIL, 0).repeat(DETAIL, 1) for one in (cells, ring))
        own, other = (np.bincount(colours[one], minlength=LEVELS**3) / one.sum() for one in (inside, around))
        kept = ndimage.gaussian_filter((own / (own + other + 1e-9))[colours] * inside, BLUR) > OWN
        if kept.sum() >= DETAIL:
            box[:] = body_boxes(kept.sum(0)[None], kept.sum(1)[None])[0]
    return boxes
