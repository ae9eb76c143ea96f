"""Label Studio: `tasks.json` and `label_config.xml` beside `images/`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from tag2box.data.samples import Sample
from tag2box.data.writers.parts import Box, boxes_of, write_xml
from tag2box.files import write_json

LOCAL_FILES = "/data/local-files/?d=images/"


def write(samples: Sequence[Sample], classes: Sequence[str], folder: Path) -> list[Path]:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="false")
    for name in classes:
        SubElement(labels, "Label", value=name)
    write_xml(folder / "label_config.xml", view)
    write_json(folder / "tasks.json", [_task(sample) for sample in samples])
    return [folder / "images" / sample.name for sample in samples]


def _task(sample: Sample) -> dict[str, Any]:
    regions = [_region(f"box{number}", box, sample) for number, box in enumerate(boxes_of(sample), 1)]
    return {
        "data": {"image": LOCAL_FILES + quote(sample.name)},
        "predictions": [{"model_version": "tag2box", "result": regions}],
    }


def _region(name: str, box: Box, sample: Sample) -> dict[str, Any]:
    return {
        "id": name,
        "type": "rectanglelabels",
        "from_name": "label",
        "to_name": "image",
        "original_width": sample.width,
        "original_height": sample.height,
        "image_rotation": 0,
        "value": {
            "x": 100 * box.x1 / sample.width,
            "y": 100 * box.y1 / sample.height,
            "width": 100 * (box.x2 - box.x1) / sample.width,
            "height": 100 * (box.y2 - box.y1) / sample.height,
            "rotation": 0,
            "rectanglelabels": [box.label],
        },
    }
