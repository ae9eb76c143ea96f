"""Checking a record against its image, which gives a sample."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tag2box.data.classes import meaningful
from tag2box.data.images import Header, Size, turned
from tag2box.data.records import Corners, Entry, Mark, Record
from tag2box.data.samples import Objects, Sample
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

MANY = 0.1  # More than this share of bad boxes is a misread format rather than a few slips.
SAME_BOX_PIXELS = 1.51  # Formats differ by one pixel in where they start counting, and some round.


def to_upright(corners: Corners, orientation: int, upright: Size) -> Corners:
    """Move a box from the frame that the pixels are stored in to the upright image."""
    x1, y1, x2, y2 = corners
    if orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = upright[0] - x2, upright[0] - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = upright[1] - y2, upright[1] - y1
    return x1, y1, x2, y2


@dataclass
class Assembler:
    """Makes samples, and keeps count of what it had to repair."""

    tree: Tree
    repairs: Counter[str] = field(default_factory=Counter)
    boxes: int = 0
    reversed: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    tiny: list[str] = field(default_factory=list)

    def sample(self, entry: Entry, record: Record | None, splits: frozenset[str]) -> Sample:
        header = self.tree.header(entry.image)
        image = (entry.image, self.tree.root / entry.image, *header.size)
        if record is None:
            return Sample(*image, tags=None, splits=splits)
        tags, unknown, objects = set(record.tags), set(record.unknown), None
        if record.marks is not None:
            placed = zip(record.marks, self._in_pixels(entry, record, header), strict=True)
            kept = [(mark, box) for mark, corners in placed if (box := self._clipped(mark, corners, header.size))]
            objects = Objects(
                np.array([box for _, box in kept], np.float32).reshape(-1, 4),
                tuple(mark.label for mark, _ in kept),
                np.array([mark.difficult for mark, _ in kept], bool),
                np.array([mark.crowd for mark, _ in kept], bool),
            )
            tags.update(mark.label for mark, _ in kept if mark.crowd or not mark.difficult)
            unknown.update(mark.label for mark in record.marks)
        return Sample(*image, frozenset(tags), frozenset(unknown - tags), objects, splits)

    def require_sound_boxes(self) -> None:
        for places, fault, advice in (
            (self.reversed, "end before they start", "The last two values are probably width and height"),
            (self.outside, "lie mostly outside their image", "They were probably drawn at another image size"),
            (self.tiny, "lie within the first pixel", "They are probably fractions of the image, not pixels"),
        ):
            if len(places) > max(1, MANY * self.boxes) or 0 < len(places) == self.boxes:
                raise Tag2BoxError(
                    f"{places[0]}: {len(places):,} of {self.boxes:,} boxes {fault}, and this is the first. "
                    f"{advice}. Convert them, or name the columns for what they hold."
                )

    def _in_pixels(self, entry: Entry, record: Record, header: Header) -> list[Corners]:
        boxes = [mark.corners for mark in record.marks or ()]
        stated = record.size if record.size and min(record.size) > 0 else header.size
        stored = turned(header.size, header.orientation)
        is_stored = stated == stored != header.size
        width, height = stored if is_stored else header.size
        same_shape = record.relative and abs(stated[0] * height / (stated[1] * width) - 1) < 0.02
        if boxes and stated != (width, height) and not same_shape:
            raise Tag2BoxError(
                f"{entry.where}: the boxes are for an image of {stated[0]:g} x {stated[1]:g}, but {entry.image} is "
                f"{width} x {height}. Use the image they were drawn on, or correct the size if only that is wrong."
            )
        if record.relative:
            boxes = [(x1 * width, y1 * height, x2 * width, y2 * height) for x1, y1, x2, y2 in boxes]
        if is_stored and boxes:
            self.repairs["boxes turned upright with their photo"] += len(boxes)
            boxes = [to_upright(box, header.orientation, header.size) for box in boxes]
        return boxes

    def _clipped(self, mark: Mark, corners: Corners, size: Size) -> Corners | None:
        self.boxes += 1
        x1, y1, x2, y2 = corners
        box = max(x1, 0), max(y1, 0), min(x2, size[0]), min(y2, size[1])
        inside = max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
        if x2 < x1 or y2 < y1:
            self.reversed.append(mark.where)
        elif inside < (x2 - x1) * (y2 - y1) / 4:
            self.outside.append(mark.where)
        elif 0 < max(x2, y2) < 1:
            self.tiny.append(mark.where)
        if inside < 1e-3:
            self.repairs["boxes without area dropped"] += 1
            return None
        if box != corners and max(abs(a - b) for a, b in zip(box, corners, strict=True)) > 0.5:
            self.repairs["boxes clipped to the image"] += 1
        return box


def difference(first: Sample, second: Sample) -> str | None:
    """How two labelled samples of one image contradict each other, if they do."""
    ours, theirs = first.tags or frozenset(), second.tags or frozenset()
    if meaningful(ours ^ theirs) - first.unknown - second.unknown:
        return f"its tags are {sorted(ours)} in the first and {sorted(theirs)} in the second"
    if first.objects is None or second.objects is None:
        return None
    for one, other in ((first.objects, second.objects), (second.objects, first.objects)):
        for label, box, optional in zip(one.labels, one.xyxy, one.difficult | one.crowd, strict=True):
            close = np.abs(other.xyxy - box).max(axis=1) <= SAME_BOX_PIXELS
            if not optional and not any(other.labels[index] == label for index in np.flatnonzero(close)):
                return f"only one has a {label!r} at {[round(edge) for edge in box.tolist()]}"
    return None
