"""Choosing how many tiles an image is seen in, from the size of its objects."""

import math

import numpy as np
import torch

from tag2box.boxes import area
from tag2box.data.tagged import ABSENT, PRESENT, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.run import Run
from tag2box.pipeline.seeding import train_class_maps
from tag2box.pipeline.settings import MOST_TILES, Settings
from tag2box.progress import say
from tag2box.weak.choosing import blob_boxes

WANTED_CELLS = 3.0  # along the side of the usual object
HALO = 1.0  # in cells: how much wider than its object a blob of a class map is
MOST_EXAMINED = 300


def _most_tiles(data: TrainingSet, settings: Settings) -> int:
    photo_side = float(np.median([math.sqrt(math.prod(photo.size)) for photo in data.tagged.photos]))
    return int(np.clip(round(photo_side / settings.side), 1, MOST_TILES))


def could_tile(data: TrainingSet, settings: Settings) -> bool:
    """Whether the choice is open, and the photos have pixels for more than one."""
    is_open = settings.tiles is None and settings.detector == "grid" and not settings.train_backbone
    return is_open and _most_tiles(data, settings) > 1


def choose_tiles(run: Run, store: FeatureStore, data: TrainingSet, settings: Settings) -> int:
    """As many as the usual object needs, and the photos have pixels for. `store` has the features of one tile."""
    cells = float(np.median(_object_sides(run, store, data, settings)))
    tiles = min(_most_tiles(data, settings), math.ceil(WANTED_CELLS / max(cells, WANTED_CELLS / MOST_TILES)))
    if tiles > 1:
        say(f"The objects are small, so each photo is seen in {tiles} x {tiles} tiles. --set tiles=1 is faster.")
    return tiles


def _object_sides(run: Run, store: FeatureStore, data: TrainingSet, settings: Settings) -> list[float]:
    """In cells, one for each image: from the drawn boxes if there are any, and otherwise from the class maps."""
    across = settings.side / store.stride
    if drawn := [across * float(np.median(np.sqrt(area(one.boxes)))) for one in data.drawn if len(one.boxes)]:
        return drawn
    tagged = data.tagged[data.tagged.labelled()]
    maps = train_class_maps(run, store, tagged, settings.class_maps)

    def side(index: int) -> float:
        tags = tagged.tags[index]
        shown = maps.probabilities(store.features(tagged.photos[index]), torch.from_numpy(tags != ABSENT)).numpy()
        class_map = shown[..., tags == PRESENT].max(2) + 1e-30
        return across * math.sqrt(area(blob_boxes(class_map / class_map.max())[0])) - HALO

    with_tags = np.flatnonzero((tagged.tags == PRESENT).any(1))
    return run.team.map(side, with_tags[:: math.ceil(len(with_tags) / MOST_EXAMINED)].tolist())
