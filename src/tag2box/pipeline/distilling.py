"""A small convolutional detector, taught by a finished run's own."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.backbones.extractors import PatchBackbone
from tag2box.boxes import LabelledBoxes
from tag2box.data.samples import Dataset
from tag2box.data.summary import summarise
from tag2box.data.tagged import PRESENT, TaggedPhotos, TrainingSet, restrict
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.scores import score
from tag2box.evaluation.thresholds import best_scores, tag_f1
from tag2box.files import file_digest
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import GridDetector, read_model
from tag2box.pipeline.run import Finished
from tag2box.pipeline.training import Job, already_finished, conclude, detect, prepare, started
from tag2box.progress import say
from tag2box.weak.pseudo import overrule, taught_boxes


def distill_run(teacher_file: Path, dataset: Dataset, job: Job) -> Finished:
    """The student gets the kind of labels that the teacher had. Any other boxes only score the two afterwards."""
    if finished := already_finished(job):
        return finished
    card, network = read_model(teacher_file)
    if not job.settings.train_backbone:
        raise Tag2BoxError("--set train_backbone=false: a student always learns from pixels. Leave that out.")
    allowed = restrict(dataset, "tags" if job.labels == "tags" else "all")
    say(summarise(allowed).text())
    # Photos whose labels never name a class say nothing about it.
    unnamed = frozenset(card.classes) - set(dataset.classes)
    data = TrainingSet.of([replace(s, unknown=s.unknown | unnamed) for s in allowed.samples], card.classes)
    cached = isinstance(network.backbone, PatchBackbone) and card.sizing.multiple == 2 * network.backbone.strides[-1]
    frozen = (network.backbone, card.sizing.side) if cached else None
    with started(job, dataset, data, frozen, teacher=file_digest(teacher_file)) as (run, store):
        teacher = GridDetector(card, network, run.team.device)
        data, held, skipped = prepare(run, data, store, job.settings)

        def teach(index: int) -> LabelledBoxes:
            found = detect(teacher, store, data.tagged.photos[index])
            return overrule(taught_boxes(found, data.tagged.tags[index], teacher.thresholds), data.drawn[index])

        with run.timed("teacher"):
            labels = run.team.map(teach, range(len(data)), "Asking the teacher")
        # Untagged photos are balanced by what the teacher saw in them.
        shown = np.array([np.isin(np.arange(len(card.classes)), one.classes[one.weights > 0]) for one in labels])
        taught = replace(data.tagged, tags=shown.astype(np.int8))
        metrics = {"images": {"trained": len(data), "held_out": len(held)}, "skipped": dataset.skipped | skipped}
        compare = partial(_compare, teacher, store, held, dataset)
        return conclude(run, taught, labels, held, job.settings, store, metrics, compare)


def _compare(
    teacher: GridDetector, store: FeatureStore | None, held: TaggedPhotos, dataset: Dataset, student: GridDetector
) -> dict[str, Any]:
    """Side by side on the held-out images: by their tags, and by their boxes if they have any."""
    found = {
        "teacher": [detect(teacher, store, photo) for photo in held.photos],
        "student": [detect(student, None, photo) for photo in held.photos],
    }
    compared = {}
    if (held.tags == PRESENT).any():
        compared[f"Tag F1 on {len(held)} held-out images"] = {
            name: tag_f1(best_scores(found[name], len(held.classes)), held.tags, detector.thresholds)
            for name, detector in (("teacher", teacher), ("student", student))
        }
    by_name = {sample.name: sample for sample in dataset.samples}
    samples = [by_name[photo.name] for photo in held.photos]
    if any(s.objects and set(s.objects.labels) & (s.tags or set()) & set(held.classes) for s in samples):
        compared["Box mAP on them (VOC all-point, IoU 0.5)"] = {
            name: score(samples, results, held.classes, "voc").mean for name, results in found.items()
        }
    return {"compared": compared}
