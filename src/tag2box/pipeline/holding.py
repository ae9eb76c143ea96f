"""Which images are held out of training. Images that belong together stay on one side."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tag2box.data.images import load_image
from tag2box.data.tagged import Photo, TaggedPhotos

MOST_HELD_OUT = 300
THUMBNAIL = (16, 16)
LIKENESSES = (0.95, 0.98, 0.995, 0.999)  # correlations of two thumbnails, from which they count as one frame
LARGEST_BURST = 0.05  # as a share of the images. Beyond this, they are alike by nature and the bar is raised
COMPARED_AT_ONCE, NEIGHBOURS = 4096, 8


def thumbnail(photo: Photo) -> np.ndarray:
    return np.array(load_image(photo.path, lambda _: THUMBNAIL)[0])


def find_groups(photos: Sequence[Photo], thumbnails: np.ndarray) -> np.ndarray:
    """A number (N,) shared by identical files, by near-identical frames, and by the members of a named group."""
    count = len(photos)
    first, second, likeness = _nearest(thumbnails)
    for bar in (*LIKENESSES, math.inf):
        links = [(first[likeness >= bar], second[likeness >= bar])]
        if np.bincount(_joined(links, count)).max() <= max(10, LARGEST_BURST * count):
            break
    for keys in ([photo.digest for photo in photos], [photo.group or f"\0{photo.name}" for photo in photos]):
        _, leader, member = np.unique(np.array(keys, object), return_index=True, return_inverse=True)
        links.append((leader[member], np.arange(count)))
    return _joined(links, count)


def _nearest(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's likest neighbours, and their correlations. A burst's names follow each other, so blocks suffice."""
    found = []
    for start in range(0, len(thumbnails), COMPARED_AT_ONCE):
        block = thumbnails[start : start + COMPARED_AT_ONCE].astype(np.float32)
        looks = (block - block.mean((1, 2), keepdims=True)).reshape(len(block), -1)
        looks /= np.linalg.norm(looks, axis=1, keepdims=True).clip(min=1e-6)
        likeness, most = looks @ looks.T, min(NEIGHBOURS, len(block))
        rows, columns = np.arange(len(block)).repeat(most), likeness.argpartition(-most)[:, -most:].ravel()
        found.append((start + rows, start + columns, likeness[rows, columns]))
    first, second, likeness = map(np.concatenate, zip(*found, strict=True))
    return first, second, likeness


def _joined(links: Sequence[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    first, second = np.concatenate(links, 1)
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def hold_out(
    data: TaggedPhotos, share: float, rng: np.random.Generator, keep: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """A mask (N,) with about `share` of every class and of the empty images, in whole `groups` (N,), none of `keep`."""
    share, kinds = min(share, MOST_HELD_OUT / max(1, data.labelled().sum())), data.kinds()
    counts = np.zeros((groups.max() + 1, kinds.shape[1]), int)
    np.add.at(counts, groups, kinds)
    order = rng.permutation(np.setdiff1d(groups, groups[keep]))
    order = order[np.argsort(np.bincount(groups)[order] > share * len(data), kind="stable")]  # large ones come last
    held, totals = np.zeros(len(counts), bool), kinds.sum(0)
    taken = np.zeros_like(totals)
    for kind in np.argsort(totals, kind="stable"):
        for group in order[(counts[order, kind] > 0) & ~held[order]]:
            if taken[kind] >= math.floor(share * totals[kind] + 0.5):
                break
            if (taken + counts[group] <= totals // 2).all():  # no class gives up more than half of its images
                held[group] = True
                taken += counts[group]
    return held[groups]
