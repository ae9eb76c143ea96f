"""The end of every run: thresholds from the held-out tags, the model file, pictures and metrics."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tag2box.data.tagged import PRESENT, TaggedPhotos
from tag2box.detections import Detections
from tag2box.evaluation.thresholds import best_scores, fit_thresholds, tag_scores
from tag2box.files import replacing
from tag2box.outputs import contained, distinct
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import make_detector, save_model
from tag2box.pipeline.run import EXAMPLES, Finished, Run
from tag2box.pipeline.torch_detector import TorchDetector
from tag2box.stored import MODEL_FILE, Card

EXAMPLE_COUNT, EXAMPLE_SIDE = 16, 1024

# Adds to a run's metrics once its detector exists. Only the leading process calls it.
Appraisal = Callable[[TorchDetector], dict[str, Any]]


def conclude(
    run: Run,
    card: Card,
    model: nn.Module,
    store: FeatureStore | None,
    trained: TaggedPhotos,
    held: TaggedPhotos,
    appraise: Appraisal | None,
) -> Finished:
    """`store` holds the model's own features, if its backbone is frozen."""
    detector = make_detector(card, model, run.team.device)
    best = best_scores(
        run.team.map(partial(detector.predict_photo, store=store), held.photos, "Thresholds"), len(card.classes)
    )
    thresholds = fit_thresholds(best, held.tags)
    card, detector.thresholds = replace(card, thresholds=tuple(thresholds.tolist())), thresholds.astype(np.float32)
    run.metrics["held_out_tags"] = dict(zip(card.classes, tag_scores(best, held.tags, thresholds), strict=True))

    def publish() -> Finished:
        save_model(run.folder / MODEL_FILE, card, model)
        draw_examples(detector, held if len(held) >= 4 else trained, run.folder / EXAMPLES)
        return run.finish(appraise(detector) if appraise else {})

    return run.team.from_leader(publish)


def draw_examples(detector: TorchDetector, data: TaggedPhotos, folder: Path) -> None:
    """The classes take turns, so that rare ones are shown too."""
    present = data.tags == PRESENT
    turns = np.where(present, present.cumsum(0), len(data) + 1).min(1)
    photos = [data.photos[index] for index in np.argsort(turns, kind="stable")[:EXAMPLE_COUNT]]
    names = distinct(contained(Path(photo.name).name).with_suffix(".jpg") for photo in photos)
    for name, found in zip(names, detector.predict_many(photo.path for photo in photos), strict=True):
        if isinstance(found, Detections):
            with replacing(folder / name) as file:
                found.draw(max_side=EXAMPLE_SIDE).save(file, quality=88)
