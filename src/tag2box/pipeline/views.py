"""What a grid detector is shown at each step."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tag2box.boxes import LabelledBoxes
from tag2box.compute import fast_dtype
from tag2box.data.images import Size, load_image
from tag2box.data.tagged import TaggedPhotos
from tag2box.grid import augment
from tag2box.grid.targets import Truths
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch
from tag2box.pipeline.settings import Grid
from tag2box.sizing import Sizing

STEPS_PER_SCALE = 10
LAST_MOSAIC = 0.85  # training ends on whole images, as the model will meet them
GREY = 114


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

    @property
    def crop(self) -> float:
        """The share of each side of an image that a canvas shows."""
        return min(1, self.settings.crop / self.sizing.side)

    def canvas(self, batch: Batch) -> Size:
        """In pixels, with the batch's middle aspect ratio. Its scale is redrawn every ten steps."""
        multiple = self.sizing.multiple
        grown = self.crop * self.sizing.side * np.interp(batch.progress, [0, LAST_MOSAIC], [self.settings.grow_from, 1])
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
        zoom = np.multiply(self.settings.zoom, (math.sqrt(2) if mosaic else 1) / self.crop).tolist()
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
        dtype = fast_dtype(device)
        return canvases.to(device, dtype if self.store else None), truths, hints.to(device, dtype)
