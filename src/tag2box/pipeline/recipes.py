"""Named sets of settings, and the user's changes to them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import ValidationError

from tag2box.errors import Tag2BoxError
from tag2box.pipeline.settings import Settings
from tag2box.weak.head import Refinement

STUDENT = "student"

_YOLOV2: dict[str, Any] = {
    "backbone": "timm/resnet18.a1_in1k",
    "side": 416,
    "train_backbone": True,
    "grid": {
        "epochs": 40, "batch": 8, "rate": 1e-3, "backbone_rate": 0.2, "clip": 100,
        "neck": "passthrough", "width": 256, "anchors": 5,
        "scales": [320 / 416, 608 / 416], "zoom": [0.8, 1.4], "flip": 0.5, "nms_iou": 0.45, "vote": False,
        "coding": {"sizes": "anchors", "classes": "softmax", "classes_per_cell": False, "reach": 0},
        "assignment": {"responsible": "anchor", "region": 0, "cells": 1},
        "terms": {
            "box": "v2", "box_weight": 1, "confidence": "squared", "object_weight": 5, "other_weight": 1,
            "spare_iou": 0.6, "classes": "entropy", "class_weight": 1, "warm_up_images": 12_800,
        },
    },
}  # fmt: skip

_YOLOV1: dict[str, Any] = {
    "side": 448,
    "grid": {
        "neck": "plain", "anchors": 2, "scales": [1, 1],
        "coding": {"sizes": "roots", "classes_per_cell": True},
        "assignment": {"responsible": "prediction"},
        "terms": {
            "box": "v1", "box_weight": 5, "object_weight": 1, "other_weight": 0.5, "spare_iou": 1,
            "classes": "squared", "warm_up_images": 0,
        },
    },
}  # fmt: skip

_STUDENT: dict[str, Any] = {
    "backbone": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "side": 554,  # 480 x 640
    "train_backbone": True,
    "grid": {
        "epochs": 16, "batch": 8, "rate": 3e-3, "backbone_rate": 0.15, "train_early": False, "hint_weight": 10,
        "neck": "pyramid", "width": 128, "depth": 1, "assignment": {"cells": 30},
        "scales": [0.9, 1], "grow_from": 0.5, "zoom": [0.7, 1.4], "flip": 0.5, "mosaic": 0.25,
    },
}  # fmt: skip

_ONE_STEP: dict[str, Any] = {"detector": "proposals", "segmenter": None, "weak": {"refinement": asdict(Refinement())}}

_OPG_PAPER: dict[str, Any] = {
    "backbone": "timm/vgg16.tv_in1k",
    "train_backbone": True,
    "hold_out": 0,
    "weak": {
        "steps": 95_000, "batch": 2, "optimiser": "sgd", "rate": 1e-3, "decay": 5e-4, "drop_at": 40 / 95,
        "branch_rate": 10, "balance": False,
    },
}  # fmt: skip

_OPG_FROZEN: dict[str, Any] = {"weak": {"regions": 318, "refinement": {"min_active": 40}}}

# A recipe is layers of changes to the defaults.
RECIPES: dict[str, list[dict[str, Any]]] = {
    "default": [],
    "quick": [{"segmenter": None, "grid": {"epochs": 4}}],
    "best": [{"backbone": "timm/vit_base_patch14_reg4_dinov2.lvd142m", "grid": {"epochs": 10}}],
    "yolov2": [_YOLOV2],
    "yolov1": [_YOLOV2, _YOLOV1],
    "opg-paper": [_ONE_STEP, _OPG_PAPER],
    "opg-frozen": [_ONE_STEP, _OPG_FROZEN],
    STUDENT: [_STUDENT],
}


def resolve(recipe: str, changes: Mapping[str, Any] | Sequence[str] = (), **options: Any) -> Settings:
    """`changes` map dotted keys to values, or are texts such as `grid.epochs=12`.

    `options` are the settings that have a command-line option of their own, and None where it was not given.
    """
    if recipe not in RECIPES:
        raise Tag2BoxError(f"There is no recipe called '{recipe}'. Choose one of: {', '.join(RECIPES)}.")
    values = Settings().model_dump()
    options = {key: value for key, value in options.items() if value is not None}
    for layer in (*RECIPES[recipe], options):
        values = _merged(values, layer)
    texts = [changes] if isinstance(changes, str) else changes
    for key, value in texts.items() if isinstance(texts, Mapping) else map(_parse, texts):
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _merged(values, value)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
            given = f"--set {key}={problem['input']}" if key else "--set"
            given = f"--{key.replace('_', '-')} {problem['input']}" if key in options else given
            raise Tag2BoxError(f"{given}: {problem['msg']}.") from error
        section = Settings().model_dump()
        for place in problem["loc"][:-1]:
            section = section[str(place)]
        raise Tag2BoxError(f"--set {key}: there is no such setting. Beside it are: {', '.join(section)}.") from error


def _parse(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise Tag2BoxError(f"--set {text}: write it as KEY=VALUE, such as grid.epochs=12.")
    try:
        return key.strip(), json.loads(value)
    except ValueError:  # a bare word
        return key.strip(), value


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}
