"""What the label formats share: an image's boxes as plain values, and XML."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tag2box.data.samples import Sample
from tag2box.files import write_bytes


class Box(NamedTuple):
    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool
    crowd: bool


def boxes_of(sample: Sample) -> Iterator[Box]:
    if (objects := sample.objects) is not None:
        columns = objects.labels, objects.xyxy.tolist(), objects.difficult.tolist(), objects.crowd.tolist()
        for label, xyxy, difficult, crowd in zip(*columns, strict=True):
            x1, y1, x2, y2 = (round(edge, 3) for edge in xyxy)
            yield Box(label, x1, y1, x2, y2, difficult, crowd)


def add_element(parent: ElementTree.Element, tag: str, /, **children: object) -> ElementTree.Element:
    """Append `<tag>`, holding one text element for each keyword."""
    return add_texts(ElementTree.SubElement(parent, tag), **children)


def add_texts(parent: ElementTree.Element, /, **children: object) -> ElementTree.Element:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)
    return parent


def write_xml(path: Path, root: ElementTree.Element) -> None:
    ElementTree.indent(root)
    write_bytes(path, ElementTree.tostring(root, encoding="utf-8") + b"\n")
