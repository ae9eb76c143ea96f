"""Non-maximum suppression, shared by every runtime."""

import numpy as np

from tag2box.boxes import iou

LOWEST_SCORE = 0.001  # scores are evaluated down to this
MOST_CANDIDATES, MOST_DETECTIONS = 3000, 300
VOTE_IOU = 0.6
VOTE_SCORE = 0.1  # a box votes if it has this share of the winner's score


def suppress(
    boxes: np.ndarray, scores: np.ndarray, floors: np.ndarray, nms_iou: float, vote: bool, most: int = MOST_DETECTIONS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Greedy, class by class: boxes (K, 4), scores (K, C), lowest scores (C,) -> boxes, scores and classes.

    With `vote`, a kept box is the score-weighted mean of itself and the close boxes that it suppressed.
    """
    index, classes = np.divmod(np.flatnonzero(scores >= np.maximum(floors * VOTE_SCORE, LOWEST_SCORE)), len(floors))
    real = (boxes[index, 2:] > boxes[index, :2]).all(1)
    index, classes = index[real], classes[real]
    order = np.argsort(-scores[index, classes], kind="stable")[:MOST_CANDIDATES]
    index, classes = index[order], classes[order]
    boxes, ranked = boxes[index], scores[index, classes]
    alive = np.ones(len(ranked), bool)
    kept: list[int] = []
    for best in np.flatnonzero(ranked >= floors[classes]):
        if len(kept) == most:
            break
        if alive[best]:
            rivals = np.flatnonzero(alive & (classes == classes[best]))
            overlap = iou(boxes[rivals], boxes[best])
            alive[rivals[overlap > nms_iou]] = False
            kept.append(int(best))
            if vote:
                voters = rivals[(overlap > max(VOTE_IOU, nms_iou)) & (ranked[rivals] >= VOTE_SCORE * ranked[best])]
                if len(voters) > 1:
                    mean = ranked[voters] @ boxes[voters] / ranked[voters].sum()
                    boxes[best] = mean.clip(boxes[voters].min(0), boxes[voters].max(0))
    return boxes[kept], ranked[kept], classes[kept]
