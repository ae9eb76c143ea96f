"""Training a grid detector on boxes, over cached features or end to end on pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tag2box.backbones.extractors import Backbone, load_backbone
from tag2box.boxes import LabelledBoxes, rescale
from tag2box.compute import FloatDepthwise, mixed_precision
from tag2box.data.tagged import TaggedPhotos
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.thresholds import USUAL
from tag2box.grid.anchors import fit_anchors
from tag2box.grid.loss import grid_loss
from tag2box.grid.model import GridModel, GridShape
from tag2box.grid.targets import assign
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch, fit
from tag2box.pipeline.run import Run
from tag2box.pipeline.sampling import plan_batches
from tag2box.pipeline.settings import Grid, Settings
from tag2box.pipeline.views import Views
from tag2box.sizing import Sizing
from tag2box.stored import Card
from tag2box.weak.class_maps import ClassMaps

STAGE = "grid detector"


def train_grid_detector(
    run: Run,
    store: FeatureStore | None,
    data: TaggedPhotos,
    labels: Sequence[LabelledBoxes],
    settings: Settings,
    favoured: np.ndarray,
    maps: ClassMaps | None = None,
) -> tuple[Card, nn.Module]:
    """`store` has the features to train on or, for a detector on pixels, to imitate.

    Class `maps` of those features become part of the model.
    """
    grid = settings.grid
    if store and not settings.train_backbone:
        backbone, views = store.backbone, Views(data, labels, store.sizing, grid, store)
    else:
        backbone, maps = load_backbone(settings.backbone, run.seed), None
        sizing = Sizing(settings.whole_side, max(32, backbone.strides[-1]))
        views = Views(data, labels, sizing, grid, None, store if grid.hint_weight else None)
    model = build_model(run, backbone, data, labels, views.sizing, grid, maps)
    train_grid(run, model, views, plan_batches(data, grid, run.rng(STAGE), favoured=favoured))
    counts = np.bincount(np.concatenate([one.classes[one.weights > 0] for one in labels]), minlength=len(data.classes))
    run.metrics["boxes_taught"] = dict(zip(data.classes, counts.tolist(), strict=True))
    run.metrics["anchors"] = model.top.head.anchors.round().tolist()
    usual = (USUAL,) * len(data.classes)
    return Card(data.classes, usual, views.sizing, grid.nms_iou, grid.vote, model.describe()), model


def build_model(
    run: Run,
    backbone: Backbone,
    data: TaggedPhotos,
    labels: Sequence[LabelledBoxes],
    sizing: Sizing,
    settings: Grid,
    maps: ClassMaps | None = None,
) -> GridModel:
    """A fresh neck and head, with anchors fitted to the boxes at the size the network sees them."""
    pairs = zip(labels, data.photos, strict=True)
    boxes = np.concatenate(
        [rescale(one.boxes[one.weights > 0], (1, 1), sizing.fit(photo.size)) for one, photo in pairs]
    )
    if not len(boxes):
        raise Tag2BoxError("No training image has a box to learn from. Check the labels with `tag2box check`.")
    anchors = fit_anchors(boxes[:, 2:] - boxes[:, :2], settings.anchors, run.rng("anchors"), restarts=2)
    shape = GridShape(settings.neck, settings.width, settings.depth, len(anchors), len(data.classes), settings.coding)
    with run.seeded(STAGE):
        model = GridModel(backbone, replace(shape, class_maps=maps is not None), torch.from_numpy(anchors))
    model.maps = maps
    return model


def hint_loss(imitation: Tensor, hints: Tensor) -> Tensor:
    """The cosine distance of (B, rows, columns, D) from the hints. Cells that show no image have none."""
    products = [(a * b).sum(-1).float() for a, b in ((imitation, hints), (imitation, imitation), (hints, hints))]
    return (1 - products[0] * (products[1] * products[2]).clamp(min=1e-6).rsqrt()).mean()  # F.cosine_similarity is slow


def train_grid(run: Run, model: GridModel, views: Views, plan: np.ndarray) -> None:
    settings, device, top = views.settings, run.team.device, model.top
    trained = nn.ModuleDict({"top": top} if views.store else {"top": top, "backbone": model.backbone})
    if not views.store and not settings.train_early:
        for layer in model.backbone.early_layers():
            layer.requires_grad_(False)
    if views.hints:
        with run.seeded("hints"):
            trained["imitate"] = nn.Linear(top.neck.channels, views.hints.channels)

    def loss(batch: Batch) -> dict[str, Tensor]:
        canvases, truths, hints = views.render(batch, top.neck.stride, pool)
        with mixed_precision(device), FloatDepthwise():
            maps = [canvases.permute(0, 3, 1, 2)] if views.store else model.backbone(canvases)
            features = top.neck(maps)
            output = top.head(features)
            imitation = trained["imitate"](features.permute(0, 2, 3, 1)) if views.hints else None
        pixels = canvases.shape[1] * canvases.shape[2] * views.unit**2
        matches = assign(output, truths, settings.assignment)
        terms = grid_loss(output, truths, matches, settings.terms, pixels, batch.step * len(batch.whole))
        return terms if imitation is None else terms | {"hints": settings.hint_weight * hint_loss(imitation, hints)}

    def rate_factor(name: str) -> float:
        return settings.backbone_rate if name.startswith("backbone.") else 1.0

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        fit(run, STAGE, trained, plan, loss, settings, rate_factor)
