"""A whole grid detector: backbone, neck and head. It is fully convolutional, so any image size works."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tag2box.backbones.extractors import Backbone
from tag2box.errors import Tag2BoxError
from tag2box.grid.head import Coding, GridHead, GridOutput
from tag2box.grid.necks import Context, Neck, Passthrough, Pyramid
from tag2box.weak.class_maps import ClassMaps

MAPS_SAY, LEAST_SUPPORT = 0.25, 0.002


@dataclass(frozen=True)
class GridShape:
    neck: str
    width: int
    depth: int
    anchors: int
    classes: int
    coding: Coding
    class_maps: bool = False  # whether they have a say in the scores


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
        self.maps = ClassMaps(backbone.channels[-1], shape.classes) if shape.class_maps else None

    def describe(self) -> dict[str, Any]:
        return {"kind": "grid", "backbone": asdict(self.backbone.spec), "shape": asdict(self.shape)}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 RGB -> boxes (B, K, 4) in pixels, and scores (B, K, C)."""
        return self.detect(self.backbone(images))

    def detect(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """As `forward`, from the backbone's maps."""
        output = self.top(features)
        if self.maps is None:
            return output.boxes, output.scores()
        support = self.maps.within(features[-1].permute(0, 2, 3, 1), output.boxes / self.backbone.strides[-1])
        return output.boxes, output.scores() * (support + LEAST_SUPPORT) ** MAPS_SAY / (1 + LEAST_SUPPORT) ** MAPS_SAY
