"""CSV and TSV files: finding the header row, and the column that names the images. Every cell is text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tag2box.data.classes import quoted
from tag2box.data.images import is_image_name
from tag2box.data.parsing import read_text
from tag2box.data.records import Reading, Unclear, in_split
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

# Column names are compared by `key`. Where several image columns are present, the earlier one here is tried first.
IMAGE_COLUMNS = (
    *("image", "imagepath", "filepath", "path", "filename", "file", "imagename", "imagefile", "imagefilename"),
    *("fname", "img", "imgpath", "imgname", "images", "photo", "picture", "imageid", "imageurl", "url", "id", "name"),
)
TAG_COLUMNS = (
    *("tags", "tag", "labels", "label", "labelname", "class", "classes", "classname", "category", "categories"),
    *("categoryname", "species", "keywords", "choice", "choices"),
)
SPLIT_COLUMNS = ("split", "subset", "set", "dataset", "partition")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
MAX_CELL_CHARACTERS = 16 * 2**20

csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))


@dataclass(frozen=True)
class Columns:
    """The columns that the user named."""

    image: str | None = None
    tags: str | None = None
    group: str | None = None


class Row(NamedTuple):
    where: str
    cells: list[str]  # at least as many as the header has


def key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


class Table:
    def __init__(self, tree: Tree, file: str, header: list[str], rows: list[Row], asked: Columns) -> None:
        self.tree, self.file, self.path = tree, file, tree.home / file
        self.header, self.rows, self.asked = header, rows, asked
        self.keys = [key(name) for name in header]
        self.image = self.column(asked.image) if asked.image else self._image_column()
        self.split = self.find(SPLIT_COLUMNS)
        self.group = self.find([key(asked.group)]) if asked.group else None

    def find(self, names: Iterable[str]) -> int | None:
        """The column of the first of these names that the table has."""
        name = next((name for name in names if name in self.keys), None)
        if name and self.keys.count(name) > 1:
            raise Tag2BoxError(f"{self.path} has two columns named {name!r}. Remove or rename one.")
        return self.keys.index(name) if name else None

    def column(self, name: str) -> int:
        index = self.header.index(name) if self.header.count(name) == 1 else self.find([key(name)])
        if index is None:
            raise Unclear(f"{self.path} has no column {name!r}. Choose from {quoted(self.header)}.")
        return index

    def tag_columns(self) -> list[int]:
        """The column of tags, or several that are numbered, as in `tag1,tag2`."""
        if self.asked.tags:
            return [self.column(self.asked.tags)]
        found = [i for i, name in enumerate(self.keys) if name.rstrip("0123456789") in TAG_COLUMNS and i != self.image]
        if len({self.keys[index].rstrip("0123456789") for index in found}) > 1:
            names = quoted(self.header[index] for index in found)
            raise Unclear(f"{self.path} could have its tags in any of {names}. Choose one with --tag-column.")
        return found

    def name_in(self, row: Row) -> str:
        if not row.cells[self.image]:
            raise Tag2BoxError(f"{row.where}: {self.header[self.image]!r} is empty. Name the image, or remove the row.")
        return row.cells[self.image]

    def by_image(self) -> Iterator[tuple[str, list[Row], frozenset[str] | None]]:
        """Each image name with its rows and splits. Names that mean the same image are brought together."""
        images = self.tree.match({self.name_in(row): row.where for row in self.rows[::-1]}, self.file)
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(images.get(self.name_in(row), self.name_in(row)), []).append(row)
        for rows in groups.values():
            splits = [in_split(row.cells[self.split]) or () for row in rows] if self.split is not None else []
            yield self.name_in(rows[0]), rows, frozenset().union(*splits) or None

    def group_of(self, rows: Sequence[Row]) -> str | None:
        return None if self.group is None else next(filter(None, (row.cells[self.group] for row in rows)), None)

    def require_width(self) -> None:
        for row in self.rows:
            if any(row.cells[len(self.header) :]):
                raise Tag2BoxError(
                    f"{row.where} has more cells than the header's {len(self.header)}. "
                    "Put quotes around a cell that holds the separator."
                )

    def reading(self, form: str) -> Reading:
        return Reading("Hugging Face metadata" if self.path.stem.lower() == "metadata" else form, str(self.path))

    def _image_column(self) -> int:
        named = [self.keys.index(name) for name in IMAGE_COLUMNS if name in self.keys]
        sample = self.rows[:: len(self.rows) // 500 + 1]
        hits = [sum(_names_image(self.tree, row.cells[i]) for row in sample) for i in range(len(self.header))]
        if named and self.keys[named[0]] not in ("id", "name") and not any(hits[index] for index in named):
            return named[0]
        order = [*named, *range(len(hits))]
        if not any(hits) and not named:
            raise Unclear(f"{self.path} has no column of image names. Name it with --image-column.")
        return next(index for index in order if hits[index] >= max(hits) / 2)


def read_table(tree: Tree, file: str, asked: Columns, required: bool) -> Table | None:
    """The table, or None if it is not about images and need not be."""
    path = tree.home / file
    lines = read_text(path).split("\n")
    start = _header_line(tree, lines[:HEADER_WITHIN], asked, path)
    if start is None:
        if required:
            cause = "no header row with a column of image names" if any(map(str.strip, lines)) else "nothing in it"
            raise Unclear(f"{path} has {cause}. Start it with a row such as image,tags, or give --image-column.")
        return None
    try:
        separator = csv.Sniffer().sniff(lines[start], SEPARATORS).delimiter
    except csv.Error:
        if required:
            raise Unclear(f"{path}, line {start + 1}: there is only one column. Add a column of tags.") from None
        return None
    header, *rows = _rows(path, lines, start, separator)
    while not header.cells[-1]:
        header.cells.pop()
    for row in rows:
        row.cells.extend([""] * (len(header.cells) - len(row.cells)))
    rows = [row for row in rows if row.cells != header.cells]  # Joined files repeat their header.
    return Table(tree, file, header.cells, rows, asked)


def _rows(path: Path, lines: Sequence[str], start: int, separator: str) -> Iterator[Row]:
    text = io.StringIO("\n".join(line.rstrip(" ") for line in lines[start:]))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(f"{path}, line {line}", cells)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise Tag2BoxError(f"{path}, line {line}: this row cannot be read ({error}). Check its quotes.") from None


def _names_image(tree: Tree, cell: str) -> bool:
    return is_image_name(cell) or bool(cell and tree.namesakes(cell))


def _header_line(tree: Tree, lines: Sequence[str], asked: Columns, path: Path) -> int | None:
    """The line with the most known column names, or else the one above the first mention of an image."""
    words = [[word for part in re.split(f"[{SEPARATORS}]", line) if (word := part.strip(' "'))] for line in lines]
    image_keys = {key(asked.image)} if asked.image else set(IMAGE_COLUMNS)
    known = {*image_keys, *TAG_COLUMNS, *SPLIT_COLUMNS, key(asked.tags or "tags")}
    first_file = next((n for n, row in enumerate(words) if any(map(is_image_name, row))), len(words))
    keys = [{key(word) for word in row} for row in words[:first_file]]
    named = [number for number, row in enumerate(keys) if row & image_keys]
    if named:
        return max(named, key=lambda number: (len(keys[number] & known), len(keys[number]), -number))
    first = next((n for n, row in enumerate(words) if any(_names_image(tree, word) for word in row)), None)
    above = [number for number in range(first or 0) if words[number]]
    if first is not None and not above and len(words[first]) > 1:
        raise Unclear(f"{path}, line {first + 1}: there is no header row above it. Add one, such as image,tags.")
    return above[-1] if above else None
