"""From scored proposals to the boxes that teach the detector."""

import numpy as np

from tag2box.boxes import LabelledBoxes, pairwise_inside, pairwise_iou, rescale
from tag2box.data.tagged import ABSENT, PRESENT
from tag2box.detections import Detections
from tag2box.suppression import suppress

NMS_IOU = 0.3
TAUGHT, DOUBTED = 0.25, 0.1  # shares of the best score of the class in the image
TEACHER_TAUGHT, TEACHER_DOUBTED = 0.55, 0.4  # the same, for a grid detector's flatter scores
INSIDE = 0.85
BACKING, LEAST_BACKED = 2.0, 0.4  # a score gains up to this many times itself, from this IoU up


def share_of_best(scores: np.ndarray) -> np.ndarray:
    """One image's scores (P, C), relative to the best of their class."""
    return scores / scores.max(0).clip(min=1e-12)


def pseudo_boxes(boxes: np.ndarray, scores: np.ndarray, present: np.ndarray) -> LabelledBoxes:
    """`boxes` (P, 4) as fractions, `scores` (P, C), and the image's tags as a mask (C,).

    Scores count relative to their class's best, since the tag vouches for that one. A box that lies inside
    a better one of its class is a part. One that scores too little to be taught is still not taught as background.
    """
    relative = share_of_best(scores) * present
    boxes, relative, classes = suppress(boxes.clip(0, 1), relative, np.full(len(present), DOUBTED), NMS_IOU, vote=True)
    inside = pairwise_inside(boxes, boxes)
    nested = np.tril((np.maximum(inside, inside.T) > INSIDE) & (classes[:, None] == classes), -1)
    keep = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        keep[index] = not (nested[index] & keep).any()
    return LabelledBoxes(boxes[keep], classes[keep], (relative[keep] >= TAUGHT).astype(np.float32))


def backed(scores: np.ndarray, proposals: np.ndarray, chosen: LabelledBoxes) -> np.ndarray:
    """The `scores` (P, C), raised where a proposal (P, 4) matches a chosen mask. The two err in different ways."""
    match = (pairwise_iou(chosen.boxes, proposals) - LEAST_BACKED).clip(min=0) / (1 - LEAST_BACKED)
    backing = np.zeros_like(scores)
    np.maximum.at(backing.T, chosen.classes, match * chosen.weights[:, None])
    return scores * (1 + BACKING * backing)


def weighed(guessed: LabelledBoxes, proposals: np.ndarray, trust: np.ndarray) -> LabelledBoxes:
    """Each guess's weight, times the `trust` (P, C) in the proposal (P, 4) that is nearest to it."""
    nearest = pairwise_iou(guessed.boxes, proposals).argmax(1)
    return LabelledBoxes(guessed.boxes, guessed.classes, guessed.weights * trust[nearest, guessed.classes])


def overrule(guessed: LabelledBoxes, drawn: LabelledBoxes) -> LabelledBoxes:
    """The drawn boxes, and the guesses for the classes that were not drawn."""
    others = ~np.isin(guessed.classes, drawn.classes)
    return LabelledBoxes.from_rows(np.concatenate([drawn.rows(), guessed.rows()[others]]))


def taught_boxes(found: Detections, tags: np.ndarray, thresholds: np.ndarray) -> LabelledBoxes:
    """A teacher's detections as soft targets: the less it is sure of a box, the less that box weighs.

    `tags` (C,) rule out the absent classes, and vouch for the best box of each present one.
    """
    best = np.zeros(len(tags), np.float32)
    np.maximum.at(best, found.class_id, found.confidence)
    sure = np.where(tags == PRESENT, best, np.maximum(best, thresholds / TEACHER_TAUGHT))
    relative = found.confidence / sure[found.class_id]
    rows = np.column_stack([rescale(found.xyxy, (found.width, found.height), (1, 1)), found.class_id, relative])
    rows[relative < TEACHER_TAUGHT, 5] = 0
    return LabelledBoxes.from_rows(rows[(relative >= TEACHER_DOUBTED) & (tags[found.class_id] != ABSENT)])
