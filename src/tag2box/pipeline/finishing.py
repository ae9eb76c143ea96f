"""The end of every run: thresholds from the held-out tags, the model file, pictures, the report and metrics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tag2box.data.samples import Dataset, Sample
from tag2box.data.tagged import PRESENT, Photo, TaggedPhotos
from tag2box.evaluation.scores import can_be_scored, has_truth, score
from tag2box.evaluation.thresholds import best_scores, fit_thresholds, recall_thresholds, tag_scores
from tag2box.files import replacing
from tag2box.grid.model import GridModel
from tag2box.outputs import contained, distinct
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import make_detector, save_model
from tag2box.pipeline.run import EXAMPLES, Finished, Run
from tag2box.pipeline.torch_detector import TorchDetector
from tag2box.report.accuracy import box_accuracy
from tag2box.report.gallery import Seen
from tag2box.report.page import write_report
from tag2box.stored import MODEL_FILE, Card

EXAMPLE_COUNT, EXAMPLE_SIDE = 16, 1024
GALLERY_IMAGES = 8  # of each class. Training images make up for held-out ones

# Adds to a run's metrics once its detector exists. Only the leading process calls it.
Appraisal = Callable[[TorchDetector], dict[str, Any]]


@dataclass(frozen=True)
class Evidence:
    """What a trained model is judged by."""

    dataset: Dataset  # with only the labels that the run may see
    trained: TaggedPhotos
    held: TaggedPhotos
    target_recall: float | None
    class_maps: Callable[[Photo], np.ndarray] | None = None  # (rows, columns, C)

    def more_to_show(self) -> Sequence[Photo]:
        """Training images of the classes that have few held-out ones, spread evenly over the data."""
        chosen: set[int] = set()
        for present, held in zip((self.trained.tags == PRESENT).T, (self.held.tags == PRESENT).sum(0), strict=True):
            members = np.flatnonzero(present)
            count = np.clip(GALLERY_IMAGES - held, 0, len(members))
            chosen.update(members[np.linspace(0, len(members), count, endpoint=False).astype(int)])
        return [self.trained.photos[index] for index in sorted(chosen or {0})]


def conclude(
    run: Run, card: Card, model: nn.Module, store: FeatureStore | None, evidence: Evidence, appraise: Appraisal | None
) -> Finished:
    """`store` holds the model's own features, if its backbone is frozen."""
    detector, held = make_detector(card, model, run.team.device), evidence.held
    run.metrics["images"] = {"trained": len(evidence.trained), "held_out": len(held)}
    run.metrics["smallest_object"] = smallest_object(card, model, evidence.trained.photos)
    photos = [*held.photos, *evidence.more_to_show()]
    found = run.team.map(partial(detector.predict_photo, store=store), photos, "Thresholds")
    best = best_scores(found[: len(held)], len(card.classes))
    thresholds = fit_thresholds(best, held.tags)
    if evidence.target_recall:
        thresholds, proven = recall_thresholds(best, held.tags, evidence.target_recall, thresholds)
        run.metrics["target_recall"] = {
            "target": evidence.target_recall,
            "unproven": [*compress(card.classes, ~proven)],
        }
    card, detector.thresholds = replace(card, thresholds=tuple(thresholds.tolist())), thresholds.astype(np.float32)
    run.metrics["held_out_tags"] = dict(zip(card.classes, tag_scores(best, held.tags, thresholds), strict=True))

    def publish() -> Finished:
        save_model(run.folder / MODEL_FILE, card, model)
        samples = {sample.name: sample for sample in evidence.dataset.samples}
        seen = [Seen(samples[photo.name], found[i], trained_on=i >= len(held)) for i, photo in enumerate(photos)]
        draw_examples(seen[: len(held)] if len(held) >= 4 else seen, thresholds, run.folder / EXAMPLES)
        run.metrics.update(appraise(detector) if appraise else {})
        with run.timed("report"):
            _report(run, card, seen, evidence)
        return run.finish()

    return run.team.from_leader(publish)


def smallest_object(card: Card, model: nn.Module, photos: Sequence[Photo]) -> dict[str, Any]:
    """One cell of the network's map, in pixels of the photo of middle size."""
    size = sorted((photo.size for photo in photos), key=math.prod)[len(photos) // 2]
    cell = model.top.neck.stride if isinstance(model, GridModel) else card.sizing.multiple
    return {"pixels": math.ceil(cell * max(size) / max(card.sizing.fit(size))), "photo": list(size)}


def _report(run: Run, card: Card, seen: Sequence[Seen], evidence: Evidence) -> None:
    thresholds, accuracy, maps = dict(zip(card.classes, card.thresholds, strict=True)), None, evidence.class_maps
    known = [one for one in seen if not one.trained_on and can_be_scored(one.sample)]
    if has_truth([one.sample for one in known], card.classes):
        scores = score([one.sample for one in known], [one.found for one in known], card.classes, "voc")
        accuracy = box_accuracy(known, scores, thresholds)
        title = f"Box mAP on {len(known)} held-out images (VOC all-point, IoU 0.5)"
        run.metrics.setdefault("compared", {title: {"mean": scores.mean}})

    def class_map(sample: Sample, name: str) -> np.ndarray:
        assert maps
        return maps(Photo.of(sample))[..., card.classes.index(name)]

    name = run.folder.resolve().name
    write_report(run.folder, name, run.results(), seen, thresholds, accuracy, class_map if maps else None)


def draw_examples(seen: Sequence[Seen], thresholds: np.ndarray, folder: Path) -> None:
    """The classes take turns, so that rare ones are shown too."""
    present = np.array([[name in (one.sample.tags or ()) for name in one.found.classes] for one in seen])
    turns = np.where(present, present.cumsum(0), len(seen) + 1).min(1)
    shown = [seen[index] for index in np.argsort(turns, kind="stable")[:EXAMPLE_COUNT]]
    names = distinct(contained(Path(one.sample.name).name).with_suffix(".jpg") for one in shown)
    for name, one in zip(names, shown, strict=True):
        drawn = one.found[one.found.confidence >= thresholds[one.found.class_id]]
        with replacing(folder / name) as file:
            drawn.draw(max_side=EXAMPLE_SIDE).save(file, quality=88)
