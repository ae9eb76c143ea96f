"""How long a run over cached features will take, from one pass of its backbone on this machine."""

import math
import time

import numpy as np
import torch

from tag2box.compute import map_images
from tag2box.data.tagged import PRESENT, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.sampling import image_weights
from tag2box.pipeline.settings import Settings
from tag2box.pipeline.team import Team
from tag2box.progress import say

# Measured costs, in passes of the default backbone over one image.
REGIONS, MASKS = 0.1, 2.1  # for each image
MAPS, REFINER, GRID = 0.014, 0.085, 0.16  # for each image of each step
USUAL_WIDTH, WIDTH_POWER = 384, 1.6  # a wider transformer spends less of its time outside matrix products


def announce_time(team: Team, store: FeatureStore | None, data: TrainingSet, settings: Settings) -> None:
    """Only on a CPU: a GPU's time goes into launching small steps, which one pass does not show."""
    if not store or settings.train_backbone or settings.detector != "grid" or team.device.type != "cpu":
        return
    usual = Settings()
    area = (store.sizing.side / usual.side) ** 2
    spec = store.backbone.spec
    one_pass = area * (1 + spec.overview / spec.tiles**2) * (store.channels / USUAL_WIDTH) ** WIDTH_POWER
    images = (1 - settings.hold_out) * image_weights(data.tagged.tags).sum()
    maps, refiner, grid = (s.count_steps(images) * s.batch for s in (settings.class_maps, settings.weak, settings.grid))
    passes = store.missing(data.tagged.photos) * (one_pass + REGIONS * area)
    passes += GRID * grid * min(area, (settings.grid.crop / usual.side) ** 2)
    if data.lacks_boxes().any():
        passes += area * (MAPS * maps + REFINER * refiner)
        if settings.segmenter and usual.segmenter:
            each = MASKS * (settings.segmenter.tiled(spec.tiles).side / usual.segmenter.side) ** 2
            passes += each * (1 - settings.hold_out) * (data.tagged.tags == PRESENT).any(1).sum()
    minutes = passes * _seconds_a_pass(store) / one_pass / team.size / 60
    say(f"Training should take about {math.ceil(minutes)} min, or less if an earlier run left masks or checkpoints.")


def _seconds_a_pass(store: FeatureStore) -> float:
    """With every core at work."""
    blank = [np.zeros((*store.sizing.fit((3, 4)), 3), np.uint8)] * torch.get_num_threads()
    seconds = []
    for _ in range(3):  # the first compiles kernels
        start = time.perf_counter()
        list(map_images(store.extract, blank, store.device))
        seconds.append(time.perf_counter() - start)
    return min(seconds) / len(blank)
