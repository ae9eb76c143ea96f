"""What training sees of a data set. Weak training gets `TaggedPhotos`, which has no place for a box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tag2box.boxes import LabelledBoxes, rescale
from tag2box.data.samples import Dataset, Sample
from tag2box.errors import Tag2BoxError
from tag2box.files import file_digest

PRESENT, ABSENT, UNKNOWN = 1, 0, -1


@dataclass(frozen=True)
class Photo:
    name: str
    path: Path
    size: tuple[int, int]  # upright width and height
    digest: str  # of the file's content
    group: str | None = None

    @classmethod
    def of(cls, sample: Sample) -> Photo:
        return cls(sample.name, sample.path, (sample.width, sample.height), file_digest(sample.path), sample.group)


@dataclass(frozen=True, eq=False)
class TaggedPhotos:
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]
    tags: np.ndarray  # (N, C) int8: PRESENT, ABSENT or UNKNOWN

    @classmethod
    def of(cls, samples: Sequence[Sample], classes: Sequence[str]) -> TaggedPhotos:
        tags = [[_state(sample, name) for name in classes] for sample in samples]
        return cls(tuple(classes), tuple(map(Photo.of, samples)), np.array(tags, np.int8).reshape(-1, len(classes)))

    def __len__(self) -> int:
        return len(self.photos)

    def labelled(self) -> np.ndarray:
        """(N,) bool: whether anything is known of the image."""
        return (self.tags != UNKNOWN).any(1)

    def kinds(self) -> np.ndarray:
        """(N, C + 1) bool: the classes that are present, and whether the image is empty."""
        return np.column_stack([self.tags == PRESENT, (self.tags == ABSENT).all(1)])

    def __getitem__(self, index: np.ndarray) -> TaggedPhotos:
        """Select by a boolean mask or by indices."""
        return TaggedPhotos(self.classes, tuple(self.photos[i] for i in np.arange(len(self))[index]), self.tags[index])


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Tagged photos, and beside them the boxes that people drew, which may be none at all."""

    tagged: TaggedPhotos
    drawn: tuple[LabelledBoxes, ...]

    @classmethod
    def of(cls, samples: Sequence[Sample], classes: Sequence[str]) -> TrainingSet:
        return cls(TaggedPhotos.of(samples, classes), tuple(_drawn(sample, classes) for sample in samples))

    @classmethod
    def for_model(cls, dataset: Dataset, classes: Sequence[str]) -> TrainingSet:
        """For a trained model's classes. Photos whose labels never name a class say nothing about it."""
        unnamed = frozenset(classes) - set(dataset.classes)
        return cls.of([replace(sample, unknown=sample.unknown | unnamed) for sample in dataset.samples], classes)

    def __len__(self) -> int:
        return len(self.drawn)

    def __add__(self, other: TrainingSet) -> TrainingSet:
        photos, tags = self.tagged.photos + other.tagged.photos, np.concatenate([self.tagged.tags, other.tagged.tags])
        return TrainingSet(TaggedPhotos(self.tagged.classes, photos, tags), self.drawn + other.drawn)

    def __getitem__(self, index: np.ndarray) -> TrainingSet:
        return TrainingSet(self.tagged[index], tuple(self.drawn[i] for i in np.arange(len(self))[index]))

    def boxed(self) -> np.ndarray:
        """(N, C) bool: the classes that were drawn in each image."""
        boxed = np.zeros(self.tagged.tags.shape, bool)
        for row, labels in zip(boxed, self.drawn, strict=True):
            row[labels.classes] = True
        return boxed

    def lacks_boxes(self) -> np.ndarray:
        """(N, C) bool: the tags that have no box."""
        return (self.tagged.tags == PRESENT) & ~self.boxed()

    def complete(self) -> np.ndarray:
        """(N,) bool: the images with tags, all of which have boxes."""
        return np.logical_and(self.boxed().any(1), ~self.lacks_boxes().any(1))

    def precious(self) -> np.ndarray:
        """(N,) bool: the images with boxes, where those are the few."""
        boxed = self.boxed().any(1)
        return boxed & (boxed.sum() < self.lacks_boxes().any(1).sum())


def restrict(dataset: Dataset, labels: str) -> Dataset:
    """Keep only the kind of labels that training may use. With "tags", no box gets past this point."""
    if labels not in ("tags", "boxes", "all"):
        raise Tag2BoxError(f"--labels must be tags, boxes or all, not '{labels}'.")
    if labels == "tags":
        return replace(dataset, samples=tuple(replace(sample, objects=None) for sample in dataset.samples))
    if labels == "boxes":
        if not any(sample.objects and sample.objects.labels for sample in dataset.samples):
            raise Tag2BoxError(f"{dataset.root} has no boxes. Leave out --labels boxes, or add --boxes FILE.")
        whole = [
            s for s in dataset.samples if s.tags is not None and s.tags <= set(s.objects.labels if s.objects else ())
        ]
        return replace(dataset, samples=tuple(whole))
    return dataset


def with_missing_tags(dataset: Dataset, meaning: str) -> Dataset:
    """With "unknown", that an image lacks a tag says nothing about it, unless the image is boxed."""
    if meaning not in ("absent", "unknown"):
        raise Tag2BoxError(f"--missing-tags must be absent or unknown, not '{meaning}'.")
    if meaning == "absent":
        return dataset
    names = frozenset(dataset.classes)
    samples = (
        s if s.tags is None or s.objects is not None else replace(s, unknown=names - s.tags) for s in dataset.samples
    )
    return replace(dataset, samples=tuple(samples))


def _drawn(sample: Sample, classes: Sequence[str]) -> LabelledBoxes:
    if sample.objects is None:
        return LabelledBoxes.from_rows(np.empty(0))
    objects = sample.objects
    indices = np.array([classes.index(name) if name in classes else -1 for name in objects.labels])
    boxes = rescale(objects.xyxy, (sample.width, sample.height), (1, 1))
    return LabelledBoxes.from_rows(
        np.column_stack([boxes, indices, ~(objects.difficult | objects.crowd)])[indices >= 0]
    )


def _state(sample: Sample, name: str) -> int:
    if sample.tags is None or name in sample.unknown:
        return UNKNOWN
    return PRESENT if name in sample.tags else ABSENT
