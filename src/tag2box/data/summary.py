"""An account of a data set: how it was read, what it holds, and what it cannot teach."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tag2box.data.classes import quoted
from tag2box.data.samples import Dataset, Sample
from tag2box.data.walk import identical_files
from tag2box.errors import Tag2BoxError

HANDFUL = 10  # A class on fewer images than this is reported.
MAYBE_BACKGROUND = {"ok", "good", "normal"}
SHOWN = 10  # skipped files in the text


@dataclass(frozen=True)
class Summary:
    root: str
    format: str
    images: int
    splits: dict[str, int]  # images in each
    images_per_class: dict[str, int]
    boxes_per_class: dict[str, int]  # without difficult objects and crowds
    ignored_boxes: int  # difficult objects and crowds
    boxed: int  # images with a box
    empty: int
    unlabelled: int
    repairs: dict[str, int]
    skipped: dict[str, str]
    notes: tuple[str, ...]
    findings: tuple[str, ...]  # what the data cannot teach

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "notes": list(self.notes), "findings": list(self.findings)}

    def text(self) -> str:
        lines = [f"Data:    {self.root}", f"Format:  {self.format}"]
        if self.splits:
            lines.append("Splits:  " + ", ".join(f"{name} {count:,}" for name, count in self.splits.items()))
        kinds = f"{self.boxed:,} with boxes, {self.empty:,} empty, {self.unlabelled:,} unlabelled"
        lines.append(f"Images:  {self.images:,} ({kinds})")
        if self.boxed:
            ignored = f", and {self.ignored_boxes:,} difficult or crowd" if self.ignored_boxes else ""
            lines.append(f"Boxes:   {sum(self.boxes_per_class.values()):,}{ignored}")
        skipped = [f"{name}: {cause}" for name, cause in self.skipped.items()]
        more = [f"and {len(skipped) - SHOWN:,} more"] if len(skipped) > SHOWN else []
        for title, items in (
            (f"Classes ({len(self.images_per_class):,})", self._class_table()),
            ("Repaired", [f"{what}: {count:,}" for what, count in self.repairs.items()]),
            (f"Skipped ({len(skipped):,})", skipped[:SHOWN] + more),
            ("Notes", self.notes),
            ("What this data cannot teach", self.findings),
        ):
            lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
        return "\n".join(lines)

    def _class_table(self) -> list[str]:
        rows = [(name, f"{n:,}", f"{self.boxes_per_class[name]:,}") for name, n in self.images_per_class.items()]
        width = max((len(name) for name in self.images_per_class), default=0)
        lines = [
            f"{a:<{width}}  {b:>7}" + (f"  {c:>7}" if self.boxed else "")
            for a, b, c in [("", "images", "boxes"), *rows]
        ]
        return lines if rows else []


def summarise(dataset: Dataset) -> Summary:
    samples = dataset.samples
    tagged = Counter(tag for sample in samples for tag in sample.tags or ())
    drawn = [sample.objects for sample in samples if sample.objects and sample.objects.labels]
    boxes = Counter(
        label
        for o in drawn
        for label, ignored in zip(o.labels, (o.difficult | o.crowd).tolist(), strict=True)
        if not ignored
    )
    return Summary(
        root=str(dataset.root),
        format=dataset.format,
        images=len(samples),
        splits=dict(sorted(Counter(split for sample in samples for split in sample.splits).items())),
        images_per_class={name: tagged[name] for name in dataset.classes},
        boxes_per_class={name: boxes[name] for name in dataset.classes},
        ignored_boxes=sum(len(objects.labels) for objects in drawn) - boxes.total(),
        boxed=len(drawn),
        empty=sum(sample.tags == frozenset() and not sample.unknown for sample in samples),
        unlabelled=sum(sample.tags is None for sample in samples),
        repairs=dict(dataset.repairs),
        skipped=dict(dataset.skipped),
        notes=dataset.notes,
        findings=(*_class_findings(dataset), *_leaks(samples)),
    )


def listing(dataset: Dataset) -> Iterator[dict[str, Any]]:
    """A record for each image. `unknown`, `difficult` and `crowd` appear only where they apply."""
    for sample in dataset.samples:
        boxes = []
        if objects := sample.objects:
            for index, label in enumerate(objects.labels):
                flags = {"difficult": objects.difficult[index], "crowd": objects.crowd[index]}
                box = [round(edge, 3) for edge in objects.xyxy[index].tolist()]
                boxes.append({"label": label, "box": box, **{name: True for name, is_set in flags.items() if is_set}})
        tags = None if sample.tags is None else sorted(sample.tags)
        record = {"image": sample.name, "width": sample.width, "height": sample.height, "tags": tags, "boxes": boxes}
        yield {**record, "unknown": sorted(sample.unknown)} if sample.unknown else record


def require_teachable(dataset: Dataset, *, classes_given: bool) -> None:
    """Stop if training could learn nothing, or would learn to find the absence of defects."""
    present = _images_by_class(dataset)
    if all(sample.tags is None for sample in dataset.samples):
        raise Tag2BoxError(
            f"The images in {dataset.root} have no labels. "
            "Sort them into a folder for each class, or add a tags.csv with the columns image and tags."
        )
    if not any(present.values()):
        raise Tag2BoxError(f"No image in {dataset.root} has any of the classes. Add images that do, with their tags.")
    boxed = _boxed_classes(dataset)
    if not classes_given and (doubtful := _maybe_background(dataset)):
        raise Tag2BoxError(
            f"{dataset.root}: {quoted(doubtful)} may mean that there is nothing to find. If so, add "
            f"--background {doubtful[0]}. If it is an object to detect, list all the classes with --classes."
        )
    if not boxed and len(everywhere := _never_absent(dataset, present)) == sum(map(bool, present.values())):
        raise Tag2BoxError(
            f"No labelled image in {dataset.root} is without {quoted(everywhere)}, so the tags cannot show where "
            "anything is. Add images without it, in a folder named background or with an empty tags cell."
        )


def _images_by_class(dataset: Dataset) -> dict[str, list[int]]:
    images: dict[str, list[int]] = {name: [] for name in dataset.classes}
    for index, sample in enumerate(dataset.samples):
        for tag in sample.tags or ():
            images[tag].append(index)
    return images


def _boxed_classes(dataset: Dataset) -> set[str]:
    return {label for sample in dataset.samples if sample.objects for label in sample.objects.labels}


def _maybe_background(dataset: Dataset) -> list[str]:
    boxed = _boxed_classes(dataset)
    return [name for name in dataset.classes if name.lower() in MAYBE_BACKGROUND and name not in boxed]


def _never_absent(dataset: Dataset, present: dict[str, list[int]]) -> list[str]:
    labelled = sum(sample.tags is not None for sample in dataset.samples)
    unknown = Counter(name for sample in dataset.samples for name in sample.unknown)
    return [name for name, images in present.items() if images and len(images) + unknown[name] >= labelled]


def _class_findings(dataset: Dataset) -> Iterator[str]:
    present = _images_by_class(dataset)
    everywhere = _never_absent(dataset, present)
    for name in everywhere:
        yield f"{name!r} is on every image, so its tag cannot show where it is. Add images without it."
    together = defaultdict(list)
    for name, images in present.items():
        if images and name not in everywhere:
            together[tuple(images)].append(name)
    for names in together.values():
        if len(names) > 1:
            yield f"{quoted(names)} always occur together, so tags cannot tell them apart. Add images with just one."
    if rare := [f"{name!r} ({len(images)})" for name, images in present.items() if len(images) < HANDFUL]:
        more = f" and {len(rare) - SHOWN:,} more" if len(rare) > SHOWN else ""
        yield f"Only a handful of images have {', '.join(rare[:SHOWN])}{more}. Add more: {HANDFUL} is very few."
    for name, images in present.items():
        if len(groups := {dataset.samples[index].group for index in images}) == 1 and (group := groups.pop()):
            yield f"{name!r} comes only from {group!r}, so it cannot be held out, or told from that group's scenery."
    for name in _maybe_background(dataset):
        yield f"{name!r} may mean that there is nothing to find. Say which with --background or --classes."


def _leaks(samples: Sequence[Sample]) -> Iterator[str]:
    for held_out, seen in (("test", {"train", "trainval"}), ("val", {"train"})):
        training = {sample.path: sample.name for sample in samples if sample.splits & seen}
        scoring = {sample.path: sample.name for sample in samples if held_out in sample.splits}
        if not (training and scoring):
            continue
        groups = [[path] for path in scoring if path in training]
        groups += identical_files(dict.fromkeys(training, "training") | dict.fromkeys(scoring, held_out))
        leaks = {
            scoring[path]: training[twin]
            for group in groups
            if (twin := next((path for path in group if path in training), None))
            for path in group
            if path in scoring
        }
        if leaks:
            name, twin_name = next(iter(leaks.items()))
            example = name if name == twin_name else f"{name} and {twin_name}"
            yield (
                f"{len(leaks):,} {held_out} images are identical to training images, such as {example}. "
                "They make scores too high: remove them from one split."
            )
