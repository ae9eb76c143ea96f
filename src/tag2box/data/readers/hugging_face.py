"""Hugging Face's metadata.jsonl. Its metadata.csv is an ordinary table."""

from functools import partial
from typing import Any

from tag2box.data.parsing import expecting, number, parse_json, read_lines
from tag2box.data.readers import tag_table
from tag2box.data.records import Entry, Mark, Reading, Record, class_name, from_corner
from tag2box.data.tables import TAG_COLUMNS, Columns, Row, Table, key
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError


def read(tree: Tree, file: str, asked: Columns) -> Reading | None:
    path, field = tree.home / file, asked.image or "file_name"
    items = [(where, parse_json(line, where)) for where, line in read_lines(path)]
    if not any(isinstance(item, dict) and field in item for _, item in items):
        return None
    for where, item in items:
        if not (isinstance(item, dict) and isinstance(item.get(field), str)):
            raise Tag2BoxError(f"{where} has no {field!r}. Name the image, or remove the line.")
    if not asked.tags and any(isinstance(item.get("objects"), dict) for _, item in items):
        entries = [Entry(item[field], where, partial(_boxes, item.get("objects"), where)) for where, item in items]
        return Reading("Hugging Face metadata", str(path)).add_named(tree, file, entries)
    header = list(dict.fromkeys(name for _, item in items for name in item))
    tag_fields = [name for name in header if name == asked.tags or key(name) in TAG_COLUMNS]
    # A null label is an unlabelled image, unlike an empty list.
    items = [(w, item) for w, item in items if not tag_fields or any(item.get(f) is not None for f in tag_fields)]
    rows = [Row(where, [_cell(item.get(name)) for name in header]) for where, item in items]
    return tag_table.read(Table(tree, file, header, rows, Columns(field, asked.tags)))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "".join(f"{item};" for item in value)
    return "" if value is None else str(value).strip()


def _boxes(objects: Any, where: str) -> Record | None:
    """`objects` holds parallel lists of classes and of boxes, which are x, y, width and height in pixels."""
    if objects is None:
        return None
    with expecting("Hugging Face's objects", where):
        labels = objects[next((name for name in objects if key(name) in TAG_COLUMNS), "category")]
        boxes = [from_corner(*(number(value, "a value of bbox", where) for value in box)) for box in objects["bbox"]]
        return Record(
            marks=[Mark(class_name(name, where), box, where) for name, box in zip(labels, boxes, strict=True)]
        )
