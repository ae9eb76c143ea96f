"""Label Studio's exports: JSON, JSON-MIN and CSV."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from tag2box.data.classes import quoted
from tag2box.data.images import is_image_name
from tag2box.data.parsing import expecting, flag, number, parse_json
from tag2box.data.records import (
    Corners,
    Entry,
    Mark,
    Reading,
    Record,
    Unclear,
    around,
    around_rotated,
    class_name,
    from_corner,
    unlabelled,
)
from tag2box.data.tables import TAG_COLUMNS, Columns, Table, key
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

FORMAT = "Label Studio"
BOOKKEEPING = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "was_cancelled",
    "agreement",
}
LABEL_KEYS = ("rectanglelabels", "polygonlabels", "labels", "ellipselabels", "brushlabels", "keypointlabels")
STRUCTURED_ANSWER = re.compile(r"""["'](choices|\w+labels)["']:""")
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")

Value = Mapping[str, Any]  # one choice or region


@dataclass
class Answer:
    image: str
    where: str
    values: list[Value] | None  # None: nobody has answered


def read_json(tree: Tree, file: str, content: Any, asked: Columns) -> Reading | None:
    tasks = [content] if isinstance(content, dict) else content
    if not (isinstance(tasks, list) and tasks and all(isinstance(task, dict) for task in tasks)):
        return None
    placed = [(f"{tree.home / file}, task {position}", task) for position, task in enumerate(tasks, 1)]
    if "annotation_id" in tasks[0]:
        return _reading(tree, file, _flat_answers(placed, asked))
    if not (isinstance(tasks[0].get("data"), dict) and _image_field(tasks[0]["data"], asked)):
        return None
    answers = []
    for where, task in placed:
        with expecting("a Label Studio task", where):
            answers += _answers(task, asked, where)
    return _reading(tree, file, answers)


def read_csv(table: Table) -> Reading | None:
    if not {"annotator", "annotation_id"} <= set(table.header):
        return None
    table.require_width()
    rows = [(row.where, dict(zip(table.header, row.cells, strict=False))) for row in table.rows]
    return _reading(table.tree, table.file, _flat_answers(rows, Columns(table.header[table.image], table.asked.tags)))


def _image_field(data: Value, asked: Columns) -> str | None:
    if asked.image or "image" in data:
        return asked.image or "image"
    return next((name for name, value in data.items() if is_image_name(str(value).partition("?X-")[0])), None)


def _answers(task: Value, asked: Columns, where: str) -> list[Answer]:
    """Predictions, drafts and cancelled annotations are not labels. One marked as ground truth overrules the rest."""
    image = str(task["data"][_image_field(task["data"], asked) or "image"])
    done = [item for item in task.get("annotations") or task.get("completions") or () if not item.get("was_cancelled")]
    answers = []
    for position, annotation in enumerate([item for item in done if item.get("ground_truth")] or done, 1):
        results = [result for result in annotation["result"] if "value" in result]
        if asked.tags:
            results = [result for result in results if result.get("from_name") == asked.tags]
        answers.append(Answer(image, f"{where}, annotation {position}", _values(results)))
    return answers or [Answer(image, where, None)]


def _values(results: Sequence[Value]) -> list[Value]:
    """A region may be spread over results with one id. Its choices describe it, and are not tags of the image."""
    values: dict[Any, dict[str, Any]] = {}
    for position, result in enumerate(results):
        value = {**result, **result["value"]}
        if _is_region(value):
            value.pop("choices", None)
            values.setdefault(result.get("id") or position, {}).update(value)
        else:
            values[position] = value
    return list(values.values())


def _flat_answers(rows: Sequence[tuple[str, Value]], asked: Columns) -> list[Answer]:
    """JSON-MIN and CSV put each control's answer in a field of its own, next to the task's data."""
    if not rows:
        return []
    image = _image_field(rows[0][1], asked) or "image"
    fields = list(dict.fromkeys(name for _, row in rows for name in row if name not in {*BOOKKEEPING, image}))
    structured = [name for name in fields if any(STRUCTURED_ANSWER.search(str(row.get(name))) for _, row in rows)]
    chosen = [name for name in fields if name in structured or key(name) in TAG_COLUMNS] or fields
    if asked.tags:
        chosen = [name for name in fields if key(name) == key(asked.tags)]
    if not chosen or (chosen is fields and len(fields) > 1):
        raise Unclear(f"{rows[0][0]}: the labels could be in {quoted(fields) or 'no field'}. Choose with --tag-column.")
    answers = []
    for where, row in rows:
        with expecting("a Label Studio task", where):
            is_cancelled = flag(row.get("was_cancelled"), "was_cancelled", where)
            is_done = row.get("annotation_id") not in (None, "") and not is_cancelled
            values = [value for name in chosen for value in _flat_values(row.get(name), where)]
            answers.append(Answer(str(row[image]), where, values if is_done else None))
    return answers


def _flat_values(cell: Any, where: str) -> list[Value]:
    """One choice is a bare string, several are an object, and regions are a list."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        cell = parse_json(cell, where)
    items = cell if isinstance(cell, list) else [cell]
    return [item if isinstance(item, dict) else {"choices": [item]} for item in items if item not in (None, "")]


def _reading(tree: Tree, file: str, answers: Sequence[Answer]) -> Reading:
    reading = Reading(FORMAT, str(tree.home / file))
    has_boxes = any(_is_region(value) for answer in answers for value in answer.values or ())
    uploaded = {_as_uploaded(name): name for image in tree.images for name in [image.rpartition("/")[2]]}
    entries = []
    for answer in answers:
        record = unlabelled if answer.values is None else partial(_record, answer.values, has_boxes, answer.where)
        entries.append(Entry(_local_name(tree, answer.image, uploaded), answer.where, record))
    if all(answer.values is None for answer in answers):
        reading.notes.append(f"{file} has no finished annotations. Predictions are not labels.")
    return reading.add_named(tree, file, entries)


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _local_name(tree: Tree, address: str, uploaded: Mapping[str, str]) -> str:
    """The file behind a URL, a local-files link or an upload, which gains a prefix and loses its punctuation."""
    if tree.namesakes(address) and "?d=" not in address:
        return address
    name = unquote(address.partition("?d=")[2] or address.partition("?")[0])
    last = name.rpartition("/")[2]
    if tree.namesakes(name) or not UPLOAD_PREFIX.match(last):
        return name
    plain = UPLOAD_PREFIX.sub("", last, count=1)
    return plain if tree.namesakes(plain) else uploaded.get(plain, plain)


def _is_region(value: Value) -> bool:
    return "points" in value or {"x", "height"} <= value.keys()


def _record(values: Iterable[Value], has_boxes: bool, where: str) -> Record:
    record, marks = Record(relative=True), []
    with expecting("a Label Studio annotation", where):
        for value in values:
            names = [*value.get("choices", ()), *(name for kind in LABEL_KEYS for name in value.get(kind, ()))]
            names += [path[-1] for path in value.get("taxonomy", ())]
            labels = [class_name(name, where) for name in names]
            if not _is_region(value):
                record.tags.update(labels)
                continue
            if not labels:
                raise Tag2BoxError(f"{where}: a region has no label. Label or delete it, and export again.")
            width, height = (number(value.get(f"original_{s}") or 0, s, where) for s in ("width", "height"))
            record.size = width, height
            marks += [Mark(label, _fractions(value, width, height, where), where) for label in labels]
    record.marks = marks if marks or (has_boxes and not record.tags) else None
    return record


def _fractions(value: Value, width: float, height: float, where: str) -> Corners:
    """Values are percentages. A rectangle turns about its top-left corner, and in pixels."""
    if "points" in value:
        return around([number(v, "a point", where) / 100 for v in point] for point in value["points"])
    x, y, across, down = (number(value.get(name), name, where) / 100 for name in ("x", "y", "width", "height"))
    degrees = number(value.get("rotation") or 0, "rotation", where)
    if degrees and not (width and height):
        raise Tag2BoxError(f"{where}: a rotated box needs original_width and original_height. Export it again.")
    aspect = width / height if degrees else 1
    x1, y1, x2, y2 = around_rotated(from_corner(x * aspect, y, across * aspect, down), degrees, (x * aspect, y))
    return x1 / aspect, y1, x2 / aspect, y2
