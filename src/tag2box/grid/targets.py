"""Which predictors answer for which boxes.

Axes: T truths (of all the batch's images, in one list), M matches, and those of `head`.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from tag2box.boxes import iou
from tag2box.grid.anchors import shape_iou
from tag2box.grid.head import GridOutput


@dataclass(frozen=True)
class Assignment:
    """The defaults are YOLOv2's."""

    responsible: Literal["anchor", "prediction"] = "anchor"  # whose IoU with the truth picks a cell's predictor
    region: float = 0.0  # cells within this share of a box's size from its centre are candidates too
    cells: int = 1  # how many of the candidates become positive: those that predict the box best


@dataclass(frozen=True)
class Truths:
    image: Tensor  # (T,) int64
    boxes: Tensor  # (T, 4) in pixels
    classes: Tensor  # (T,) int64
    weights: Tensor  # (T,) how far each box is trusted. At 0 it is neither taught nor counted as background


@dataclass(frozen=True)
class Matches:
    image: Tensor  # (M,) int64
    predictor: Tensor  # (M,) int64, along K
    truth: Tensor  # (M,) int64, along T
    weights: Tensor  # (M,) its truth's weight, and more for a box with too few cells to fill its quota
    overlaps: Tensor  # (T, K) the IoU of every truth with every predicted box of its image


@torch.no_grad()
def assign(output: GridOutput, truths: Truths, how: Assignment) -> Matches:
    """The cell that holds a box's centre is positive, through one of its predictors.

    A predictor that two boxes claim goes to the one it overlaps more.
    """
    count, cells = len(output.anchors), len(output.centres)
    middle = (truths.boxes[:, :2] + truths.boxes[:, 2:]) / 2
    sizes = truths.boxes[:, 2:] - truths.boxes[:, :2]
    offsets = (output.centres - middle[:, None]).abs()
    candidate = (offsets < how.region * sizes[:, None]).all(2)
    # On the border between two cells, the centre belongs to the later one.
    candidate.scatter_(1, (output.centres - middle[:, None] - 1e-3).abs().sum(2).argmin(1, keepdim=True), True)

    overlaps = iou(output.boxes[truths.image], truths.boxes[:, None])
    by_cell = overlaps.view(len(sizes), cells, count)
    if how.responsible == "anchor":
        anchor = shape_iou(sizes, output.anchors).argmax(1, keepdim=True).expand(-1, cells)
    else:
        anchor = by_cell.argmax(2)
    fit = by_cell.gather(2, anchor[..., None])[..., 0].masked_fill(~candidate | (truths.weights == 0)[:, None], -1)
    best, cell = fit.topk(min(how.cells, cells), 1)
    truth, rank = (best >= 0).nonzero(as_tuple=True)
    predictor = cell[truth, rank] * count + anchor[truth, cell[truth, rank]]

    slots = truths.image[truth] * cells * count + predictor
    order = best[truth, rank].argsort(descending=True, stable=True)
    order = order[slots[order].argsort(stable=True)]
    winners = order[slots[order].diff(prepend=slots.new_full((1,), -1)) != 0]
    truth = truth[winners]
    weights = truths.weights[truth] * (how.cells / truth.bincount(minlength=1)[truth]).sqrt()
    return Matches(truths.image[truth], predictor[winners], truth, weights, overlaps)
