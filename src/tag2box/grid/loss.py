"""The grid's loss. YOLOv1, YOLOv2 and the default differ only in the terms chosen here."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from tag2box.boxes import EPSILON, area, iou
from tag2box.grid.head import V1_SIDE, GridOutput
from tag2box.grid.targets import Matches, Truths

WARM_UP_WEIGHT = 0.01
IGNORED_IOU = 0.4  # with a box of weight 0


@dataclass(frozen=True)
class Terms:
    """The defaults are YOLOv2's."""

    box: Literal["v1", "v2", "iou"] = "v2"
    box_weight: float = 1.0
    confidence: Literal["squared", "focal"] = "squared"
    object_weight: float = 5.0
    other_weight: float = 1.0
    spare_iou: float = 0.6  # a box that overlaps a truth by more is not pushed towards 0
    classes: Literal["entropy", "squared"] = "entropy"
    class_weight: float = 1.0
    warm_up_images: int = 12_800


def box_loss(output: GridOutput, matches: Matches, wanted: Tensor, kind: str, image_area: float) -> Tensor:
    """(M,), for the `wanted` boxes (M, 4)."""
    boxes = output.boxes[matches.image, matches.predictor]
    moved = (boxes[:, :2] + boxes[:, 2:] - wanted[:, :2] - wanted[:, 2:]) / 2
    if kind == "iou":  # distance-IoU
        hull = boxes[:, 2:].maximum(wanted[:, 2:]) - boxes[:, :2].minimum(wanted[:, :2])
        return 1 - iou(boxes, wanted) + moved.square().sum(1) / hull.square().sum(1).clamp(min=EPSILON)
    position = (moved / output.stride).square().sum(1)  # the squared error on sigmoid(tx) and sigmoid(ty)
    sizes, wanted_sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3), wanted[:, 2:] - wanted[:, :2]
    raw = output.raw[matches.image, matches.predictor, 2:]
    if kind == "v1":
        roots = raw if output.coding.sizes == "roots" else (sizes / V1_SIDE).sqrt()
        return position + (roots - (wanted_sizes / V1_SIDE).sqrt()).square().sum(1)
    # From tw and th themselves, since a box that decoding has clamped would get no gradient.
    anchors = output.anchors[matches.predictor % len(output.anchors)]
    logs = raw + anchors.log() if output.coding.sizes == "anchors" else sizes.log()
    return (2 - area(wanted) / image_area) * (position + (logs - wanted_sizes.log()).square().sum(1))


def confidence_loss(logits: Tensor, wanted: Tensor, kind: str) -> Tensor:
    """Squared error, or cross-entropy weighted by that error, which does not saturate (quality focal loss)."""
    error = (logits.sigmoid() - wanted).square()
    return error if kind == "squared" else error * F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def class_loss(output: GridOutput, matches: Matches, wanted: Tensor, kind: str) -> Tensor:
    """(M,), on positives only, for the `wanted` probabilities (M, C)."""
    logits = output.classes[matches.image, matches.predictor].float()
    if kind == "squared":
        return (output.probabilities(logits) - wanted).square().sum(1)
    if output.coding.classes == "softmax":
        return -(wanted * logits.log_softmax(1)).sum(1)
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)


def grid_loss(
    output: GridOutput, truths: Truths, matches: Matches, terms: Terms, image_area: float, images_seen: int
) -> dict[str, Tensor]:
    """Each term is summed over an image's predictors and averaged over the images."""
    batch, at = len(output.boxes), (matches.image, matches.predictor)
    wanted, weights = truths.boxes[matches.truth], matches.weights
    positive = torch.zeros_like(output.confidence, dtype=torch.bool).index_put(at, weights > 0)

    limits = torch.where(truths.weights > 0, terms.spare_iou, IGNORED_IOU)[:, None]
    spared = torch.zeros_like(output.confidence).index_add(0, truths.image, (matches.overlaps > limits).float()) > 0
    quality = torch.zeros_like(output.confidence).index_put(at, matches.overlaps[matches.truth, matches.predictor])
    emphasis = (terms.other_weight * ~spared).index_put(at, terms.object_weight * weights)
    classes = F.one_hot(truths.classes[matches.truth], output.classes.shape[2]).float()
    losses = {
        "box": terms.box_weight * weights * box_loss(output, matches, wanted, terms.box, image_area),
        "confidence": emphasis * confidence_loss(output.confidence, quality, terms.confidence),
        "class": terms.class_weight * weights * class_loss(output, matches, classes, terms.classes),
    }
    if images_seen < terms.warm_up_images:  # pull unassigned boxes to their anchors, centred in their cells
        rest = (output.anchors / V1_SIDE).sqrt().repeat(len(output.centres), 1) * (output.coding.sizes == "roots")
        strayed = (output.raw[..., :2].sigmoid() - 0.5).square().sum(2) + (output.raw[..., 2:] - rest).square().sum(2)
        losses["warm-up"] = WARM_UP_WEIGHT * ~positive * strayed
    return {name: loss.sum() / batch for name, loss in losses.items()}
