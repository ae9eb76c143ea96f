"""Which images' boxes are most worth a person's time: doubtful, of classes that have had few, and unlike each other."""

import numpy as np

from tag2box.data.tagged import ABSENT, PRESENT
from tag2box.detections import Detections

CONSIDERED = 0.5  # boxes count from this share of their class's threshold
TAG_DOUBT = 0.25  # a tag's boxes are never certain


def doubt(found: Detections, tags: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(C,) how much is undecided in one image. A box counts most at its threshold, and a crowd less than its number."""
    odds = (found.confidence / thresholds[found.class_id]) ** 2
    undecided = 4 * odds / (1 + odds) ** 2 * (odds >= CONSIDERED**2)
    total = np.bincount(found.class_id, undecided, len(tags)) + TAG_DOUBT * (tags == PRESENT)
    return np.sqrt(total) * (tags != ABSENT)


def most_worthwhile(doubts: np.ndarray, looks: np.ndarray, boxed: np.ndarray, count: int) -> list[int]:
    """Greedily, the best first. `doubts` and the already `boxed` classes are (N, C), and `looks` (N, D).

    A class's worth falls with each image of it that is boxed, and an image's with its likeness to a boxed one.
    """
    looks = looks - looks.mean(0)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True).clip(min=1e-9)
    likeness = np.zeros(len(looks))
    for look in looks[boxed.any(1)]:
        likeness = np.maximum(likeness, looks @ look)
    doubts, had = doubts * ~boxed, 1.0 + boxed.sum(0)
    left = ~boxed.any(1) | doubts.any(1)
    chosen: list[int] = []
    while left.any() and len(chosen) < count:
        best = int(np.where(left, (doubts @ (1 / had) + 1e-6) * (1.001 - likeness), -1).argmax())
        chosen.append(best)
        left[best] = False
        had += doubts[best] > 0
        likeness = np.maximum(likeness, looks @ looks[best])
    return chosen
