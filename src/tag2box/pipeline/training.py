"""The stages in order: from a data set to a finished run."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.backbones.extractors import DARKNET, Backbone, load_backbone
from tag2box.backbones.pretrained import pretrained_folder
from tag2box.data.images import UnreadableImage
from tag2box.data.samples import Dataset
from tag2box.data.summary import Summary, require_teachable, summarise
from tag2box.data.tagged import Photo, TaggedPhotos, TrainingSet, restrict
from tag2box.errors import Tag2BoxError
from tag2box.outputs import require_outside
from tag2box.pipeline.cache import Shelf, cache_folder, require_space
from tag2box.pipeline.estimating import announce_time
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.finishing import Appraisal, Evidence, conclude
from tag2box.pipeline.grid_stage import train_grid_detector
from tag2box.pipeline.holding import THUMBNAIL, find_groups, hold_out, thumbnail
from tag2box.pipeline.proposal_stage import train_proposal_detector
from tag2box.pipeline.run import Finished, Run, is_finished, open_run, require_free
from tag2box.pipeline.sampling import balanced_sample
from tag2box.pipeline.seeding import train_class_maps
from tag2box.pipeline.settings import Settings
from tag2box.pipeline.suspects import question_tags
from tag2box.pipeline.team import Team, join_team
from tag2box.pipeline.tiling import choose_tiles, could_tile
from tag2box.pipeline.untagged import worth_tagging
from tag2box.pipeline.weak_stage import boxes_from_tags, show_class_maps
from tag2box.progress import say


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


def in_team(job: Job, work: Callable[[Team], Finished]) -> Finished:
    """Do the `work` with the other processes, if there are any, unless the run is finished or its folder is taken."""

    def standing() -> Finished | None:
        require_free(job.out, job.resume)
        return Finished.read(job.out) if is_finished(job.out) else None

    with join_team(job.device) as team:
        if finished := team.from_leader(standing):
            say(f"{job.out} is already finished.")
        return finished or work(team)


def train_run(dataset: Dataset, job: Job, appraise: Appraisal | None = None) -> Finished:
    return in_team(job, partial(_train, dataset, job, appraise))


def _train(dataset: Dataset, job: Job, appraise: Appraisal | None, team: Team) -> Finished:
    settings, on_grid = job.settings, job.settings.detector == "grid"
    if not on_grid and job.labels == "boxes":
        raise Tag2BoxError(f"The recipe {job.recipe} learns from tags only. Leave out --labels boxes.")
    dataset = restrict(dataset, job.labels if on_grid or job.labels != "all" else "tags")
    summary = summarise(dataset)
    say(summary.text())
    require_teachable(dataset, classes_given="classes" in job.origin["reading"])
    seen = {name for sample in dataset.samples for name in sample.tags or ()}
    classes = [name for name in dataset.classes if name in seen]
    labelled = replace(dataset, samples=tuple(sample for sample in dataset.samples if sample.tags is not None))
    data = TrainingSet.of(sampled(labelled, settings.max_images).samples, classes)
    data = data[data.tagged.labelled()]
    untagged = worth_tagging(dataset, data.tagged, settings) if on_grid else []
    data += TrainingSet.of(untagged, classes)
    weak = bool(data.lacks_boxes().any() or untagged)
    run, store = start(job, team, summary, data, _frozen_backbone(settings, weak and on_grid))
    announce_time(team, store, data, settings)
    if store and could_tile(data, settings):
        tiles = choose_tiles(run, store, prepare(run, data, store, settings)[0], settings)
        if tiles != 1:
            settings = settings.model_copy(update={"tiles": tiles})
            store = open_store(job, team, data, _frozen_backbone(settings, weak))
            announce_time(team, store, data, settings)
    data, held = prepare(run, data, store, settings, regions=weak)
    trained, held, shown = data.tagged[data.tagged.labelled()], held[held.labelled()], None
    if not on_grid:
        card, model = train_proposal_detector(run, store, cache_folder(job.cache), data.tagged, settings)
    elif weak and store:
        maps = train_class_maps(run, store, trained, settings.class_maps)
        data, held = question_tags(run, store, maps, data, held, settings.missing_tags == "unknown")
        data, labels = boxes_from_tags(run, store, maps, data, settings)
        # People draw boxes where the maps go wrong, so the maps then have no say in the scores.
        say_in_scores, shown = None if data.boxed().any() else maps, partial(show_class_maps, store, maps)
        card, model = train_grid_detector(run, store, data.tagged, labels, settings, data.precious(), say_in_scores)
    else:
        card, model = train_grid_detector(run, store, data.tagged, data.drawn, settings, data.precious())
    own_store = None if settings.train_backbone else store
    evidence = Evidence(dataset, trained, held, settings.target_recall, shown)
    return conclude(run, card, model, own_store, evidence, appraise)


def sampled(dataset: Dataset, most: int | None) -> Dataset:
    """At most `most` images, the same for every seed. Empty and unlabelled images count as a class each."""
    samples = dataset.samples
    if most is None or len(samples) <= most:
        return dataset
    kinds = [[*(name in (s.tags or ()) for name in dataset.classes), s.tags == set(), s.tags is None] for s in samples]
    boxed = np.array([sample.objects is not None for sample in samples])
    chosen = balanced_sample(np.array(kinds), most, np.random.default_rng(0), keep=boxed & (2 * boxed.sum() < most))
    say(f"Using a balanced sample of {most:,} of the {len(samples):,} images.")
    return replace(dataset, samples=tuple(samples[index] for index in chosen))


def _frozen_backbone(settings: Settings, pseudo_boxes: bool) -> tuple[Backbone, int] | None:
    """The backbone whose features are cached, and its side. A missing download stops the run here, before any work."""
    if pseudo_boxes and settings.segmenter:
        pretrained_folder(settings.segmenter.model)
    if settings.train_backbone and not pseudo_boxes:
        return None
    # Pseudo boxes always come from frozen features, also for a detector that is trained on pixels.
    frozen = Settings(tiles=settings.tiles) if settings.train_backbone else settings
    return load_backbone(frozen.backbone, tiles=frozen.tiles or 1), frozen.whole_side


def open_store(job: Job, team: Team, data: TrainingSet, frozen: tuple[Backbone, int] | None) -> FeatureStore | None:
    if not frozen:
        return None
    store = FeatureStore(*frozen, cache_folder(job.cache), team.device)
    require_space(store.cache, store.bytes_missing(data.tagged.photos, bool(data.lacks_boxes().any())))
    return store


def start(
    job: Job, team: Team, summary: Summary, data: TrainingSet, frozen: tuple[Backbone, int] | None, **inputs: str
) -> tuple[Run, FeatureStore | None]:
    """Claim the run folder, once nothing else stands in the way, and open the cache of the `frozen` backbone and side.

    `inputs` are whatever else a resumed run must find unchanged.
    """
    if job.seed < 0:
        raise Tag2BoxError(f"--seed must not be negative, and {job.seed} is.")
    root = Path(summary.root)
    require_outside(job.out, root)
    require_outside(cache_folder(job.cache), root, "--cache")
    content = hashlib.sha256(repr([data.tagged.classes, [(p.digest, p.group) for p in data.tagged.photos]]).encode())
    for array in (data.tagged.tags, *(labels.rows() for labels in data.drawn)):
        content.update(array.tobytes())
    asked = {"recipe": job.recipe, "labels": job.labels, "seed": job.seed, "settings": job.settings.model_dump()}
    asked |= {"images and labels": content.hexdigest()[:16]} | inputs
    if job.settings.train_backbone and job.settings.backbone != DARKNET:
        pretrained_folder(job.settings.backbone)
    store = open_store(job, team, data, frozen)
    run = open_run(job.out, asked, job.origin | {"version": version("tag2box")}, job.resume, team)
    run.metrics["data"] = summary.to_json() | {"root": root.name}
    run.metrics["skipped"] = run.metrics["data"].pop("skipped")
    return run, store


def prepare(
    run: Run, data: TrainingSet, store: FeatureStore | None, settings: Settings, regions: bool = False
) -> tuple[TrainingSet, TaggedPhotos]:
    """Decode every image once, filling the cache. Returns the readable ones to train on, and to hold out."""

    shelf = Shelf(store.cache, "thumbnails", size=THUMBNAIL) if store else None

    def attempt(photo: Photo) -> np.ndarray | str:
        try:
            if not (store and shelf):
                return thumbnail(photo)
            store.features(photo)
            if regions:
                store.regions(photo)
            return shelf.get(photo.digest, lambda: {"pixels": thumbnail(photo)})["pixels"]
        except UnreadableImage as error:
            return str(error)

    photos = data.tagged.photos
    with run.timed("features"):
        results = run.team.map(attempt, photos, "Features" if store else "Reading images")
    skipped = {photo.name: cause for photo, cause in zip(photos, results, strict=True) if isinstance(cause, str)}
    for name, cause in skipped.items():
        if name not in run.metrics["skipped"]:
            say(f"Skipped: {cause}")
    if len(skipped) == len(photos):
        raise Tag2BoxError(f"None of the images can be read. {results[0]}")
    data = data[np.array([photo.name not in skipped for photo in photos])]
    groups = find_groups(data.tagged.photos, np.stack([one for one in results if not isinstance(one, str)]))
    # Every seed holds out the same images, so that runs on one data set can be compared.
    held = hold_out(data.tagged, settings.hold_out, replace(run, seed=0).rng("hold-out"), data.precious(), groups)
    run.metrics["skipped"] |= skipped
    return data[~held], data.tagged[held]
