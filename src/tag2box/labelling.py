"""Boxes for a whole data set, from a model and whatever the data already says."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tag2box.data.images import UnreadableImage
from tag2box.data.samples import Dataset, Objects, Sample
from tag2box.data.writers import Written, check_destination, write_labels
from tag2box.detections import Detections
from tag2box.detector import Detector
from tag2box.files import PARTIAL_PREFIX
from tag2box.journal import JOURNAL_FILE, NO_JOURNAL, Journal, Recall, afresh
from tag2box.progress import say, track

TAGGED_THRESHOLD_SHARE = 0.2  # a tag vouches for its class's best box down to this share of the class's threshold


def label(detector: Detector, dataset: Dataset, format: str, out: Path, journal: Journal = NO_JOURNAL) -> Written:
    """Label `dataset` and write it into the new folder `out`."""
    check_destination(dataset, format, out)
    with journal.open(out / JOURNAL_FILE, detector.classes) as recall:
        labelled = label_dataset(detector, dataset, recall)
        for note in labelled.notes[len(dataset.notes) :]:
            say(note)
        written = write_labels(labelled, format, out)
    for staging in filter(Path.is_dir, out.glob(f"{PARTIAL_PREFIX}*")):  # of a copy that was cut short
        shutil.rmtree(staging)
    return written


def label_dataset(detector: Detector, dataset: Dataset, recall: Recall = afresh) -> Dataset:
    """Add the model's boxes to the true ones. A tag that got no box stays a tag; unreadable images become `skipped`."""
    drawn = {name for sample in dataset.samples if sample.objects for name in sample.objects.labels}
    classes = (*detector.classes, *(name for name in dataset.classes if name in drawn - set(detector.classes)))
    never_named = frozenset(detector.classes) - set(dataset.classes)
    samples = {s.name: s if s.tags is None else replace(s, tags=s.tags & set(classes)) for s in dataset.samples}
    work = [(sample, wanted) for sample in dataset.samples if (wanted := _wanted(sample, detector, never_named))]
    lowest = float(detector.thresholds.min()) * TAGGED_THRESHOLD_SHARE
    results = recall(partial(detector.predict_many, min_score=lowest), [sample.path for sample, _ in work])
    skipped = dict(dataset.skipped)
    for (sample, wanted), found in track(zip(work, results, strict=True), "Labelling", len(work)):
        if isinstance(found, UnreadableImage):
            skipped[sample.name] = str(found)
            del samples[sample.name]
        else:
            chosen = _choose(found, detector.thresholds, wanted, sample.tags or frozenset())
            samples[sample.name] = _with_boxes(samples[sample.name], chosen)
    notes = [f"{len(work)} of {len(dataset.samples)} images went to the model; the rest had true boxes or no objects."]
    if dropped := [name for name in dataset.classes if name not in classes]:
        notes.append(f"The model does not know these tags, so they get no boxes: {', '.join(dropped)}.")
    notes = [*dataset.notes, *notes]
    return replace(dataset, classes=classes, samples=tuple(samples.values()), notes=tuple(notes), skipped=skipped)


def _wanted(sample: Sample, detector: Detector, never_named: frozenset[str]) -> frozenset[str]:
    """The classes that the model should look for in this image: those not known to be absent, and not yet boxed."""
    known = frozenset(detector.classes)
    if sample.objects is not None:
        return known.intersection(sample.tags or ()).difference(sample.objects.labels)
    if sample.tags is None:
        return known
    if not sample.tags and not sample.unknown:
        return frozenset()
    return known & (sample.tags | sample.unknown | never_named)


def _choose(found: Detections, thresholds: np.ndarray, wanted: frozenset[str], tags: frozenset[str]) -> Detections:
    """The wanted classes' boxes that pass their threshold, and each tag's best box on easier terms."""
    found = found[np.array([name in wanted for name in found.labels], dtype=bool)]
    lowest = thresholds[found.class_id].astype(float)
    for class_id, best in zip(*np.unique(found.class_id, return_index=True), strict=True):
        if found.classes[class_id] in tags:
            lowest[best] *= TAGGED_THRESHOLD_SHARE
    return found[found.confidence >= lowest]


def _with_boxes(sample: Sample, found: Detections) -> Sample:
    plain = np.zeros(len(found), dtype=bool)
    objects = Objects(found.xyxy, tuple(found.labels), plain, plain)
    if (true := sample.objects) is not None:
        flags = np.concatenate([true.difficult, plain]), np.concatenate([true.crowd, plain])
        objects = Objects(np.concatenate([true.xyxy, objects.xyxy]), true.labels + objects.labels, *flags)
    return replace(sample, objects=objects, tags=frozenset(found.labels).union(sample.tags or ()))
