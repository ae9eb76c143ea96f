"""A whole grid detector: backbone, neck and head. It is fully convolutional, so any image size works."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tag2box.backbones.extractors import Backbone
from tag2box.errors import Tag2BoxError
from tag2box.grid.head import Coding, GridHead, GridOutput
from tag2box.grid.necks import Context, Neck, Passthrough, Pyramid


@dataclass(frozen=True)
class GridShape:
    neck: str
    width: int
    depth: int
    anchors: int
    classes: int
    coding: Coding


def _build_neck(backbone: Backbone, shape: GridShape) -> Neck:
    if shape.neck == "context":
        return Context(backbone.channels, backbone.strides, shape.width, shape.depth)
    if shape.neck != "plain" and len(backbone.strides) < 2:
        raise Tag2BoxError(f"grid.neck={shape.neck} needs a convolutional backbone, not {backbone.spec.architecture}.")
    if shape.neck == "pyramid":
        return Pyramid(backbone.channels, backbone.strides, shape.width, shape.depth)
    return Passthrough(backbone.channels, backbone.strides, shape.width, tap=shape.neck == "passthrough")


class Top(nn.Module):
    """The neck and the head: all that is trained when the backbone is frozen."""

    def __init__(self, neck: Neck, head: GridHead) -> None:
        super().__init__()
        self.neck, self.head = neck, head

    def forward(self, maps: list[Tensor]) -> GridOutput:
        return self.head(self.neck(maps))


class GridModel(nn.Module):
    def __init__(self, backbone: Backbone, shape: GridShape, anchors: Tensor | None = None) -> None:
        """`anchors` (A, 2) are in pixels. Leave them out when weights are about to be loaded."""
        super().__init__()
        self.backbone, self.shape = backbone, shape
        neck = _build_neck(backbone, shape)
        anchors = torch.ones(shape.anchors, 2) if anchors is None else anchors
        self.top = Top(neck, GridHead(neck.channels, shape.classes, anchors, neck.stride, shape.coding))

    def describe(self) -> dict[str, Any]:
        return {"kind": "grid", "backbone": asdict(self.backbone.spec), "shape": asdict(self.shape)}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 RGB -> boxes (B, K, 4) in pixels, and scores (B, K, C)."""
        output = self.top(self.backbone(images))
        return output.boxes, output.scores()
