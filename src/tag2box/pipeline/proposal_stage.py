"""The paper's one step, in which the OICR branches are themselves the detector, and its two-step baseline."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tag2box.backbones.vgg import load_vgg
from tag2box.boxes import LabelledBoxes
from tag2box.data.images import load_image
from tag2box.data.tagged import PRESENT, Photo, TaggedPhotos
from tag2box.evaluation.thresholds import USUAL
from tag2box.pipeline.cache import Shelf
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch
from tag2box.pipeline.proposal_models import FROZEN_KIND, PAPER_KIND, PAPER_SIZING, all_views
from tag2box.pipeline.refining import STAGE, Given, train_refiner, train_weak
from tag2box.pipeline.run import Run
from tag2box.pipeline.settings import Settings, Weak
from tag2box.proposals.selective_search import require_opencv, selective_search, thinned
from tag2box.stored import Card
from tag2box.weak.head import WeakOutput
from tag2box.weak.networks import PaperNetwork, View

SECOND_STAGE = "second step"
NMS_IOU = 0.3
SEARCH_VERSION = 1  # raise it with any change to the code that alters an entry

# A trained network, and how it scores the training image with a given index: boxes (P, 4) and scores (P, C).
Trained = tuple[nn.Module, Callable[[int], tuple[np.ndarray, np.ndarray]]]


def train_proposal_detector(
    run: Run, store: FeatureStore | None, cache: Path, data: TaggedPhotos, settings: Settings
) -> tuple[Card, nn.Module]:
    """On cached features and merged regions if there is a `store`, and otherwise as the paper does."""
    network: dict[str, Any]
    if store:
        regions = [store.regions(photo).boxes[: settings.weak.regions] for photo in data.photos]
        step, sizing = partial(_step_on_features, run, store, data, regions), store.sizing
        network = {"kind": FROZEN_KIND, "regions": settings.weak.regions}
    else:
        shelf = Shelf(cache, "selective-search", version=SEARCH_VERSION, opencv=require_opencv().__version__)

        def search(photo: Photo) -> np.ndarray:
            entry = shelf.get(photo.digest, lambda: {"boxes": selective_search(photo.path)})
            return thinned(entry["boxes"], settings.paper.proposals)

        with run.timed("selective search"):
            proposals = run.team.map(search, data.photos, "Selective Search")
        step, sizing = partial(_step_on_pixels, run, settings, data, proposals), PAPER_SIZING
        network = {"kind": PAPER_KIND, "scales": settings.paper.test_scales, "proposals": settings.paper.proposals}

    weak = settings.weak
    model, score = step(STAGE, weak, None)
    if settings.two_step:

        def top_boxes(index: int) -> LabelledBoxes:
            boxes, scores = score(index)
            classes = np.flatnonzero(data.tags[index] == PRESENT)
            return LabelledBoxes(boxes[scores[:, classes].argmax(0)], classes, np.ones(len(classes), np.float32))

        weak = weak.model_copy(update={"refinement": settings.second_step})
        model, _ = step(SECOND_STAGE, weak, Given(run.team.map(top_boxes, range(len(data)), "Pseudo boxes")))
    network |= {"backbone": asdict(model.backbone.spec), "refinement": asdict(weak.refinement)}  # type: ignore
    return Card(data.classes, (USUAL,) * len(data.classes), sizing, NMS_IOU, False, network), model


def _step_on_features(
    run: Run,
    store: FeatureStore,
    data: TaggedPhotos,
    regions: Sequence[np.ndarray],
    stage: str,
    weak: Weak,
    given: Given | None,
) -> Trained:
    refiner = train_refiner(run, store, data, regions, given, weak, stage)
    model = nn.ModuleDict({"backbone": store.backbone, "refiner": refiner})
    return model, lambda index: refiner.score(store.features(data.photos[index]), regions[index])


def _step_on_pixels(
    run: Run,
    settings: Settings,
    data: TaggedPhotos,
    proposals: Sequence[np.ndarray],
    stage: str,
    weak: Weak,
    given: Given | None,
) -> Trained:
    with run.seeded(stage):
        model = PaperNetwork(load_vgg(settings.backbone), len(data.classes), weak.refinement)
    if not weak.backbone_rate:
        model.backbone.requires_grad_(False)

    def forward(batch: Batch) -> WeakOutput:
        rngs = [run.rng("view", batch.step, place) for place in batch.places]
        views = [View(int(rng.choice(settings.paper.scales)), rng.random() < 0.5) for rng in rngs]
        images = [load_image(data.photos[i].path, view.size)[0] for i, view in zip(batch.images, views, strict=True)]
        return model(images, views, [proposals[i] for i in batch.images])

    def score(index: int) -> tuple[np.ndarray, np.ndarray]:
        image, _ = load_image(data.photos[index].path, PAPER_SIZING.fit)
        return model.score(image, all_views(settings.paper.test_scales), proposals[index])

    train_weak(run, stage, model, forward, data, given, weak)
    return model, score
