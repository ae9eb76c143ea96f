"""The stages in order: from a data set to a finished run."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.backbones.extractors import Backbone, load_backbone
from tag2box.backbones.pretrained import pretrained_folder
from tag2box.boxes import LabelledBoxes
from tag2box.data.images import UnreadableImage, load_image
from tag2box.data.samples import Dataset
from tag2box.data.summary import require_teachable, summarise
from tag2box.data.tagged import PRESENT, Photo, TaggedPhotos, TrainingSet, restrict
from tag2box.detections import Detections
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.thresholds import USUAL, best_scores, fit_thresholds, tag_scores
from tag2box.files import replacing
from tag2box.outputs import contained, distinct, require_outside
from tag2box.pipeline.cache import cache_folder, require_space
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.grid_stage import Views, build_model, train_grid
from tag2box.pipeline.models import GridDetector, save_model
from tag2box.pipeline.run import EXAMPLES, Finished, Run, is_finished, open_run
from tag2box.pipeline.sampling import hold_out
from tag2box.pipeline.settings import Settings
from tag2box.pipeline.team import join_team
from tag2box.pipeline.weak_stage import boxes_from_tags
from tag2box.progress import say
from tag2box.sizing import Sizing
from tag2box.stored import MODEL_FILE, Card

EXAMPLE_COUNT, EXAMPLE_SIDE = 16, 1024


@dataclass(frozen=True)
class Job:
    """What the user asked for."""

    out: Path
    recipe: str
    settings: Settings
    labels: str
    seed: int
    device: str | None
    cache: Path | None
    resume: bool
    origin: dict[str, Any]  # where the data is, and how to read it


# Adds to a run's metrics once its detector exists. Only the leading process calls it.
Appraisal = Callable[[GridDetector], dict[str, Any]]


def train_run(dataset: Dataset, job: Job, appraise: Appraisal | None = None) -> Finished:
    if finished := already_finished(job):
        return finished
    dataset = restrict(dataset, job.labels)
    say(summarise(dataset).text())
    require_teachable(dataset, classes_given="classes" in job.origin["reading"])
    seen = {name for sample in dataset.samples for name in sample.tags or ()}
    classes = [name for name in dataset.classes if name in seen]
    data = TrainingSet.of([sample for sample in dataset.samples if sample.tags is not None], classes)
    settings, weak = job.settings, bool(data.lacks_boxes().any())
    if weak and settings.segmenter:
        pretrained_folder(
            settings.segmenter.model
        )  # a missing download should stop the run now, not after the features
    # Pseudo boxes always come from frozen features, also for a detector that is trained on pixels.
    source = Settings() if settings.train_backbone else settings
    frozen = (load_backbone(source.backbone), source.side) if weak or not settings.train_backbone else None
    with started(job, dataset, data, frozen) as (run, store):
        data, held, skipped = prepare(run, data, store, settings, regions=weak)
        labels = boxes_from_tags(run, store, data, settings) if weak and store else data.drawn
        metrics = {"images": {"trained": len(data), "held_out": len(held)}, "skipped": dataset.skipped | skipped}
        return conclude(run, data.tagged, labels, held, settings, store, metrics, appraise)


def already_finished(job: Job) -> Finished | None:
    if job.resume and is_finished(job.out):
        say(f"{job.out} is already finished.")
        return Finished.read(job.out)
    return None


@contextmanager
def started(
    job: Job, dataset: Dataset, data: TrainingSet, frozen: tuple[Backbone, int] | None, **inputs: str
) -> Iterator[tuple[Run, FeatureStore | None]]:
    """Claim the run folder, once nothing else stands in the way, and open the cache of the `frozen` backbone and side.

    `inputs` are whatever else a resumed run must find unchanged.
    """
    if job.seed < 0:
        raise Tag2BoxError(f"--seed must not be negative, and {job.seed} is.")
    require_outside(job.out, dataset.root)
    require_outside(cache_folder(job.cache), dataset.root, "--cache")
    content = hashlib.sha256(repr([data.tagged.classes, [photo.digest for photo in data.tagged.photos]]).encode())
    for array in (data.tagged.tags, *(labels.rows() for labels in data.drawn)):
        content.update(array.tobytes())
    asked = {"recipe": job.recipe, "labels": job.labels, "seed": job.seed, "settings": job.settings.model_dump()}
    asked |= {"images and labels": content.hexdigest()[:16]} | inputs
    if job.settings.train_backbone:
        load_backbone(job.settings.backbone)  # a wrong name or a missing download should stop the run now
    with join_team(job.device) as team:
        store = FeatureStore(*frozen, cache_folder(job.cache), team.device) if frozen else None
        if store:
            require_space(store.cache, store.bytes_missing(data.tagged.photos, bool(data.lacks_boxes().any())))
        yield open_run(job.out, asked, job.origin | {"version": version("tag2box")}, job.resume, team), store


def prepare(
    run: Run, data: TrainingSet, store: FeatureStore | None, settings: Settings, regions: bool = False
) -> tuple[TrainingSet, TaggedPhotos, dict[str, str]]:
    """Decode every image once, filling the cache. Returns the training set, the hold-out, and the unreadable."""

    def attempt(photo: Photo) -> str | None:
        try:
            if store:
                store.features(photo)
                if regions:
                    store.regions(photo)
            else:
                load_image(photo.path, lambda _: (32, 32))
        except UnreadableImage as error:
            return str(error)
        return None

    photos = data.tagged.photos
    with run.timed("features"):
        causes = run.team.map(attempt, photos, "Features" if store else "Reading images")
    skipped = {photo.name: cause for photo, cause in zip(photos, causes, strict=True) if cause}
    for cause in skipped.values():
        say(f"Skipped: {cause}")
    if len(skipped) == len(photos):
        raise Tag2BoxError(f"None of the images can be read. {causes[0]}")
    data = data[np.array([cause is None for cause in causes])]
    # Every seed holds out the same images, so that runs on one data set can be compared.
    held = hold_out(data.tagged, settings.hold_out, replace(run, seed=0).rng("hold-out"), keep=data.precious())
    return data[~held], data.tagged[held], skipped


def conclude(
    run: Run,
    data: TaggedPhotos,
    labels: Sequence[LabelledBoxes],
    held: TaggedPhotos,
    settings: Settings,
    store: FeatureStore | None,
    metrics: dict[str, Any],
    appraise: Appraisal | None,
) -> Finished:
    """Train the grid detector on `labels`, fit its thresholds, and write the results."""
    hints, store = (store, None) if settings.train_backbone else (None, store)
    backbone = store.backbone if store else load_backbone(settings.backbone, run.seed)
    sizing = store.sizing if store else Sizing(settings.side, max(32, backbone.strides[-1]))
    model = build_model(run, backbone, data, labels, sizing, settings.grid)
    train_grid(
        run, model, Views(data, labels, sizing, settings.grid, store, hints if settings.grid.hint_weight else None)
    )

    usual = (USUAL,) * len(data.classes)
    card = Card(data.classes, usual, sizing, settings.grid.nms_iou, settings.grid.vote, model.describe())
    found = run.team.map(partial(detect, GridDetector(card, model, run.team.device), store), held.photos)
    best = best_scores(found, len(data.classes))
    thresholds = fit_thresholds(best, held.tags)
    card = replace(card, thresholds=tuple(thresholds.tolist()))
    taught = np.concatenate([one.classes[one.weights > 0] for one in labels])
    metrics = metrics | {
        "boxes_taught": dict(zip(data.classes, np.bincount(taught, minlength=len(usual)).tolist(), strict=True)),
        "held_out_tags": dict(zip(data.classes, tag_scores(best, held.tags, thresholds), strict=True)),
        "anchors": model.top.head.anchors.round().tolist(),
    }

    def publish() -> Finished:
        save_model(run.folder / MODEL_FILE, card, model)
        detector = GridDetector(card, model, run.team.device)
        draw_examples(detector, held if len(held) >= 4 else data, run.folder / EXAMPLES)
        return run.finish(metrics | (appraise(detector) if appraise else {}))

    return run.team.from_leader(publish)


def detect(detector: GridDetector, store: FeatureStore | None, photo: Photo) -> Detections:
    """Down to the lowest score, and from cached features if there are any."""
    if store:
        return detector.predict_features(photo, store.features(photo), 0)
    return detector.predict(photo.path, min_score=0)


def draw_examples(detector: GridDetector, data: TaggedPhotos, folder: Path) -> None:
    """The classes take turns, so that rare ones are shown too."""
    present = data.tags == PRESENT
    turns = np.where(present, present.cumsum(0), len(data) + 1).min(1)
    photos = [data.photos[index] for index in np.argsort(turns, kind="stable")[:EXAMPLE_COUNT]]
    names = distinct(contained(Path(photo.name).name).with_suffix(".jpg") for photo in photos)
    for name, found in zip(names, detector.predict_many(photo.path for photo in photos), strict=True):
        if isinstance(found, Detections):
            with replacing(folder / name) as file:
                found.draw(max_side=EXAMPLE_SIDE).save(file, quality=88)
