"""Pairing detections with true boxes by the PASCAL VOC rule. AP, CorLoc and curves are all read from the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tag2box.boxes import pairwise_inside, pairwise_iou
from tag2box.data.samples import Sample
from tag2box.detections import Detections

NO_TRUTH = -1
FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Truths:
    """The T true boxes of many images, in image order."""

    image: np.ndarray  # (T,) index of the sample
    class_id: np.ndarray  # (T,) index into the scored classes
    xyxy: np.ndarray  # (T, 4) float64
    difficult: np.ndarray  # (T,) bool
    crowd: np.ndarray  # (T,) bool

    @property
    def required(self) -> np.ndarray:
        """(T,) bool: the objects that count towards recall."""
        return ~(self.difficult | self.crowd)


@dataclass(frozen=True, eq=False)
class Guesses:
    """The D detections of many images, in image order."""

    image: np.ndarray  # (D,) index of the sample
    class_id: np.ndarray  # (D,) index into the scored classes
    xyxy: np.ndarray  # (D, 4) float64
    confidence: np.ndarray  # (D,)


@dataclass(frozen=True, eq=False)
class Matches:
    """What became of each guess."""

    truths: Truths
    guesses: Guesses
    ranking: np.ndarray  # (D,) the guesses by falling score, ties in the order given
    nearest: np.ndarray  # (D,) the single object of the same class and image with the highest IoU, or NO_TRUTH
    overlap: np.ndarray  # (D,) that IoU, or 0
    outcome: np.ndarray  # (D,) FALSE_POSITIVE, TRUE_POSITIVE or IGNORED

    def ranked(self, class_id: int) -> np.ndarray:
        """The indices of one class's guesses, by falling score."""
        return self.ranking[(self.guesses.class_id == class_id)[self.ranking]]


def gather_truths(samples: Sequence[Sample], classes: Sequence[str]) -> Truths:
    """The samples' boxes of the named classes."""
    ids = {name: index for index, name in enumerate(classes)}
    rows = [
        (image, ids[label], *box, difficult, crowd)
        for image, sample in enumerate(samples)
        if (objects := sample.objects) is not None
        for label, box, difficult, crowd in zip(
            objects.labels, objects.xyxy.tolist(), objects.difficult.tolist(), objects.crowd.tolist(), strict=True
        )
        if label in ids
    ]
    table = np.array(rows, dtype=np.float64).reshape(-1, 8)
    return Truths(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:6], table[:, 6] > 0, table[:, 7] > 0)


def gather_guesses(samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]) -> Guesses:
    """The detections of the named classes. Where a class may be present but has no box, they cannot be judged."""
    ids = {name: index for index, name in enumerate(classes)}
    tables = [np.empty((0, 7))]
    for image, (sample, found) in enumerate(zip(samples, detections, strict=True)):
        unboxed = sample.unknown.union(sample.tags or ()).difference(sample.objects.labels if sample.objects else ())
        renumber = np.array([-1 if name in unboxed else ids.get(name, -1) for name in found.classes], dtype=int)
        columns = [np.full(len(found), image), renumber[found.class_id], found.xyxy, found.confidence]
        tables.append(np.column_stack(columns))
    table = np.concatenate(tables)
    table = table[table[:, 1] >= 0]
    return Guesses(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:6], table[:, 6])


def by_image(truths: Truths, guesses: Guesses) -> Iterator[tuple[slice, slice]]:
    """The rows of `truths` and of `guesses` for each image that has both."""
    images = np.intersect1d(truths.image, guesses.image)
    ends = [np.searchsorted(rows.image, images + step).tolist() for rows in (truths, guesses) for step in (0, 1)]
    for first_truth, end_truth, first_guess, end_guess in zip(*ends, strict=True):
        yield slice(first_truth, end_truth), slice(first_guess, end_guess)


def match(truths: Truths, guesses: Guesses, min_iou: float = 0.5) -> Matches:
    """By falling score, each guess takes its nearest truth, even one that is already taken or is difficult.

    Below `min_iou` or already taken, it is a false positive; on a difficult object it is ignored. So is a guess that
    hits no object and has at least `min_iou` of its area inside a crowd of its class.
    """
    nearest, overlap, in_crowd = _nearest(truths, guesses)
    ranking = np.argsort(-guesses.confidence, kind="stable")
    outcome = np.where(in_crowd >= min_iou, IGNORED, FALSE_POSITIVE)
    close = ranking[overlap[ranking] >= min_iou]
    _, first_to_take = np.unique(nearest[close], return_index=True)
    outcome[close[first_to_take]] = TRUE_POSITIVE
    outcome[close[truths.difficult[nearest[close]]]] = IGNORED
    return Matches(truths, guesses, ranking, nearest, overlap, outcome)


def _nearest(truths: Truths, guesses: Guesses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each guess: its nearest truth, their IoU, and the largest share of the guess that lies in a crowd."""
    nearest = np.full(len(guesses.image), NO_TRUTH)
    overlap, in_crowd = np.zeros((2, len(guesses.image)))
    for t, g in by_image(truths, guesses):
        same_class = guesses.class_id[g, None] == truths.class_id[t]
        ious = pairwise_iou(guesses.xyxy[g], truths.xyxy[t]) * (same_class & ~truths.crowd[t])
        nearest[g], overlap[g] = t.start + ious.argmax(1), ious.max(1)
        if truths.crowd[t].any():
            in_crowd[g] = (pairwise_inside(guesses.xyxy[g], truths.xyxy[t]) * (same_class & truths.crowd[t])).max(1)
    return np.where(overlap > 0, nearest, NO_TRUTH), overlap, in_crowd
