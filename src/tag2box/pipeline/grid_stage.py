"""Training a grid detector on boxes, over cached features or end to end on pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tag2box.backbones.extractors import Backbone
from tag2box.boxes import LabelledBoxes, rescale
from tag2box.compute import mixed_precision
from tag2box.data.images import Size, load_image
from tag2box.data.tagged import TaggedPhotos
from tag2box.errors import Tag2BoxError
from tag2box.grid import augment
from tag2box.grid.anchors import fit_anchors
from tag2box.grid.loss import grid_loss
from tag2box.grid.model import GridModel, GridShape
from tag2box.grid.targets import Truths, assign
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch, fit
from tag2box.pipeline.run import Run
from tag2box.pipeline.sampling import plan_batches
from tag2box.pipeline.settings import Grid
from tag2box.sizing import Sizing

STAGE = "grid detector"
STEPS_PER_SCALE = 10
LAST_MOSAIC = 0.85  # training ends on whole images, as the model will meet them
GREY = 114


def build_model(
    run: Run, backbone: Backbone, data: TaggedPhotos, labels: Sequence[LabelledBoxes], sizing: Sizing, settings: Grid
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
        return GridModel(backbone, shape, torch.from_numpy(anchors))


@dataclass(frozen=True)
class Views:
    """Augmented batches: of cached features if there is a `store`, and of pixels otherwise."""

    data: TaggedPhotos
    labels: Sequence[LabelledBoxes]
    sizing: Sizing
    settings: Grid
    store: FeatureStore | None

    @property
    def unit(self) -> int:
        return self.store.stride if self.store else 1

    def canvas(self, batch: Batch) -> Size:
        """In pixels, with the batch's middle aspect ratio. Its scale is redrawn every ten steps."""
        low, high = self.settings.scales
        draw = batch.run.rng("scale", batch.step // STEPS_PER_SCALE).random()
        scale = low + (high - low) * draw
        sizes = sorted((self.data.photos[index].size for index in batch.whole), key=lambda size: size[0] / size[1])
        return Sizing(round(self.sizing.side * scale), self.sizing.multiple).fit(sizes[len(sizes) // 2])

    def arrange(self, batch: Batch, place: int, canvas: Size) -> list[tuple[int, augment.Placement]]:
        """The images on one canvas. A mosaic takes its others from the same global batch."""
        rng = batch.rng(place)
        mosaic = rng.random() < self.settings.mosaic * (batch.progress < LAST_MOSAIC) and min(canvas) >= 4
        tiles = augment.tiles(canvas, mosaic, rng)
        images = [batch.whole[place], *rng.choice(batch.whole, len(tiles) - 1)]
        zoom = np.multiply(self.settings.zoom, math.sqrt(2) if mosaic else 1).tolist()
        return [(i, augment.place(self.data.photos[i].size, t, zoom, rng)) for i, t in zip(images, tiles, strict=True)]

    def render(self, batch: Batch) -> tuple[Tensor, Truths]:
        """Features (B, rows, columns, D) or pixels (B, H, W, 3), and their boxes in pixels."""
        width, height = (side // self.unit for side in self.canvas(batch))
        shape = (len(batch.places), height, width)
        if self.store:
            canvases = torch.zeros(*shape, self.store.channels, dtype=torch.bfloat16)
        else:
            canvases = torch.full((*shape, 3), GREY, dtype=torch.uint8)
        rows = []
        for number, place in enumerate(batch.places):
            colours = batch.run.rng("colours", batch.step, place)
            for index, placement in self.arrange(batch, place, (width, height)):
                photo = self.data.photos[index]
                if self.store:
                    augment.paste_features(canvases[number], self.store.features(photo), placement)
                else:
                    image, _ = load_image(photo.path, lambda _: placement.size)  # noqa: B023
                    augment.paste_pixels(canvases[number], image, placement, colours)
                rows.append(np.insert(augment.move_labels(self.labels[index], placement, self.unit), 0, number, axis=1))
        device = batch.run.team.device
        table = torch.from_numpy(np.concatenate(rows)).float().to(device)
        return canvases.to(device), Truths(table[:, 0].long(), table[:, 1:5], table[:, 5].long(), table[:, 6])


def train_grid(run: Run, model: GridModel, views: Views) -> None:
    settings, device = views.settings, run.team.device

    def loss(batch: Batch) -> dict[str, Tensor]:
        canvases, truths = views.render(batch)
        with mixed_precision(device):
            if views.store:
                features = canvases if torch.is_autocast_enabled(device.type) else canvases.float()
                maps = [F.dropout2d(features.permute(0, 3, 1, 2), settings.dropout)]
            else:
                maps = model.backbone(canvases)
            output = model.top(maps)
        pixels = canvases.shape[1] * canvases.shape[2] * views.unit**2
        matches = assign(output, truths, settings.assignment)
        return grid_loss(output, truths, matches, settings.terms, pixels, batch.step * len(batch.whole))

    def rate_factor(name: str) -> float:
        return settings.backbone_rate if name.startswith("backbone.") else 1.0

    trained = model.top if views.store else model
    fit(run, STAGE, trained, plan_batches(views.data, settings, run.rng(STAGE)), loss, settings, rate_factor)
