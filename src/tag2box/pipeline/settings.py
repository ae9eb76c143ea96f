"""Every setting and its default. A recipe is a named set of departures from these."""

import math
from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tag2box.grid.head import Coding
from tag2box.grid.loss import Terms
from tag2box.grid.targets import Assignment
from tag2box.sizing import LONGEST_SIDE
from tag2box.weak.head import Refinement

MOST_TILES = 4
SEGMENTER_SIDE = 1024  # the size that it was trained at

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Optimiser = Literal["adamw", "muon", "sgd"]
Side = Annotated[int, Field(ge=32, le=2048)]
Scales = Annotated[tuple[Side, ...], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(Section):
    epochs: Positive
    steps: Count | None = None  # replaces `epochs`, when given
    batch: Count = 16  # over all processes
    optimiser: Optimiser = "adamw"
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

    def tiled(self, tiles: int) -> Self:
        """Smaller objects need a finer mask, and come in greater numbers."""
        side = max(self.side, min(self.side * (tiles + 1) // 64 * 32, SEGMENTER_SIDE))
        return self.model_copy(update={"side": side, "points": self.points * (2 * tiles - 1)})


class Weak(Schedule, Section):
    epochs: Positive = 2
    batch: Count = 8
    optimiser: Optimiser = "muon"
    rate: Positive = 4e-3
    refinement: Refinement = Refinement(teacher="masks", min_active=96, per_tag=4, regress=True)
    branch_rate: Positive = 1.0  # of the branches' own layers, relative to `rate`
    backbone_rate: NotNegative = 1.0  # the same, for a backbone that is trained
    balance: bool = True  # whether rare classes are repeated and empty images thinned
    regions: Count = 48  # merged regions among an image's proposals


class Grid(Schedule, Section):
    epochs: Positive = 6
    batch: Count = 8
    optimiser: Optimiser = "muon"
    rate: Positive = 4e-3
    clip: NotNegative = 10.0
    average: Share = 0.1
    neck: Literal["context", "pyramid", "passthrough", "plain"] = "context"
    width: Annotated[int, Field(ge=12, le=2048, multiple_of=4)] = 192
    depth: Annotated[int, Field(ge=1, le=32)] = 4
    anchors: Annotated[int, Field(ge=1, le=32)] = 3
    coding: Coding = Coding(reach=0.5)
    assignment: Assignment = Assignment(responsible="anchor", region=0.17, cells=60)
    terms: Terms = Terms(
        box="iou",
        box_weight=0.1,
        confidence="focal",
        object_weight=0.3,
        other_weight=0.6,
        spare_iou=1.0,
        class_weight=0.015,
        warm_up_images=0,
    )
    scales: tuple[Positive, Positive] = (1.0, 1.0)  # of a batch, relative to `side`
    grow_from: Annotated[float, Field(gt=0, le=1)] = 1.0  # scales start at this share of themselves, which is cheaper
    zoom: tuple[Positive, Positive] = (0.7, 1.3)  # of an image within it; above 1 it is cropped
    crop: Side = 560  # a larger `side` is trained on in crops of this side
    flip: Share = 0.0  # the share of images that are mirrored
    mosaic: Share = 0.0  # the share of canvases that hold four images
    backbone_rate: NotNegative = 1.0  # relative to `rate`, when the backbone is trained
    train_early: bool = True  # whether that includes its layers up to stride 8, which are nearly half of the work
    hint_weight: NotNegative = 0.0  # of imitating the frozen features as well, where those are at hand
    nms_iou: Share = 0.4
    vote: bool = True


class Paper(Section):
    scales: Scales = (480, 576, 688, 864, 1200)  # short sides
    test_scales: Scales = scales
    proposals: Count | None = None  # the most that are kept of Selective Search's


class Settings(Section):
    detector: Literal["grid", "proposals"] = "grid"  # YOLO's grid on pseudo boxes, or the OICR branches themselves
    backbone: str = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
    side: Side = 388  # images get the area of a square with this side: 768 patches of 14 px
    tiles: Annotated[int, Field(ge=1, le=MOST_TILES)] | None = None  # along each side, or as the data needs
    train_backbone: bool = False  # end to end on pixels, in place of frozen and cached features
    hold_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    target_recall: Annotated[float, Field(gt=0, le=1)] | None = None  # of each tag, in place of its best F1
    max_images: Annotated[int, Field(ge=2)] | None = None  # a balanced sample of this size stands for a larger set
    missing_tags: Literal["absent", "unknown"] = "absent"  # what it means that an image lacks a tag
    untagged: Annotated[int, Field(ge=0)] = 2000  # the most unlabelled images that are learned from
    class_maps: Schedule = Schedule(epochs=3, rate=3e-3, decay=6)
    segmenter: Segmenting | None = Segmenting()
    weak: Weak = Weak()
    grid: Grid = Grid()
    paper: Paper = Paper()
    two_step: bool = False  # for "proposals": whether a fresh network is then trained on the first one's top boxes
    second_step: Refinement = Refinement(1, "masks", "ratio", min_active=64, regress=True, tag_loss=False)  # Fast R-CNN

    @property
    def whole_side(self) -> int:
        """`side` is that of one tile."""
        return min(self.side * (self.tiles or 1), LONGEST_SIDE)

    @model_validator(mode="after")
    def _methods_in_range(self) -> Self:
        """The methods' own options are plain dataclasses, which anyone can use without pydantic."""
        for options in (
            self.weak.refinement,
            self.second_step,
            self.grid.coding,
            self.grid.assignment,
            self.grid.terms,
        ):
            for name, value in asdict(options).items():
                least = int(name in ("cells", "per_tag", "min_active"))
                if not isinstance(value, str) and value < least:
                    raise ValueError(f"{name} must be at least {least}")
        if any(not (how.branches or how.tag_loss) for how in (self.weak.refinement, self.second_step)):
            raise ValueError("without branches and without tag_loss there is nothing to train")
        if self.detector == "proposals" and ((self.tiles or 1) > 1 or self.missing_tags == "unknown"):
            raise ValueError("tiles and missing_tags need detector=grid")
        if self.detector == "proposals" and self.weak.refinement.teacher != "wsddn":
            raise ValueError("detector=proposals has no masks, so it needs weak.refinement.teacher=wsddn")
        return self
