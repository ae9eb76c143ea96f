"""COCO JSON."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tag2box.data.parsing import expecting, flag, number
from tag2box.data.records import Corners, Entry, Mark, Reading, Record, around, class_name, from_corner, unlabelled
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

Placed = tuple[int, Mapping[str, Any]]  # an annotation after its position in the file


def read(tree: Tree, file: str, content: Any) -> Reading | None:
    if not (isinstance(content, dict) and len({"images", "annotations", "categories"} & content.keys()) > 1):
        return None
    path = tree.home / file
    with expecting("COCO", path):
        if any("caption" in item for item in content.get("annotations", ())[:1]):
            return None
        images = _by_id(content["images"], "image", path)
        categories = _by_id(content["categories"], "category", path)
        names = {id_: class_name(item["name"], f"{path}, category {id_}") for id_, item in categories.items()}
        annotations = _by_image(content.get("annotations", ()), images, names, path)
        used = {_id(item["category_id"]) for items in annotations.values() for _, item in items}
        entries = []
        for id_, image in images.items():
            where = f"{path}, image {id_}"
            record = partial(_record, image, annotations[id_], names, path, where)
            if not (name := image.get("file_name") or image.get("coco_url")):
                raise Tag2BoxError(f"{where} has no file_name. Add it, or remove the image.")
            entries.append(Entry(str(name), where, record))
        if "0" in names.keys() - used and _is_parent("0", categories):
            del names["0"]
    reading = Reading("COCO", str(path), classes=list(names.values()), numbered=True)
    if "annotations" not in content:
        reading.notes.append(f"{path.name} has no annotations, so its images are unlabelled.")
        entries = [Entry(entry.image, entry.where, unlabelled) for entry in entries]
    return reading.add_named(tree, file, entries)


def _id(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _by_id(items: Sequence[Mapping[str, Any]], kind: str, path: Path) -> dict[str, Mapping[str, Any]]:
    found: dict[str, Mapping[str, Any]] = {}
    for item in items:
        if found.setdefault(_id(item["id"]), item) != item:
            raise Tag2BoxError(f"{path}: the {kind} id {item['id']!r} is used twice. Give each {kind} its own.")
    return found


def _by_image(
    annotations: Sequence[Mapping[str, Any]], images: Mapping[str, Any], names: Mapping[str, str], path: Path
) -> dict[str, list[Placed]]:
    found = defaultdict(list)
    for position, item in enumerate(annotations, 1):
        for field, ids, kind in (("image_id", images, "images"), ("category_id", names, "categories")):
            if _id(item.get(field)) not in ids:
                raise Tag2BoxError(
                    f"{path}, annotation {position}: its {field}, {item.get(field)!r}, is not among the {kind}. "
                    "Add it there, or remove the annotation."
                )
        found[_id(item["image_id"])].append((position, item))
    return found


def _is_parent(id_: str, categories: Mapping[str, Mapping[str, Any]]) -> bool:
    """Roboflow lists the project itself as a category, and makes it the parent of the real ones."""
    name = categories[id_]["name"]
    others = [item.get("supercategory") for other, item in categories.items() if other != id_]
    return name in others or (bool(others) and categories[id_].get("supercategory") == "none" and "none" not in others)


def _record(image: Mapping[str, Any], items: Sequence[Placed], names: Mapping[str, str], path: Path, at: str) -> Record:
    record = Record(size=(number(image.get("width") or 0, "width", at), number(image.get("height") or 0, "height", at)))
    marks = []
    for position, item in items:
        where = f"{path}, annotation {position}"
        with expecting("COCO", where):
            label, corners = names[_id(item["category_id"])], _corners(item, where)
        if corners:
            difficult = flag(item.get("difficult") or item.get("ignore"), "ignore", where)
            marks.append(Mark(label, corners, where, difficult, flag(item.get("iscrowd"), "iscrowd", where)))
        else:
            record.tags.add(label)  # Camera-trap sets label whole images in this way.
    record.marks = marks if marks or not record.tags else None
    return record


def _corners(item: Mapping[str, Any], where: str) -> Corners | None:
    if box := item.get("bbox"):
        if not isinstance(box, list) or len(box) != 4:
            raise Tag2BoxError(f"{where}: bbox is {box!r:.60}, and not [x, y, width, height]. Correct it.")
        return from_corner(*(number(value, "a value of bbox", where) for value in box))
    if (polygons := item.get("segmentation")) and isinstance(polygons, list):
        values = [number(value, "a value of segmentation", where) for polygon in polygons for value in polygon]
        return around(zip(values[::2], values[1::2], strict=True))
    return None
