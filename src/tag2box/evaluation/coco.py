"""COCO average precision, computed by pycocotools."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tag2box.boxes import area
from tag2box.evaluation.matching import Guesses, Truths

# pycocotools overwrites an annotation's `ignore` field, but does ignore one whose area is outside the range scored.
IGNORED_AREA = -1.0


def coco_ap(truths: Truths, guesses: Guesses, image_count: int, class_count: int) -> list[float | None]:
    """Per class: AP at 101 recall levels, averaged over IoU 0.5 to 0.95, for all sizes and 100 boxes an image."""
    with redirect_stdout(io.StringIO()):
        true_areas = np.where(truths.difficult, IGNORED_AREA, area(truths.xyxy))
        evaluation = COCOeval(
            _index(truths, area=true_areas, iscrowd=truths.crowd),
            _index(guesses, area=area(guesses.xyxy), score=guesses.confidence),
            "bbox",
        )
        params = evaluation.params
        params.imgIds, params.catIds = list(range(image_count)), list(range(class_count))
        params.areaRng, params.areaRngLbl, params.maxDets = params.areaRng[:1], ["all"], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    by_class = np.moveaxis(evaluation.eval["precision"], 2, 0)  # -1 throughout for a class without truth
    return [float(precision.mean()) if precision.min() >= 0 else None for precision in by_class]


def _index(boxes: Truths | Guesses, **fields: np.ndarray) -> COCO:
    """Build the index directly, since `loadRes` fails on an empty list. Ids start at 1, since 0 means "unmatched"."""
    columns = {
        "id": np.arange(1, len(boxes.image) + 1),
        "image_id": boxes.image,
        "category_id": boxes.class_id,
        "bbox": np.hstack([boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]]),
        **fields,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    index = COCO()
    index.dataset = {"categories": [], "annotations": [dict(zip(columns, row, strict=True)) for row in rows]}
    index.createIndex()
    return index
