"""Training a grid detector on boxes, over cached features or end to end on pixels."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tag2box.backbones.extractors import Backbone
from tag2box.boxes import LabelledBoxes, rescale
from tag2box.compute import fast_dtype, mixed_precision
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
    hints: FeatureStore | None = None  # features for a detector on pixels to imitate

    @property
    def unit(self) -> int:
        return self.store.stride if self.store else 1

    def canvas(self, batch: Batch) -> Size:
        """In pixels, with the batch's middle aspect ratio. Its scale is redrawn every ten steps."""
        multiple = self.sizing.multiple
        grown = self.sizing.side * np.interp(batch.progress, [0, LAST_MOSAIC], [self.settings.grow_from, 1])
        low, high = (max(1, round(grown * scale / multiple)) for scale in sorted(self.settings.scales))
        side = multiple * int(batch.run.rng("scale", batch.step // STEPS_PER_SCALE).integers(low, high + 1))
        sizes = sorted((self.data.photos[index].size for index in batch.whole), key=lambda size: size[0] / size[1])
        return Sizing(side, multiple).fit(sizes[len(sizes) // 2])

    def arrange(self, batch: Batch, place: int, canvas: Size) -> list[tuple[int, augment.Placement]]:
        """The images on one canvas. A mosaic takes its others from the same global batch."""
        rng = batch.rng(place)
        mosaic = rng.random() < self.settings.mosaic * (batch.progress < LAST_MOSAIC) and min(canvas) >= 4
        tiles = augment.tiles(canvas, mosaic, rng)
        images = [batch.whole[place], *rng.choice(batch.whole, len(tiles) - 1)]
        zoom = np.multiply(self.settings.zoom, math.sqrt(2) if mosaic else 1).tolist()
        return [
            (i, augment.place(self.data.photos[i].size, t, zoom, rng, self.settings.flip))
            for i, t in zip(images, tiles, strict=True)
        ]

    def render(self, batch: Batch, stride: int, pool: Executor) -> tuple[Tensor, Truths, Tensor]:
        """Features (B, rows, columns, D) or pixels (B, H, W, 3), their boxes in pixels, and hints at `stride`."""
        width, height = (side // self.unit for side in self.canvas(batch))
        count = len(batch.places)
        if self.store:
            canvases = torch.zeros(count, height, width, self.store.channels, dtype=torch.bfloat16)
        else:
            canvases = torch.full((count, height, width, 3), GREY, dtype=torch.uint8)
        depth = self.hints.channels if self.hints else 0
        hints = torch.zeros(count, height // stride, width // stride, depth, dtype=torch.bfloat16)
        parts = [
            (n, *part) for n, place in enumerate(batch.places) for part in self.arrange(batch, place, (width, height))
        ]

        def paint(number: int, index: int, placement: augment.Placement) -> None:
            image, _ = load_image(self.data.photos[index].path, lambda _: placement.size)
            colours = batch.run.rng("colours", batch.step, batch.places[number], index)
            augment.paste_pixels(canvases[number], image, placement, colours)

        rows, painting = [], [] if self.store else [pool.submit(paint, *part) for part in parts]
        for job in painting:
            job.result()
        for number, index, placement in parts:
            if self.store:
                augment.paste_features(canvases[number], self.store.features(self.data.photos[index]), placement)
            if self.hints:
                augment.paste_hints(hints[number], self.hints.features(self.data.photos[index]), placement, stride)
            rows.append(np.insert(augment.move_labels(self.labels[index], placement, self.unit), 0, number, axis=1))
        device = batch.run.team.device
        table = torch.from_numpy(np.concatenate(rows)).float().to(device)
        truths = Truths(table[:, 0].long(), table[:, 1:5], table[:, 5].long(), table[:, 6])
        return canvases.to(device), truths, hints.to(device)


def hint_loss(imitation: Tensor, hints: Tensor) -> Tensor:
    """The cosine distance of (B, rows, columns, D) from the hints. Cells that show no image have none."""
    return (1 - F.cosine_similarity(imitation, hints.to(imitation.dtype), -1).float()).mean()


def train_grid(run: Run, model: GridModel, views: Views) -> None:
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
        with mixed_precision(device):
            maps = [canvases.to(fast_dtype(device)).permute(0, 3, 1, 2)] if views.store else model.backbone(canvases)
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
        fit(run, STAGE, trained, plan_batches(views.data, settings, run.rng(STAGE)), loss, settings, rate_factor)
