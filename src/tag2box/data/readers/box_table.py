"""Tables with a row for each box. Columns go by their names, never by their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tag2box.data.classes import quoted
from tag2box.data.parsing import flag, number
from tag2box.data.records import (
    Corners,
    Entry,
    Mark,
    Reading,
    Record,
    Unclear,
    class_name,
    from_centre,
    from_corner,
    known,
)
from tag2box.data.tables import Row, Table
from tag2box.errors import Tag2BoxError

LEFT = ("xmin", "x1", "left", "xtl", "minx", "x0", "bboxx", "x")
TOP = ("ymin", "y1", "top", "ytl", "miny", "y0", "bboxy", "y")
RIGHT = ("xmax", "x2", "right", "xbr", "maxx")
BOTTOM = ("ymax", "y2", "bottom", "ybr", "maxy")
CENTRE_X = ("xcenter", "xcentre", "centerx", "centrex", "cx", "xc")
CENTRE_Y = ("ycenter", "ycentre", "centery", "centrey", "cy", "yc")
WIDTH = ("bboxwidth", "boxwidth", "bboxw", "w", "width")
HEIGHT = ("bboxheight", "boxheight", "bboxh", "h", "height")
LAYOUTS: tuple[tuple[Sequence[Sequence[str]], Callable[..., Corners], str], ...] = (
    ((("x0",), ("y0",), ("x1",), ("y1",)), lambda *edges: edges, ""),
    ((LEFT, TOP, RIGHT, BOTTOM), lambda *edges: edges, ""),
    ((CENTRE_X, CENTRE_Y, WIDTH, HEIGHT), from_centre, ""),
    ((LEFT, TOP, WIDTH, HEIGHT), from_corner, "The boxes are read as a top-left corner, a width and a height."),
)


@dataclass(frozen=True)
class Layout:
    table: Table
    label: int
    values: list[int]
    to_corners: Callable[..., Corners]
    size: list[int]  # the image's width and height, if the table has them
    difficult: int | None
    crowd: int | None

    def numbers(self, row: Row, columns: Sequence[int], empty: str = "") -> list[float]:
        return [number(row.cells[index] or empty, self.table.header[index], row.where) for index in columns]

    def record(self, rows: Sequence[Row]) -> Record:
        record, marks = Record(), []
        for row in rows:
            if any(row.cells[index] for index in self.values):
                difficult, crowd = (
                    index is not None and flag(row.cells[index], self.table.header[index], row.where)
                    for index in (self.difficult, self.crowd)
                )
                corners = self.to_corners(*self.numbers(row, self.values))
                marks.append(Mark(class_name(row.cells[self.label], row.where), corners, row.where, difficult, crowd))
            elif row.cells[self.label]:
                record.tags.add(class_name(row.cells[self.label], row.where))
            if self.size and not record.size:
                width, height = self.numbers(row, self.size, empty="0")
                record.size = width, height
        record.marks = marks if marks or not record.tags else None
        return record


def read(table: Table) -> Reading | None:
    reading = table.reading("CSV of boxes")
    layout = _layout(table, reading)
    if layout is None:
        return None
    table.require_width()
    groups = [(name, rows, layout.record(rows), splits) for name, rows, splits in table.by_image()]
    marks = [mark for *_, record, _ in groups for mark in record.marks or ()]
    if marks and max(max(mark.corners) for mark in marks) < 1.25:
        reading.notes.append("No coordinate is much above 1, so they are read as fractions of the image.")
        for *_, record, _ in groups:
            record.relative = True
    reading.classes = sorted({mark.label for mark in marks})
    entries = [
        Entry(name, rows[0].where, known(record), splits, table.group_of(rows)) for name, rows, record, splits in groups
    ]
    return reading.add_named(table.tree, table.file, entries)


def _layout(table: Table, reading: Reading) -> Layout | None:
    for names, to_corners, note in LAYOUTS:
        values = [index for spellings in names if (index := table.find(spellings)) is not None]
        # Beside a lone `xmax`, `width` is the image's and a column has gone missing.
        if len(values) < 4 or (names[2] is WIDTH and table.find((*RIGHT, *BOTTOM)) is not None):
            continue
        labels = table.tag_columns() or [i for i, key in enumerate(table.keys) if key == "name" and i != table.image]
        if not labels:
            raise Unclear(f"{table.path} has boxes but no column of classes. Add one, or name it with --tag-column.")
        sides = (table.find((f"image{side}", f"img{side}", side)) for side in ("width", "height"))
        size = [index for index in sides if index is not None and index not in values]
        difficult, crowd = table.find(["difficult"]), table.find(["iscrowd", "isgroupof"])
        reading.notes += [note] if note else []
        return Layout(table, labels[0], values, to_corners, size if len(size) == 2 else [], difficult, crowd)
    edges = {"xmin", "ymin", "xmax", "ymax", "x1", "y1", "x2", "y2", "bbox", "bboxes"}
    partial = [name for name, key in zip(table.header, table.keys, strict=True) if key in edges]
    if partial and not table.asked.tags:
        raise Tag2BoxError(
            f"{table.path} has {quoted(partial)}, which is not enough to place a box. "
            "Give it the columns xmin, ymin, xmax and ymax, or read only its tags with --tag-column."
        )
    return None
