"""Tables of tags: a list of tags in each row, a row for each tag, or a 0/1 column for each class."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from tag2box.data.classes import quoted
from tag2box.data.parsing import number
from tag2box.data.records import Entry, Reading, Record, Unclear, class_name, known
from tag2box.data.tables import IMAGE_COLUMNS, SPLIT_COLUMNS, Row, Table
from tag2box.errors import Tag2BoxError

TAG_SEPARATOR = re.compile(r"[;,|\n]")
FLAG_WORDS = {**dict.fromkeys(("true", "yes", "y", "x"), 1), **dict.fromkeys(("false", "no", "n"), 0)}
NOT_CLASSES = {
    *IMAGE_COLUMNS,
    *SPLIT_COLUMNS,
    *("", "unnamed0", "index", "row", "width", "height", "size", "date", "time", "fold", "isvalid", "source"),
    *("text", "caption", "description", "note", "notes", "comment", "comments"),
}


def read(table: Table) -> Reading:
    reading = table.reading("CSV of tags")
    if not table.rows:
        return reading
    columns = table.tag_columns()
    others = [
        i
        for i, name in enumerate(table.keys)
        if i not in (table.image, table.group, *columns) and name not in NOT_CLASSES
    ]
    flags = [index for index in others if _holds_flags(table, index)]
    if columns and flags and not table.asked.tags and all(_holds_flags(table, index) for index in columns):
        raise Unclear(
            f"{table.path}: {table.header[columns[0]]!r} could hold the tags, or be one of several 0/1 columns. "
            "Name it with --tag-column, or rename it."
        )
    record: Callable[[Sequence[Row]], Record | None]
    if flags and not columns:
        record = _prepare_flags(table, flags, others, reading)
    else:
        record = _prepare_lists(table, columns or _only_candidate(table, others, reading), reading)
    entries = [
        Entry(name, rows[0].where, known(record(rows)), splits, table.group_of(rows))
        for name, rows, splits in table.by_image()
    ]
    reading.add_named(table.tree, table.file, entries)
    records = [found for entry in reading.entries if (found := entry.read())]
    reading.classes = reading.classes or sorted(
        {tag for found in records for tag in (*found.tags, *(found.absent or ()))}
    )
    return reading


def _only_candidate(table: Table, others: list[int], reading: Reading) -> list[int]:
    if len(others) != 1 or not any(re.search(r"[^\W\d]", row.cells[others[0]]) for row in table.rows):
        raise Unclear(
            f"{table.path}: it is not plain which of {quoted(table.header)} holds the tags. "
            "Name that column with --tag-column."
        )
    reading.notes.append(f"The tags are read from the column {table.header[others[0]]!r}.")
    return others


def _prepare_lists(table: Table, columns: list[int], reading: Reading) -> Callable[[Sequence[Row]], Record]:
    last = len(table.header) - 1
    if last in columns:
        for row in table.rows:
            if any(row.cells[last + 1 :]) and not any(map(table.tree.namesakes, filter(None, row.cells[last + 1 :]))):
                row.cells[last:] = [";".join(row.cells[last:])]
                reading.repairs["rows whose tags ran on past the last column"] += 1
    table.require_width()
    _check_spaces(table, columns, reading)
    confidence = table.find(["confidence"])
    lists_absent = confidence is not None and not all(_is_present(row, confidence) for row in table.rows)
    if lists_absent:
        reading.notes.append("Confidence 0 means absent. A class without a row for an image is unknown there.")
    return partial(_from_lists, columns, confidence if lists_absent else None)


def _is_present(row: Row, confidence: int) -> bool:
    value = number(row.cells[confidence] or 1, "the confidence", row.where)
    if value not in (0, 1):
        raise Tag2BoxError(
            f"{row.where}: a confidence of {value:g} is neither absent (0) nor present (1). "
            "Keep the rows that you trust, and remove the column."
        )
    return bool(value)


def _tags(cell: str, where: str) -> set[str]:
    is_list = cell.startswith("[") and cell.endswith("]")  # as Python and JSON write one
    parts = [part.strip(" '\"") for part in TAG_SEPARATOR.split(cell[1:-1])] if is_list else TAG_SEPARATOR.split(cell)
    return {class_name(part, where) for part in parts if part.strip()}


def _from_lists(columns: Sequence[int], confidence: int | None, rows: Sequence[Row]) -> Record:
    present: set[str] = set()
    absent: set[str] = set()
    for row in rows:
        tags = {tag for index in columns for tag in _tags(row.cells[index], row.where)}
        (present if confidence is None or _is_present(row, confidence) else absent).update(tags)
        _require_consistent(present, absent, row)
    return Record(present, absent=None if confidence is None else absent)


def _require_consistent(present: set[str], absent: set[str], row: Row) -> None:
    if both := present & absent:
        raise Tag2BoxError(
            f"{row.where}: an earlier row says the opposite of {min(both)!r} for this image. Remove one."
        )


def _check_spaces(table: Table, columns: Sequence[int], reading: Reading) -> None:
    """A space is part of a name, as in "traffic light". Stop where the file suggests that it parts tags."""
    cells = {row.cells[index]: row.where for row in table.rows[::-1] for index in columns if row.cells[index]}
    spaced = [cell for cell in reversed(cells) if " " in cell]
    if not spaced or any(TAG_SEPARATOR.search(cell) or cell.startswith("[") for cell in cells):
        return
    made_of_tags = [cell for cell in spaced if all(word in cells for word in cell.split())]
    if made_of_tags or len(cells) > len({word for cell in cells for word in cell.split()}):
        cell = (made_of_tags or spaced)[0]
        raise Tag2BoxError(
            f"{cells[cell]}: {cell!r} could be one tag, or several with spaces between them. "
            "Join tags with ';'. If it is one tag, put a ';' after it."
        )
    reading.notes.append(f"A space does not part tags, so {spaced[0]!r} is one class.")


@lru_cache(maxsize=1024)
def _flag(cell: str) -> float | None:
    """The number in a cell. It is 1 for present, and 0 or -1 for absent."""
    try:
        return float(FLAG_WORDS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None


def _holds_flags(table: Table, column: int) -> bool:
    """Mostly 0 and 1, or counts. Other values are then refused: passing over the column would lose a class."""
    values = [_flag(row.cells[column]) for row in table.rows if row.cells[column]]
    are_counts = 0 in values and all(value in range(100) for value in values)
    return are_counts or 2 * sum(value in (1, 0, -1) for value in values) >= len(values) > 0


def _prepare_flags(
    table: Table, columns: list[int], others: list[int], reading: Reading
) -> Callable[[Sequence[Row]], Record | None]:
    table.require_width()
    names = {index: class_name(table.header[index], table.path) for index in columns}
    if len(set(names.values())) < len(names):
        raise Tag2BoxError(f"{table.path} has two columns for one class. Remove or rename one.")
    used = {_flag(row.cells[index]) for row in table.rows for index in columns}
    if {-1, 0} <= used:
        raise Tag2BoxError(f"{table.path} has both -1 and 0. Write 0 for absent, and leave unknown cells empty.")
    if unused := [table.header[index] for index in others if index not in columns]:
        reading.notes.append(f"These columns do not hold 0 and 1, and are not read: {quoted(unused)}.")
    marks_absent = bool(used & {0, -1})
    if None in used:
        reading.notes.append(f"An empty cell is read as {'unknown' if marks_absent else 'absent'}.")
    reading.classes = list(names.values())
    return partial(_from_flags, names, marks_absent)


def _from_flags(names: dict[int, str], marks_absent: bool, rows: Sequence[Row]) -> Record | None:
    present: set[str] = set()
    absent: set[str] = set()
    for row in rows:
        for index, name in names.items():
            if cell := row.cells[index]:
                if _flag(cell) not in (1, 0, -1):
                    raise Tag2BoxError(
                        f"{row.where}: {name!r} is {cell!r}. Write 1 for present or 0 for absent, or remove the column."
                    )
                (present if _flag(cell) == 1 else absent).add(name)
        _require_consistent(present, absent, row)
    if not marks_absent:
        return Record(present)
    return Record(present, unknown=set(names.values()) - present - absent) if present or absent else None
