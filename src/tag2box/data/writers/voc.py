"""PASCAL VOC, as the devkit's tree."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from tag2box.data.samples import Sample
from tag2box.data.writers.parts import add_element, add_texts, boxes_of, write_xml
from tag2box.files import write_bytes, write_json
from tag2box.outputs import contained

UNSPLIT = "trainval"


def write(samples: Sequence[Sample], classes: Sequence[str], folder: Path) -> list[Path]:
    splits = defaultdict(list)
    for sample in samples:
        stem = PurePosixPath(sample.name).stem
        write_annotation(sample, folder / "Annotations" / f"{stem}.xml")
        for split in sample.splits or [UNSPLIT]:
            splits[contained(split).name].append(f"{stem}\n")
    for split, lines in splits.items():
        write_bytes(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(lines).encode())
    write_json(folder / "dataset_meta.json", {"labels": list(classes)})  # else Datumaro expects VOC's own 20 classes
    return [folder / "JPEGImages" / sample.name for sample in samples]


def write_annotation(sample: Sample, path: Path) -> None:
    """One image's XML. Pixels are whole, 1-based and inclusive, and a box is at least one pixel wide."""
    root = add_texts(Element("annotation"), filename=PurePosixPath(sample.name).name)
    add_element(root, "size", width=sample.width, height=sample.height, depth=3)
    for box in boxes_of(sample):
        difficult = int(box.difficult or box.crowd)
        element = add_element(root, "object", name=box.label, pose="Unspecified", truncated=0, difficult=difficult)
        xmin, ymin = min(round(box.x1) + 1, sample.width), min(round(box.y1) + 1, sample.height)
        xmax, ymax = max(round(box.x2), xmin), max(round(box.y2), ymin)
        add_element(element, "bndbox", xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    write_xml(path, root)
