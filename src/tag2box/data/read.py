"""Reading a data set in any known format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tag2box.data import classes as naming
from tag2box.data.assemble import Assembler, difference
from tag2box.data.discover import Annotations, absolute
from tag2box.data.images import UnreadableImage
from tag2box.data.readers import folders
from tag2box.data.records import Entry, Reading, tidy_class
from tag2box.data.samples import Dataset, Sample
from tag2box.data.selection import Selection, group_of, select, splits_of
from tag2box.data.tables import Columns
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError


def read_dataset(
    data: Path,
    *,
    split: str | None = None,
    default_splits: Sequence[str] = (),
    classes: Sequence[str] | None = None,
    background: Sequence[str] = (),
    images: Path | None = None,
    image_column: str | None = None,
    tag_column: str | None = None,
    boxes: Path | None = None,
    group_by: str | None = None,
) -> Dataset:
    """Read a folder or an annotation file, whose format is recognised from the path alone.

    Without `split`, the first of `default_splits` that has labels is read, or else everything. `classes` keeps only
    these classes, and `background` names tags that mean no objects. `images` is the folder of the images, where that
    is elsewhere. `boxes` is a second annotation file, whose labels replace those of the images that it names.
    `group_by` is a table's column, or "folder".
    """
    data, kept = absolute(data), list(dict.fromkeys(tidy_class(name) for name in classes or ()))
    boxes = absolute(boxes) if boxes else None
    columns = Columns(image_column, tag_column, group_by)
    found = Annotations(data, absolute(images) if images else None, columns, without=boxes)
    selection = select(found, split, default_splits, kept)
    if boxes:
        selection.replace_labels(Annotations(boxes, found.tree.root, Columns(), is_second=True))
    builder = _Builder(found.tree, selection, data)
    builder.read_samples()
    if not (found.is_file or images or boxes) and any(source.reading for source in found.sources):
        folders.require_agreement(found.tree, builder.samples, builder.places)
    builder.notes += found.notes()
    names = builder.settle_classes(kept, background)
    if group_by:
        builder.settle_groups(group_by)
    return builder.dataset(names)


class _Builder:
    """Turns the claims of a selection into a data set."""

    def __init__(self, tree: Tree, selection: Selection, data: Path) -> None:
        self.tree, self.selection, self.data = tree, selection, data
        self.assembler = Assembler(tree)
        self.samples: list[Sample] = []
        self.places: dict[str, str] = {}  # image -> where its labels stand
        self.absent: dict[str, set[str]] = {}  # image -> its absent classes, where the file lists them
        self.agreed: Counter[tuple[str, str]] = Counter()  # two formats -> images that they label alike
        self.formats: dict[str, None] = {}
        self.notes = list(selection.notes)
        self.skipped: dict[str, str] = {}

    def read_samples(self) -> None:
        for image, claims in sorted(self.selection.claims.items()):
            try:
                self.samples.append(self._sample(claims))
            except UnreadableImage as error:
                self.skipped[image] = error.cause
        self.assembler.require_sound_boxes()
        if not self.samples:
            image, cause = next(iter(self.skipped.items()))
            raise Tag2BoxError(f"No image of {self.data} can be read. The first is {image}: {cause}. Replace them.")
        for (first, second), count in self.agreed.items():
            self.notes.append(f"{first} and {second} agree on the {count:,} images that both label. {first} is used.")

    def _sample(self, claims: Sequence[tuple[Reading, Entry]]) -> Sample:
        """One sample from all that is said of an image. Boxes are preferred to tags, and the two must agree."""
        said = [(reading, entry, record) for reading, entry in claims if (record := entry.read())]
        if not said:
            return self.assembler.sample(claims[0][1], None, splits_of(claims))
        (reading, entry, record), *others = sorted(said, key=lambda claim: claim[2].marks is None)
        sample = self.assembler.sample(entry, record, splits_of(claims))
        for other, other_entry, other_record in others:
            if cause := difference(sample, Assembler(self.tree).sample(other_entry, other_record, sample.splits)):
                remedy = "Remove" if other is reading else "Give the right file in place of the folder, or remove"
                raise Tag2BoxError(
                    f"{entry.where} ({reading.format}) and {other_entry.where} ({other.format}) disagree about "
                    f"{sample.name}: {cause}. {remedy} the wrong one."
                )
            if other.format != reading.format:
                self.agreed[reading.format, other.format] += 1
        self.formats[reading.format] = None
        self.places[sample.name] = entry.where
        if record.absent is not None:
            self.absent[sample.name] = record.absent
        return sample

    def settle_classes(self, kept: list[str], background: Sequence[str]) -> list[str]:
        """Decide on the classes, and leave no others in the samples."""
        readings = self.selection.readings
        first_seen = {name: self.places[s.name] for s in self.samples[::-1] for name in (*(s.tags or ()), *s.unknown)}
        listed = list(dict.fromkeys(name for reading in readings if reading.numbered for name in reading.classes))
        typed = {*first_seen, *(name for reading in readings for name in reading.classes)}.difference(listed)
        found = [*listed, *sorted(typed)]
        boxed = {label for sample in self.samples if sample.objects for label in sample.objects.labels}
        boxed.update(name for name in listed if "background" not in name.lower())
        empty = naming.background_names(found, boxed, background, kept)
        void = naming.unlabelled_names(found, boxed, kept)
        names = [name for name in found if name not in empty | void]
        naming.require_one_spelling(names, typed, kept, first_seen, self.data)
        self.notes += naming.check_choice(found, kept, background, self.data)
        if said_empty := sorted(empty & {*first_seen}):
            self.notes.append(f"{naming.quoted(said_empty)} is read as: no objects.")
        if void:
            self.notes.append(f"{naming.quoted(sorted(void))} is read as: unlabelled.")
        classes = frozenset(kept or names)
        for index, sample in enumerate(self.samples):
            naming.require_no_contradiction(sample, empty, self.places.get(sample.name, ""))
            if sample.tags and sample.tags <= void:
                sample = replace(sample, tags=None, unknown=frozenset())
            elif sample.name in self.absent and not empty.intersection(sample.tags or ()):
                sample = replace(sample, unknown=classes - self.absent[sample.name] - (sample.tags or set()))
            self.samples[index] = naming.restricted(sample, classes)
        return kept or names

    def settle_groups(self, by: str) -> None:
        """Folders that only name a class do not part a group: `fox/site1` goes with `empty/site1`."""
        groups = [group_of(self.selection.claims[sample.name]) for sample in self.samples]
        if by == "folder" and not any(groups):
            labels = {name for reading in self.selection.readings for name in reading.classes}
            paths = (sample.name.split("/")[:-1] for sample in self.samples)
            groups = ["/".join(part for part in path if tidy_class(part) not in labels) or "." for path in paths]
        if len(set(groups) - {None}) < 2:
            raise Tag2BoxError(
                f"--group-by {by} does not part {self.data} into groups. Name a column of its table, or give "
                "--group-by folder for images that lie in a folder for each group."
            )
        self.samples = [replace(sample, group=group) for sample, group in zip(self.samples, groups, strict=True)]

    def dataset(self, classes: Sequence[str]) -> Dataset:
        readings = self.selection.readings
        return Dataset(
            root=self.tree.root,
            format=" + ".join(self.formats) or "images",
            classes=tuple(classes),
            samples=tuple(self.samples),
            notes=tuple(dict.fromkeys([*self.notes, *(note for reading in readings for note in reading.notes)])),
            repairs=dict(sum((reading.repairs for reading in readings), self.assembler.repairs)),
            skipped={**{name: why for reading in readings for name, why in reading.skipped.items()}, **self.skipped},
        )
