"""What training sees of a data set. Weak training gets `TaggedPhotos`, which has no place for a box."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tag2box.data.samples import Sample
from tag2box.files import file_digest

PRESENT, ABSENT, UNKNOWN = 1, 0, -1


@dataclass(frozen=True)
class Photo:
    name: str
    path: Path
    size: tuple[int, int]  # upright width and height
    digest: str  # of the file's content

    @classmethod
    def of(cls, sample: Sample) -> "Photo":
        return cls(sample.name, sample.path, (sample.width, sample.height), file_digest(sample.path))


@dataclass(frozen=True, eq=False)
class TaggedPhotos:
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]
    tags: np.ndarray  # (N, C) int8: PRESENT, ABSENT or UNKNOWN

    @classmethod
    def of(cls, samples: Sequence[Sample], classes: Sequence[str]) -> "TaggedPhotos":
        tags = [[_state(sample, name) for name in classes] for sample in samples]
        return cls(tuple(classes), tuple(map(Photo.of, samples)), np.array(tags, np.int8).reshape(-1, len(classes)))

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: np.ndarray) -> "TaggedPhotos":
        """Select by a boolean mask or by indices."""
        return TaggedPhotos(self.classes, tuple(self.photos[i] for i in np.arange(len(self))[index]), self.tags[index])


def _state(sample: Sample, name: str) -> int:
    if sample.tags is None or name in sample.unknown:
        return UNKNOWN
    return PRESENT if name in sample.tags else ABSENT
