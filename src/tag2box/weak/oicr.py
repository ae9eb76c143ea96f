"""OICR (Tang et al., 2017), as section 4.3 of the OPG paper states it.

Axes: B images, P proposals, C classes, G pseudo ground truths (PGTs). Class C is the background.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tag2box.boxes import iou, pairwise_inside, pairwise_iou

FOREGROUND_IOU = 0.5
# A further PGT of a tag scores at least this share of the first, and overlaps the earlier ones less than this.
FURTHER_SCORE, FURTHER_OVERLAP = 0.5, 0.3


@dataclass(frozen=True)
class PseudoTruth:
    boxes: Tensor  # (B, G, 4)
    classes: Tensor  # (B, G) int64
    scores: Tensor  # (B, G)
    valid: Tensor  # (B, G) bool

    def overruled(self, other: PseudoTruth, images: Tensor) -> PseudoTruth:
        """With the `other` PGTs in place of these, in the `images` (B,) bool."""
        pairs = (self.boxes, other.boxes), (self.classes, other.classes), (self.scores, other.scores)
        valid = self.valid & ~images[:, None], other.valid & images[:, None]
        return PseudoTruth(*(torch.cat(pair, 1) for pair in (*pairs, valid)))


@dataclass(frozen=True)
class Labels:
    classes: Tensor  # (B, P) int64
    weights: Tensor  # (B, P) the score of the nearest PGT
    overlap: Tensor  # (B, P) the IoU with it
    nearest: Tensor  # (B, P, 4) its box


@torch.no_grad()
def mine(scores: Tensor, boxes: Tensor, valid: Tensor, tags: Tensor, per_tag: int = 1) -> PseudoTruth:
    """Each present tag takes its top proposal, in class order, and a proposal serves one class only.

    `scores` is (B, P, C), `boxes` (B, P, 4), `valid` (B, P) and `tags` (B, C). With `per_tag` above 1,
    a tag also takes further strong proposals elsewhere in the image, which goes beyond the paper.
    """
    images = torch.arange(len(scores), device=scores.device)
    present = tags == 1
    order = present.to(torch.int32).argsort(dim=1, descending=True, stable=True)
    free, found = valid.clone(), []
    for classes in order[:, : max(1, int(present.sum(1).max()))].unbind(1):
        candidates = scores[images, :, classes].masked_fill(~free, -1)
        floor = (FURTHER_SCORE * candidates.amax(1)).clamp(min=0)
        for _ in range(per_tag):
            score, best = candidates.max(1)
            real = present[images, classes] & (score >= floor)
            box = boxes[images, best]
            found.append((box, classes, score, real))
            free[images, best] &= ~real
            if per_tag > 1:
                shared = pairwise_inside(boxes, box[:, None])[..., 0].maximum(
                    pairwise_inside(box[:, None], boxes)[:, 0]
                )
                candidates = candidates.masked_fill((shared >= FURTHER_OVERLAP) | ~free, -1)
    return PseudoTruth(*(torch.stack(column, 1) for column in zip(*found, strict=True)))


@torch.no_grad()
def label(boxes: Tensor, truth: PseudoTruth, background: int) -> Labels:
    """A proposal takes its nearest PGT's class at IoU 0.5 or more, and is background otherwise.

    In an image without tags, which the paper does not have, every proposal is background with weight 1.
    """
    overlap, nearest = pairwise_iou(boxes, truth.boxes).masked_fill(~truth.valid[:, None], -1).max(2)
    classes = truth.classes.gather(1, nearest).masked_fill(overlap < FOREGROUND_IOU, background)
    weights = truth.scores.gather(1, nearest).masked_fill(overlap < 0, 1)
    return Labels(classes, weights, overlap.clamp(min=0), truth.boxes.gather(1, nearest[..., None].expand(-1, -1, 4)))


def branch_loss(logits: Tensor, labels: Labels, active: Tensor) -> Tensor:
    """Eq. 8: weighted cross-entropy, averaged over each image's active set and then over images.

    `logits` is (B, P, C + 1) and `active` is (B, P) bool.
    """
    entropy = F.cross_entropy(logits.float().flatten(0, 1), labels.classes.flatten(), reduction="none")
    return ((entropy.view_as(active) * labels.weights * active).sum(1) / active.sum(1).clamp(min=1)).mean()


def shift_boxes(boxes: Tensor, shifts: Tensor) -> Tensor:
    """Move each edge by a share of the box's size, short of turning it inside out: (..., 4), (..., 4) -> (..., 4)."""
    sizes = boxes[..., 2:] - boxes[..., :2]
    return boxes + torch.cat([sizes, sizes], -1) * 0.49 * shifts.float().tanh()


def regression_loss(shifted: Tensor, labels: Labels, active: Tensor) -> Tensor:
    """Beyond the paper: pull the active positives (B, P, 4) onto their PGT."""
    positive = active & (labels.overlap >= FOREGROUND_IOU)
    misfit = (1 - iou(shifted, labels.nearest)) * labels.weights * positive
    return (misfit.sum(1) / positive.sum(1).clamp(min=1)).mean()
