"""The grid's outputs, and the boxes they stand for.

Axes: B images, K predictors (rows x columns x A anchors, in that order), C classes.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

V1_SIDE = 448  # YOLOv1 gives sizes as fractions of its input, whose side was this


@dataclass(frozen=True)
class Coding:
    """How outputs are read. The defaults are YOLOv2's."""

    sizes: Literal["anchors", "roots"] = "anchors"  # anchor * exp(t), or YOLOv1's 448 * t^2
    classes: Literal["softmax", "sigmoid"] = "softmax"
    classes_per_cell: bool = False  # one class vector for all of a cell's predictors, as in YOLOv1
    reach: float = 0.0  # a centre can leave its cell by this share of the box's size, for wider positive regions


@dataclass(frozen=True)
class GridOutput:
    raw: Tensor  # (B, K, 4) tx, ty, tw, th
    boxes: Tensor  # (B, K, 4) in pixels
    confidence: Tensor  # (B, K) logits
    classes: Tensor  # (B, K, C) logits
    centres: Tensor  # (rows * columns, 2) of the cells, in pixels
    anchors: Tensor  # (A, 2) in pixels
    stride: int
    coding: Coding

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1) if self.coding.classes == "softmax" else logits.float().sigmoid()

    def scores(self) -> Tensor:
        """(B, K, C)."""
        return self.confidence.sigmoid()[..., None] * self.probabilities(self.classes)


def cell_centres(rows: int, columns: int, stride: float, device: torch.device) -> Tensor:
    """(rows * columns, 2) as x, y. With SAME convolutions and VALID pools, outputs sit half a stride in."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return (torch.stack([x, y], -1).flatten(0, 1) + 0.5) * stride


def decode(raw: Tensor, centres: Tensor, anchors: Tensor, stride: int, coding: Coding) -> Tensor:
    """`x = (sigmoid(tx) + cx) * stride` and `w = pw * exp(tw)`: (B, cells, A, 4) -> boxes of the same shape."""
    sizes = anchors * raw[..., 2:].clamp(max=6).exp() if coding.sizes == "anchors" else V1_SIDE * raw[..., 2:] ** 2
    middle = centres[:, None] + (raw[..., :2].sigmoid() - 0.5) * (stride + 2 * coding.reach * sizes)
    return torch.cat([middle - sizes / 2, middle + sizes / 2], -1)


class GridHead(nn.Module):
    """A linear output at every cell of a feature map of any size."""

    anchors: Tensor

    def __init__(self, channels: int, classes: int, anchors: Tensor, stride: int, coding: Coding) -> None:
        super().__init__()
        self.stride, self.coding, self.class_count = stride, coding, classes
        self.register_buffer("anchors", anchors.float())
        self.locate = nn.Conv2d(channels, len(anchors) * 5, 1)
        self.classify = nn.Conv2d(channels, (1 if coding.classes_per_cell else len(anchors)) * classes, 1)
        nn.init.normal_(self.locate.weight, std=0.003)
        start = torch.zeros(len(anchors), 5)
        start[:, 4] = math.log(0.01)  # nearly every predictor is a negative
        if coding.sizes == "roots":
            start[:, 2:4] = (anchors / V1_SIDE).sqrt()
        self.locate.bias = nn.Parameter(start.flatten())

    def forward(self, features: Tensor) -> GridOutput:
        batch, _, rows, columns = features.shape
        count = len(self.anchors)
        located = self.locate(features).permute(0, 2, 3, 1).reshape(batch, -1, count, 5).float()
        classes = self.classify(features).permute(0, 2, 3, 1).reshape(batch, rows * columns, -1, self.class_count)
        if self.coding.classes_per_cell:
            classes = classes.expand(-1, -1, count, -1)
        centres = cell_centres(rows, columns, self.stride, features.device)
        boxes = decode(located[..., :4], centres, self.anchors, self.stride, self.coding)
        flat = [part.flatten(1, 2) for part in (located[..., :4], boxes, located[..., 4], classes)]
        return GridOutput(flat[0], flat[1], flat[2], flat[3], centres, self.anchors, self.stride, self.coding)
