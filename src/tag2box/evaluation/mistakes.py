"""What is wrong with the boxes that a model draws, by kind."""

import numpy as np

from tag2box.boxes import pairwise_inside, pairwise_iou
from tag2box.evaluation.matching import FALSE_POSITIVE, TRUE_POSITIVE, Matches, by_image

MOSTLY = 0.7  # the share of one box that must lie in another, to count as inside it
HIT_IOU, TOUCH_IOU = 0.5, 0.1

# A false box is of the first kind that fits.
KINDS = {
    "repeated": "A second box on an object that has one already.",
    "merged objects": "One box around several objects of its class.",
    "wrong class": "A good box on an object of another class.",
    "part only": "A box on a part of an object.",
    "too much context": "A box around one object and much else.",
    "misplaced": "A box that only touches an object of its class.",
    "background": "A box where no object of its class is.",
    "missed": "An object that got no good box.",
}
FINE, BACKGROUND, MISSED = -1, list(KINDS).index("background"), list(KINDS).index("missed")


def mistakes(matches: Matches, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the guesses (D,) and for the truths (T,), an index into `KINDS` or `FINE`.

    Only guesses that pass their class's threshold (C,) count, since those are the ones that a user sees.
    """
    truths, guesses = matches.truths, matches.guesses
    drawn = guesses.confidence >= thresholds[guesses.class_id]
    false = drawn & (matches.outcome == FALSE_POSITIVE)
    kinds = np.where(false, BACKGROUND, FINE)
    for t, g in by_image(truths, guesses):
        rows = g.start + np.flatnonzero(false[g])
        boxes, same = guesses.xyxy[rows], guesses.class_id[rows, None] == truths.class_id[t]
        overlap = pairwise_iou(boxes, truths.xyxy[t])
        enclosed = ((pairwise_inside(truths.xyxy[t], boxes).T >= MOSTLY) & same).sum(1)
        fits = [
            ((overlap >= HIT_IOU) & same).any(1),
            enclosed > 1,
            (overlap >= HIT_IOU).any(1),
            ((pairwise_inside(boxes, truths.xyxy[t]) >= MOSTLY) & same).any(1),
            enclosed == 1,
            ((overlap >= TOUCH_IOU) & same).any(1),
        ]
        kinds[rows] = np.select(fits, list(range(len(fits))), BACKGROUND)
    missed = truths.required
    missed[matches.nearest[drawn & (matches.outcome == TRUE_POSITIVE)]] = False
    return kinds, np.where(missed, MISSED, FINE)
