"""What readers hand over: labels as a file states them, before they are checked against the images."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from tag2box.data import splits
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

Corners = tuple[float, float, float, float]


class Unclear(Tag2BoxError):
    """A file that may hold labels but cannot be used. It stops the reading only if nothing else has labels."""


class Mark(NamedTuple):
    """One box, as 0-based edges."""

    label: str
    corners: Corners
    where: str
    difficult: bool = False
    crowd: bool = False


@dataclass
class Record:
    """The labels of one image."""

    tags: set[str] = field(default_factory=set)
    marks: list[Mark] | None = None  # None: no boxes were drawn
    size: tuple[float, float] | None = None  # the image's size according to the file
    relative: bool = False  # the corners are fractions of the image
    unknown: set[str] = field(default_factory=set)
    absent: set[str] | None = None  # if given, a class that is neither here nor in `tags` is unknown


@dataclass(frozen=True)
class Entry:
    """One mention of an image. Its labels are read only if its split is wanted."""

    image: str
    where: str
    read: Callable[[], Record | None]  # None: unlabelled
    splits: frozenset[str] | None = None  # None: as the names of the file and the image's folder say
    group: str | None = None


@dataclass
class Reading:
    """What one annotation file, or one set of files with one for each image, says."""

    format: str
    origin: str
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # as far as they are known without reading the entries
    numbered: bool = False  # the classes come from a list, so no name is a slip of the hand
    notes: list[str] = field(default_factory=list)
    repairs: Counter[str] = field(default_factory=Counter)
    skipped: dict[str, str] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # image -> the identical image that stands for it

    def add(self, tree: Tree, entry: Entry, split: str | None = None) -> None:
        """Add an entry that names an image of `tree`. `split` is what the annotation file's own name says."""
        if entry.splits is None:
            by_folder = tree.split_of(entry.image)
            named = (split, by_folder) if split == "trainval" and by_folder != "test" else (split or by_folder,)
            entry = replace(entry, splits=frozenset(filter(None, named)))
        self.entries.append(entry)

    def add_named(self, tree: Tree, file: str, entries: Sequence[Entry]) -> Reading:
        """Add entries whose images are named as `file` writes them."""
        images = tree.match({entry.image: entry.where for entry in entries}, file)
        split = splits.of_file(file)
        for entry in entries:
            if entry.image in images:
                self.add(tree, replace(entry, image=images[entry.image]), split)
            else:
                self.skipped[entry.image] = f"no such image (named in {entry.where})"
        return self


def unlabelled() -> None:
    """The `read` of an entry that is known to have no labels."""


def known(record: Record | None) -> Callable[[], Record | None]:
    return unlabelled if record is None else lambda: record


def in_split(name: str | None) -> frozenset[str] | None:
    return frozenset({splits.canonical(name)}) if name and name.strip() else None


@lru_cache(maxsize=4096)
def tidy_class(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def class_name(value: object, where: object) -> str:
    name = tidy_class(str(value)) if isinstance(value, str | int | float) else ""
    if not name:
        raise Tag2BoxError(f"{where}: the class name is missing. Add it.")
    if not name.isprintable() and any(unicodedata.category(letter) == "Cc" for letter in name):
        raise Tag2BoxError(f"{where}: the class name {name!r} holds a control character. Type it again.")
    return name


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(points: Iterable[Sequence[float]]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(corners: Corners, degrees: float, pivot: tuple[float, float]) -> Corners:
    """The upright box around one that is turned clockwise about `pivot`."""
    if not degrees:
        return corners
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x in corners[::2] for y in corners[1::2]]
    return around((pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets)
