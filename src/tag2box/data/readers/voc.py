"""PASCAL VOC: an XML file for each image, in the devkit tree, beside the images or in a sibling folder."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from tag2box.data import splits
from tag2box.data.parsing import flag, number, parse_xml, read_bytes, read_lines
from tag2box.data.records import Entry, Mark, Reading, Record, class_name, unlabelled
from tag2box.data.tree import Tree, folder_of, is_under
from tag2box.errors import Tag2BoxError

LISTS = "ImageSets/Main"


def read(tree: Tree, images: Mapping[str, str]) -> Reading:
    """`images` maps each XML file to its image."""
    reading = Reading("VOC", str(tree.home / folder_of(next(iter(images)))))
    listed, kits = _listed_splits(tree, reading)
    for file, image in images.items():
        path = tree.home / file
        in_kit = any(is_under(file, kit) for kit in kits)
        reading.add(tree, Entry(image, str(path), partial(_load, path), frozenset(listed[image]) if in_kit else None))
    for image in listed.keys() - set(images.values()):
        reading.add(tree, Entry(image, str(tree.root / image), unlabelled, frozenset(listed[image])))
    return reading


def read_one(tree: Tree, file: str, root: Element) -> Reading | None:
    if root.tag != "annotation":
        return None
    if image := tree.partner(file):
        return read(tree, {file: image})
    return Reading("VOC", str(tree.home / file), skipped={file.rpartition(".")[0]: f"no such image (for {file})"})


def _listed_splits(tree: Tree, reading: Reading) -> tuple[dict[str, set[str]], set[str]]:
    """Each image's splits, and the folders that have such lists. `cat_train.txt` is not a split."""
    listed, kits = defaultdict(set), set()
    for file in tree.files:
        if not (folder_of(file).endswith(LISTS) and file.lower().endswith(".txt")):
            continue
        stem = file.rpartition("/")[2][: -len(".txt")]
        if "_" in stem and stem.rpartition("_")[2] in (*splits.SPELLINGS, "default"):
            continue
        kits.add(folder_of(file).removesuffix(LISTS).rstrip("/"))
        places = {name: where for where, name in read_lines(tree.home / file)}
        images = tree.match(places, file)
        for name, where in places.items():
            if name in images:
                listed[images[name]].add(splits.canonical(stem))
            else:
                reading.skipped[name] = f"no such image (named in {where})"
    return listed, kits


def _load(path: Path) -> Record:
    root = parse_xml(read_bytes(path), path)
    if root.tag != "annotation":
        raise Tag2BoxError(f"{path} starts with <{root.tag}>, where VOC has <annotation>. Convert or move it.")
    size = root.find("size")
    width, height = (
        number((size is not None and (size.findtext(side) or "").strip()) or 0, f"<{side}>", path)
        for side in ("width", "height")
    )
    marks = [_mark(element, f"{path}, object {n}") for n, element in enumerate(root.findall("object"), 1)]
    return Record(marks=marks, size=(width, height))


def _mark(element: Element, where: str) -> Mark:
    """VOC counts pixels from 1 and includes both ends, so only the minima move."""
    box = element.find("bndbox")
    if box is None:
        raise Tag2BoxError(f"{where} has no <bndbox>. Add it, or remove the object.")
    x1, y1, x2, y2 = (number(box.findtext(edge), edge, where) for edge in ("xmin", "ymin", "xmax", "ymax"))
    difficult = flag(element.findtext("difficult"), "difficult", where)
    return Mark(class_name(element.findtext("name"), where), (x1 - 1, y1 - 1, x2, y2), where, difficult)
