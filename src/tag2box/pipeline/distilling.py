"""A small convolutional detector, taught by a finished run's own."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.boxes import LabelledBoxes
from tag2box.data.samples import Dataset
from tag2box.data.summary import summarise
from tag2box.data.tagged import PRESENT, UNKNOWN, TaggedPhotos, TrainingSet, restrict, with_missing_tags
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.scores import has_truth, score
from tag2box.evaluation.thresholds import best_scores, tag_f1
from tag2box.files import file_digest
from tag2box.grid.model import GridModel
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.finishing import Evidence, conclude
from tag2box.pipeline.grid_stage import train_grid_detector
from tag2box.pipeline.models import frozen_backbone, make_detector, read_model
from tag2box.pipeline.run import Finished
from tag2box.pipeline.team import Team
from tag2box.pipeline.torch_detector import TorchDetector
from tag2box.pipeline.training import Job, in_team, prepare, sampled, start
from tag2box.progress import say
from tag2box.weak.pseudo import overrule, taught_boxes


def distill_run(teacher_file: Path, dataset: Dataset, job: Job) -> Finished:
    """The student gets the kind of labels that the teacher had. Any other boxes only score the two afterwards."""
    return in_team(job, partial(_distill, teacher_file, dataset, job))


def _distill(teacher_file: Path, dataset: Dataset, job: Job, team: Team) -> Finished:
    card, network = read_model(teacher_file)
    if not job.settings.train_backbone or job.settings.detector != "grid":
        raise Tag2BoxError("A student is a grid detector on pixels. Leave train_backbone and detector out of --set.")
    if job.settings.tiles is None and isinstance(network, GridModel):
        job = replace(job, settings=job.settings.model_copy(update={"tiles": network.backbone.spec.tiles}))
    allowed = restrict(dataset, "tags" if job.labels == "tags" else "all")
    summary = summarise(allowed)
    say(summary.text())
    chosen = sampled(allowed, job.settings.max_images)
    data = TrainingSet.for_model(chosen, card.classes)
    run, store = start(job, team, summary, data, frozen_backbone(card, network), teacher=file_digest(teacher_file))
    teacher = make_detector(card, network, run.team.device)
    data, held = prepare(run, data, store, job.settings)
    unknown = {sample.name: sample.unknown for sample in with_missing_tags(chosen, job.settings.missing_tags).samples}

    def teach(index: int) -> LabelledBoxes:
        photo = data.tagged.photos[index]
        tags = np.where(np.isin(card.classes, [*unknown[photo.name]]), UNKNOWN, data.tagged.tags[index])
        found = teacher.predict_photo(photo, store)
        return overrule(taught_boxes(found, tags, teacher.thresholds), data.drawn[index])

    with run.timed("teacher"):
        labels = run.team.map(teach, range(len(data)), "Asking the teacher")
    # Untagged photos are balanced by what the teacher saw in them.
    shown = np.array([np.isin(np.arange(len(card.classes)), one.classes[one.weights > 0]) for one in labels])
    taught = replace(data.tagged, tags=shown.astype(np.int8))
    student = train_grid_detector(run, store, taught, labels, job.settings, data.precious())
    compare = partial(_compare, teacher, store, held, dataset)
    return conclude(run, *student, None, Evidence(allowed, taught, held, job.settings.target_recall), compare)


def _compare(
    teacher: TorchDetector, store: FeatureStore | None, held: TaggedPhotos, dataset: Dataset, student: TorchDetector
) -> dict[str, Any]:
    """Side by side on the held-out images: by their tags, and by their boxes if they have any."""
    found = {
        "teacher": [teacher.predict_photo(photo, store) for photo in held.photos],
        "student": [student.predict_photo(photo, None) for photo in held.photos],
    }
    compared = {}
    if (held.tags == PRESENT).any():
        compared[f"Tag F1 on {len(held)} held-out images"] = {
            name: tag_f1(best_scores(found[name], len(held.classes)), held.tags, detector.thresholds)
            for name, detector in (("teacher", teacher), ("student", student))
        }
    by_name = {sample.name: sample for sample in dataset.samples}
    samples = [by_name[photo.name] for photo in held.photos]
    if has_truth(samples, held.classes):
        compared["Box mAP on them (VOC all-point, IoU 0.5)"] = {
            name: score(samples, results, held.classes, "voc").mean for name, results in found.items()
        }
    return {"compared": compared}
