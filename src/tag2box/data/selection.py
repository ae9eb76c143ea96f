"""Choosing the images of a split, and gathering what the annotation files say of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tag2box.data import splits
from tag2box.data.discover import Annotations
from tag2box.data.readers import folders, keywords
from tag2box.data.records import Entry, Reading, known, unlabelled
from tag2box.data.tree import Tree, folder_of
from tag2box.errors import Tag2BoxError

Claims = dict[str, list[tuple[Reading, Entry]]]  # image -> everything that speaks of it


@dataclass
class Selection:
    readings: list[Reading]
    claims: Claims
    notes: list[str]

    def replace_labels(self, second: Annotations) -> None:
        """Let a second file have the last word on the images that it labels."""
        second.require_understood()
        copies = {copy: image for reading in self.readings for copy, image in reading.copies.items()}
        new: Claims = defaultdict(list)
        records = (entry.read() for reading in second.readings() for entry in reading.entries)
        if not any(record and record.marks is not None for record in records):
            raise Tag2BoxError(f"{second.path} has no boxes, and predictions do not count. Export finished boxes.")
        for reading in second.readings():
            self.readings.append(reading)
            for entry in reading.entries:
                image = copies.get(entry.image, entry.image)
                if image in self.claims and (record := entry.read()):
                    old = self.claims[image]
                    new[image].append(
                        (reading, Entry(image, entry.where, known(record), splits_of(old), group_of(old)))
                    )
        self.claims.update(new)
        self.notes += [f"{second.path} replaces the labels of {len(new):,} of these images.", *second.notes()]


def splits_of(claims: Iterable[tuple[Reading, Entry]]) -> frozenset[str]:
    return frozenset(split for _, entry in claims for split in entry.splits or ())


def group_of(claims: Iterable[tuple[Reading, Entry]]) -> str | None:
    return next((entry.group for _, entry in claims if entry.group), None)


def select(found: Annotations, split: str | None, defaults: Sequence[str], classes: Sequence[str]) -> Selection:
    """Files that are named for another split are parsed only if the wanted one is not found without them."""
    wanted = [splits.canonical(name) for name in ([split] if split else defaults)]
    if not split and "train" in wanted:
        wanted.insert(wanted.index("train") + 1, "trainval")
    for name in wanted:
        readings = found.readings(name)
        if members := _members(name, _labelled_splits(readings), bool(split)):
            return Selection(readings, _claims(found, readings, members), _announce(name, split))
    found.require_understood()
    readings = found.readings() or _without_annotation_files(found.tree, classes)
    everything = _claims(found, readings, frozenset())
    if not everything:
        raise Tag2BoxError(f"{found.tree.root} holds no images. Give the folder that does, or name it with --images.")
    present = splits_of(claim for claims in everything.values() for claim in claims)
    for name in wanted:
        if members := _members(name, _labelled_splits(readings) if readings and not split else present, bool(split)):
            return Selection(readings, _claims(found, readings, members), _announce(name, split))
    if split and wanted != ["all"]:
        advice = f"Its splits are {', '.join(sorted(present))} and all." if present else "It has none: omit --split."
        raise Tag2BoxError(f"{found.path} has no split {split!r}. {advice}")
    note = f"There is no labelled {' or '.join(defaults)} split, so all the images are used."
    return Selection(readings, everything, [note] if defaults and present and not split else [])


def _labelled_splits(readings: Iterable[Reading]) -> frozenset[str]:
    entries = (entry for reading in readings for entry in reading.entries if entry.read is not unlabelled)
    return frozenset(split for entry in entries for split in entry.splits or ())


def _members(name: str, present: frozenset[str], asked: bool) -> frozenset[str]:
    """The splits of the data that make up this one: `trainval` is `train` and `val`, unless the data has its own."""
    if name in present or not asked:
        return present & {name}
    return present & splits.covered_by(name)


def _announce(name: str, asked: str | None) -> list[str]:
    return [] if asked else [f"Using the {name} split. Choose another with --split."]


def _without_annotation_files(tree: Tree, classes: Sequence[str]) -> list[Reading]:
    """The labels are in the names of folders, or in the photos, or nowhere."""
    by_folder = folders.read(tree)
    if by_folder and (tree.split_depth or set(classes) & set(by_folder.classes)):
        return [by_folder]
    by_keyword = keywords.read(tree)
    if by_folder and by_keyword and not classes:
        return [keywords.choose(by_keyword, by_folder)]
    return [reading for reading in [by_keyword or by_folder] if reading]


def _claims(found: Annotations, readings: Sequence[Reading], members: frozenset[str]) -> Claims:
    """The images of these splits, or of all if there are none. An image that nothing names is unlabelled."""
    tree = found.tree
    claims: Claims = defaultdict(list)
    for reading in readings:
        for entry in reading.entries:
            claims[entry.image].append((reading, entry))
    in_use = {folder_of(image) for image in claims} if found.is_file else tree.folders
    copies = {image for reading in readings for image in reading.copies}
    rest = [image for image in tree.images if image not in claims and image not in copies]
    rest = [image for image in rest if folder_of(image) in in_use and (not members or tree.split_of(image) in members)]
    # Another split's file may name images in this split's folder.
    elsewhere = {entry.image for reading in found.readings() for entry in reading.entries} if rest else set()
    unnamed = Reading("images", str(tree.root))
    for image in rest:
        if image not in elsewhere:
            unnamed.add(tree, Entry(image, str(tree.root / image), unlabelled))
    claims.update({entry.image: [(unnamed, entry)] for entry in unnamed.entries})
    return {image: said for image, said in claims.items() if not members or members & splits_of(said)}
