"""Every setting and its default. A recipe is a named set of departures from these."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tag2box.grid.head import Coding
from tag2box.grid.loss import Terms
from tag2box.grid.targets import Assignment
from tag2box.weak.head import Refinement

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=2048)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(Section):
    epochs: Positive
    steps: Count | None = None  # replaces `epochs`, when given
    batch: Count = 16  # over all processes
    optimiser: Literal["adamw", "sgd"] = "adamw"
    rate: Positive = 2e-3
    decay: NotNegative = 0.05
    drop_at: Share | None = None  # a constant rate that falls tenfold here, in place of a warm-up and a cosine
    clip: NotNegative = 0.0  # the gradient's longest norm, or 0 for no limit
    average: Share = 0.0  # the weights that are kept average over about this share of the last steps

    def count_steps(self, images: float) -> int:
        """`epochs` holds from 5,000 images up. A smaller set needs more passes, and gets them."""
        return self.steps or math.ceil(self.epochs * max(images, math.sqrt(5000 * images)) / self.batch)


class Segmenting(Section):
    model: str = "facebook/sam2.1-hiera-tiny"
    side: Annotated[Side, Field(multiple_of=32)] = 448  # its attention windows tile this size without padding
    points: Count = 8  # the most prompts for one tag


class Weak(Schedule, Section):
    epochs: Positive = 3
    refinement: Refinement = Refinement(teacher="masks", min_active=64, per_tag=3, regress=True)
    regions: Count = 96  # merged regions among an image's proposals in training


class Grid(Schedule, Section):
    epochs: Positive = 6
    clip: NotNegative = 10.0
    average: Share = 0.1
    neck: Literal["context", "pyramid", "passthrough", "plain"] = "context"
    width: Annotated[int, Field(ge=12, le=2048, multiple_of=4)] = 192
    depth: Annotated[int, Field(ge=1, le=32)] = 4
    anchors: Annotated[int, Field(ge=1, le=32)] = 3
    coding: Coding = Coding(reach=0.5)
    assignment: Assignment = Assignment(responsible="anchor", region=0.3, cells=10)
    terms: Terms = Terms(
        box="iou",
        box_weight=0.2,
        confidence="focal",
        object_weight=0.2,
        other_weight=0.2,
        spare_iou=1.0,
        class_weight=0.05,
        warm_up_images=0,
    )
    scales: tuple[Positive, Positive] = (0.8, 1.1)  # of a batch, relative to `side`
    zoom: tuple[Positive, Positive] = (0.85, 1.2)  # of an image within it; above 1 it is cropped
    mosaic: Share = 0.0  # the share of canvases that hold four images
    backbone_rate: NotNegative = 1.0  # relative to `rate`, when the backbone is trained
    dropout: Share = 0.1  # of frozen feature channels
    nms_iou: Share = 0.5
    vote: bool = True


class Settings(Section):
    backbone: str = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
    side: Side = 388  # images get the area of a square with this side: 768 patches of 14 px
    hold_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    class_maps: Schedule = Schedule(epochs=3, rate=3e-3, decay=2.5)
    segmenter: Segmenting | None = Segmenting()
    weak: Weak = Weak()
    grid: Grid = Grid()
