"""PASCAL VOC average precision, in both of its forms, and CorLoc."""

from dataclasses import dataclass

import numpy as np

from tag2box.evaluation.matching import IGNORED, TRUE_POSITIVE, Matches

CORLOC_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's precision and recall after each of its N detections, by falling score."""

    confidence: np.ndarray  # (N,)
    precision: np.ndarray  # (N,)
    recall: np.ndarray  # (N,)


def precision_recall(matches: Matches, class_id: int) -> Curve | None:
    """The curve of one class, or None if there is nothing of that class to find."""
    wanted = np.count_nonzero(matches.truths.required & (matches.truths.class_id == class_id))
    if not wanted:
        return None
    ranked = matches.ranked(class_id)
    ranked = ranked[matches.outcome[ranked] != IGNORED]
    hits = np.cumsum(matches.outcome[ranked] == TRUE_POSITIVE)
    return Curve(matches.guesses.confidence[ranked], hits / np.arange(1, len(hits) + 1), hits / wanted)


def eleven_point_ap(curve: Curve) -> float:
    """VOC 2007: the mean of the best precision at or beyond recall 0, 0.1, ..., 1."""
    levels = np.arange(11) / 10  # Steps of 0.1 would give 0.30000000000000004, which a recall of 3/10 misses.
    return float(np.mean([curve.precision[curve.recall >= level].max(initial=0) for level in levels]))


def all_point_ap(curve: Curve) -> float:
    """VOC 2010 and later: the area under the best precision at or beyond each recall."""
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    return float(np.sum(np.diff(curve.recall, prepend=0) * envelope))


def corloc(matches: Matches, class_id: int) -> float | None:
    """Of the images that hold the class, the share whose top box lies on an object of it. Difficult ones count."""
    truths = matches.truths
    images = np.unique(truths.image[(truths.class_id == class_id) & ~truths.crowd])
    if not len(images):
        return None
    ranked = matches.ranked(class_id)
    _, top = np.unique(matches.guesses.image[ranked], return_index=True)
    return int(np.count_nonzero(matches.overlap[ranked[top]] > CORLOC_IOU)) / len(images)
