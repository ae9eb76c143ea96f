"""COCO: `annotations/instances_default.json` beside `images/`."""

from collections.abc import Sequence
from pathlib import Path

from tag2box.data.samples import Sample
from tag2box.data.writers.parts import boxes_of
from tag2box.files import write_json


def write(samples: Sequence[Sample], classes: Sequence[str], folder: Path) -> list[Path]:
    category_ids = {name: number for number, name in enumerate(classes, 1)}  # CVAT reads 0 as "no label"
    boxes = [(image_id, box) for image_id, sample in enumerate(samples, 1) for box in boxes_of(sample)]
    content = {
        "info": {"description": "Written by tag2box"},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in category_ids.items()],
        "images": [
            {"id": number, "file_name": sample.name, "width": sample.width, "height": sample.height}
            for number, sample in enumerate(samples, 1)
        ],
        "annotations": [
            {
                "id": number,
                "image_id": image_id,
                "category_id": category_ids[box.label],
                "bbox": [box.x1, box.y1, round(box.x2 - box.x1, 3), round(box.y2 - box.y1, 3)],
                "area": round((box.x2 - box.x1) * (box.y2 - box.y1), 3),
                "iscrowd": int(box.crowd),
                "segmentation": [],
                **({"difficult": 1} if box.difficult else {}),
            }
            for number, (image_id, box) in enumerate(boxes, 1)
        ],
    }
    write_json(folder / "annotations" / "instances_default.json", content)
    return [folder / "images" / sample.name for sample in samples]
