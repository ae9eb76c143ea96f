"""Anchors by k-means under IoU, in pixels. Needs no torch."""

from typing import Any

import numpy as np

from tag2box.boxes import EPSILON

MOST_FITTED = 20_000  # a larger set is sampled, which moves the mean IoU by 0.001 or less (benchmarks/anchors.py)
MEDOID_CANDIDATES = 64
RESTARTS, ROUNDS = 8, 40


def shape_iou[Array: Any](a: Array, b: Array) -> Array:
    """The IoU of boxes centred on one point: widths and heights (N, 2), (M, 2) -> (N, M)."""
    shared = a[:, None, 0].clip(max=b[:, 0]) * a[:, None, 1].clip(max=b[:, 1])
    return shared / (a[:, None, 0] * a[:, None, 1] + b[:, 0] * b[:, 1] - shared).clip(min=EPSILON)


def mean_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """How well each box's best anchor fits it, on average."""
    best = [shape_iou(anchors, part).max(0) for part in np.array_split(sizes, 1 + len(sizes) // 50_000)]
    return float(np.concatenate(best).mean(dtype=np.float64))


def medoid(members: np.ndarray, current: np.ndarray) -> np.ndarray:
    """The member with the highest mean IoU to the rest. (The text says lowest, which is a slip.)

    In a large cluster only the members nearest to its current centroid and to its median are tried.
    """
    candidates = members
    if len(members) > 2 * MEDOID_CANDIDATES:
        nearness = shape_iou(np.stack([current, np.median(members, 0)]), members)
        candidates = members[np.argpartition(-nearness, MEDOID_CANDIDATES)[:, :MEDOID_CANDIDATES].ravel()]
    return candidates[shape_iou(candidates, members).mean(1).argmax()]


def fit_anchors(sizes: np.ndarray, k: int, rng: np.random.Generator, restarts: int = RESTARTS) -> np.ndarray:
    """(N, 2) -> (k, 2) by rising area, or every distinct size if there are no more than k."""
    sizes = sizes.astype(np.float32)
    distinct = _distinct(sizes)  # before sampling, which could lose a rare size when there are few
    if len(sizes) > MOST_FITTED:
        sizes = sizes[rng.choice(len(sizes), MOST_FITTED, replace=False)]
    anchors = distinct
    if len(distinct) > k:
        tries = [_cluster(sizes, rng.choice(distinct, k, replace=False)) for _ in range(restarts)]
        anchors = max(tries, key=lambda found: mean_iou(sizes, found))
    return anchors[np.argsort(anchors.prod(1), kind="stable")]


def _distinct(sizes: np.ndarray) -> np.ndarray:
    """Sorting pairs as complex numbers is many times faster than sorting rows."""
    return np.unique(np.ascontiguousarray(sizes).view(np.complex64)).view(np.float32).reshape(-1, 2)


def _cluster(sizes: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    for _ in range(ROUNDS):
        nearest = shape_iou(centroids, sizes).argmax(0)
        clusters = [sizes[nearest == index] for index in range(len(centroids))]
        updated = np.stack([medoid(m, c) if len(m) else c for m, c in zip(clusters, centroids, strict=True)])
        if np.array_equal(updated, centroids):
            break
        centroids = updated
    return centroids
