"""The data model that every reader fills and every command uses."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Objects:
    """All the boxes of one image."""

    xyxy: np.ndarray  # (N, 4) float32 pixel edges in the upright image
    labels: tuple[str, ...]
    difficult: np.ndarray  # (N,) bool: neither required nor punished (VOC's `difficult`)
    crowd: np.ndarray  # (N,) bool: a region of many objects (COCO's `iscrowd`), ignored like a difficult one


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. A class is present (in `tags`), unknown (in `unknown`) or else absent."""

    name: str  # its path under the data set's root, with forward slashes
    path: Path
    width: int  # of the upright image
    height: int
    tags: frozenset[str] | None  # empty: known to hold no object. None: unlabelled, which is not a negative
    unknown: frozenset[str] = frozenset()  # such as a class whose only objects here are difficult
    objects: Objects | None = None  # None: nobody drew this image's boxes
    splits: frozenset[str] = frozenset()  # VOC puts one image in both `train` and `trainval`
    group: str | None = None  # such as its camera or its batch, if the user named a grouping


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples in name order, and an account of how they were read."""

    root: Path
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = ()  # readings that the user should know of
    repairs: dict[str, int] = field(default_factory=dict)  # what was repaired -> how often
    skipped: dict[str, str] = field(default_factory=dict)  # file name -> cause
