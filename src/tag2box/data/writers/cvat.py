"""CVAT for images 1.1: `annotations.xml` beside `images/`."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from tag2box.data.samples import Sample
from tag2box.data.writers.parts import add_element, add_texts, boxes_of, write_xml


def write(samples: Sequence[Sample], classes: Sequence[str], folder: Path) -> list[Path]:
    root = add_texts(Element("annotations"), version="1.1")
    task = add_element(add_element(root, "meta"), "task", size=len(samples), mode="annotation")
    labels = add_element(task, "labels")
    for name in classes:
        attributes = add_element(add_element(labels, "label", name=name, type="any"), "attributes")
        checkbox = {"mutable": False, "input_type": "checkbox", "default_value": "false", "values": "false"}
        add_element(attributes, "attribute", name="difficult", **checkbox)
    for number, sample in enumerate(samples):
        size = {"width": str(sample.width), "height": str(sample.height)}
        image = SubElement(root, "image", {"id": str(number), "name": sample.name, **size})
        for box in boxes_of(sample):
            edges = {"xtl": str(box.x1), "ytl": str(box.y1), "xbr": str(box.x2), "ybr": str(box.y2)}
            element = SubElement(image, "box", {"label": box.label, **edges, "occluded": "0", "z_order": "0"})
            if box.difficult or box.crowd:
                SubElement(element, "attribute", name="difficult").text = "true"
    write_xml(folder / "annotations.xml", root)
    return [folder / "images" / sample.name for sample in samples]
