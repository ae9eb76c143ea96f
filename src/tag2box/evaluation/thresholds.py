"""A score threshold for each class, from tags alone: an image has a tag if its best box of that class passes."""

from collections.abc import Sequence

import numpy as np

from tag2box.data.tagged import ABSENT, PRESENT
from tag2box.detections import Detections
from tag2box.suppression import LOWEST_SCORE

CANDIDATES = np.linspace(0.05, 0.6, 56)
USUAL = 0.3  # where tags cannot tell thresholds apart, the one nearest to this wins
PULL = 0.15  # the F1 that a threshold must gain to lie a whole unit further from it
TRUSTED_IMAGES = 15  # with this many held-out images, a class's own F1 counts as much as that of all classes


def best_scores(detections: Sequence[Detections], classes: int) -> np.ndarray:
    """(N, C)."""
    best = np.zeros((len(detections), classes))
    for row, found in zip(best, detections, strict=True):
        np.maximum.at(row, found.class_id, found.confidence)
    return best


def _counts(best: np.ndarray, tags: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hits, false alarms and images with the tag, for `thresholds` (..., C): each (..., C)."""
    passed = best >= thresholds[..., None, :]
    return (passed & (tags == PRESENT)).sum(-2), (passed & (tags == ABSENT)).sum(-2), (tags == PRESENT).sum(0)


def fit_thresholds(best: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """(N, C), (N, C) -> (C,). A class with few held-out images leans on the others."""
    hits, alarms, wanted = _counts(best, tags, CANDIDATES[:, None])
    own = 2 * hits / (hits + alarms + wanted).clip(min=1)
    pooled = 2 * hits.sum(1) / (hits + alarms + wanted).sum(1).clip(min=1)
    trust = wanted / (wanted + TRUSTED_IMAGES)
    merit = trust * own + (1 - trust) * pooled[:, None] - PULL * np.abs(CANDIDATES - USUAL)[:, None]
    return CANDIDATES[merit.argmax(0)].round(2)


def recall_thresholds(
    best: np.ndarray, tags: np.ndarray, target: float, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The thresholds (C,) that a new image with the tag passes with a chance of `target`, and for which that is proven.

    A new score is as likely to take any rank among n held-out ones, so it falls below the k-th lowest with a chance
    of k / (n + 1). With too few images for any k, all of them pass, and the threshold is no higher than the `usual`.
    """
    thresholds, proven = usual.copy(), np.zeros(len(usual), bool)
    for index in range(len(usual)):
        scores = np.sort(best[tags[:, index] == PRESENT, index])
        rank = int((1 - target) * (len(scores) + 1) + 1e-9)
        bar = scores[rank - 1] if rank else scores.min(initial=usual[index])
        thresholds[index] = max(LOWEST_SCORE, np.floor(1000 * bar) / 1000)
        proven[index] = rank and bar >= LOWEST_SCORE
    return thresholds, proven


def tag_scores(best: np.ndarray, tags: np.ndarray, thresholds: np.ndarray) -> list[dict[str, float | None]]:
    """For each class, how well its tag is predicted. This says nothing of where the boxes lie."""
    return [
        {
            "threshold": float(threshold),
            "images": int(wanted),
            "precision": float(hits / (hits + alarms)) if hits + alarms else None,
            "recall": float(hits / wanted) if wanted else None,
            "missed": float(1 - hits / wanted) if wanted else None,
            "images_without": int(others),
            "false_alarms": float(alarms / others) if others else None,
        }
        for threshold, hits, alarms, wanted, others in zip(
            thresholds, *_counts(best, tags, thresholds), (tags == ABSENT).sum(0), strict=True
        )
    ]


def tag_f1(best: np.ndarray, tags: np.ndarray, thresholds: np.ndarray) -> float:
    """Over all classes together."""
    hits, alarms, wanted = (count.sum() for count in _counts(best, tags, thresholds))
    return float(2 * hits / max(1, hits + alarms + wanted))
