"""The first guesses at each tag's objects: class maps, and the masks that they prompt and choose."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from tag2box.backbones.pretrained import CONFIG, WEIGHTS, pretrained_file
from tag2box.boxes import LabelledBoxes, pairwise_iou
from tag2box.compute import fast_dtype
from tag2box.data.tagged import ABSENT, PRESENT, Photo, TaggedPhotos
from tag2box.files import file_digest
from tag2box.pipeline.cache import Arrays, Shelf
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch, fit
from tag2box.pipeline.run import Run
from tag2box.pipeline.sampling import plan_batches
from tag2box.pipeline.settings import Schedule, Settings
from tag2box.proposals.trimming import coarse_colours, trimmed_boxes
from tag2box.weak import choosing
from tag2box.weak.class_maps import FEW_CLASSES, ClassMaps, border_loss, image_logits, tag_loss

if TYPE_CHECKING:
    from tag2box.proposals.segmenter import Segmenter

MAPS_STAGE, MASKS_STAGE = "class maps", "masks"
SAMPLED_CELLS, SAMPLED_BORDER = 256, 48
FLOOR_IMAGES = 256
LEAST_PEAK_STEPS = 600  # since a step teaches only a few cells
MASKS_VERSION = 3  # raise it with any change to the code that alters an entry
PROPOSED_REGIONS = 40  # for each tag, when there is no segmenter
SAME_PROPOSAL = 0.9


@dataclass(frozen=True, eq=False)
class Seeds:
    """What the class maps made of one image."""

    proposals: np.ndarray  # (P, 4) as fractions
    chosen: LabelledBoxes


def train_class_maps(run: Run, store: FeatureStore, data: TaggedPhotos, schedule: Schedule) -> ClassMaps:
    """The same for every seed, so that all seeds share the masks."""
    run, device, model = replace(run, seed=0), run.team.device, ClassMaps(store.channels, len(data.classes))
    tiles = store.backbone.spec.tiles
    stage, count = MAPS_STAGE if tiles == 1 else f"tiled {MAPS_STAGE}", SAMPLED_CELLS * tiles**2
    share = min(1, count * (store.stride / store.sizing.side) ** 2)

    def sample(batch: Batch, place: int) -> Tensor:
        features, rng = store.features(data.photos[batch.whole[place]]), batch.rng(place)
        index = np.arange(features.shape[0] * features.shape[1]).reshape(features.shape[:2])
        border = np.concatenate([index[0], index[-1], index[:, 0], index[:, -1]])
        cells = np.resize(rng.permutation(index.size), count)
        return features.flatten(0, 1)[np.concatenate([cells, np.resize(rng.permutation(border), SAMPLED_BORDER)])]

    def loss(batch: Batch) -> dict[str, Tensor]:
        cells = torch.stack([sample(batch, place) for place in batch.places]).to(device, fast_dtype(device))
        logits = model(cells, cells[:, :count].mean(1, keepdim=True))
        pooled = image_logits(logits[:, :count], share, batch.progress)
        tags = torch.from_numpy(data.tags[batch.images]).to(device)
        return {"tags": tag_loss(pooled, tags), "border": border_loss(logits[:, count:])}

    if len(data.classes) <= FEW_CLASSES and not schedule.steps:
        schedule = schedule.model_copy(update={"steps": max(LEAST_PEAK_STEPS, schedule.count_steps(len(data)))})
    fit(run, stage, model, plan_batches(data, schedule, run.rng(MAPS_STAGE)), loss, schedule)
    few = data[np.sort(run.rng("floor").permutation(len(data))[:FLOOR_IMAGES])]
    model.cpu().lower_floor(map(store.features, few.photos), torch.from_numpy(few.tags == ABSENT))
    return model


def _seed_image(
    store: FeatureStore,
    maps: ClassMaps,
    segmenter: Segmenter | None,
    settings: Settings,
    photo: Photo,
    tags: np.ndarray,
) -> Arrays:
    features, regions, small = store.features(photo), store.regions(photo), store.backbone.spec.tiles > 1
    probabilities = maps.probabilities(features, torch.from_numpy(tags != ABSENT)).numpy()
    embedding = segmenter.embed(photo.path) if segmenter and (tags == PRESENT).any() else []
    merged = cache(lambda: choosing.without_halo(regions.masks(features.float().numpy()), features.shape[:2]))
    colours = cache(lambda: coarse_colours(photo.path, features.shape[:2]))
    proposals, rows = [regions.boxes[: settings.weak.regions]], [np.empty((0, 6))]
    for index in np.flatnonzero(tags == PRESENT):
        class_map = (probabilities[..., index] + 1e-30) / (probabilities[..., index].max() + 1e-30)
        if segmenter and settings.segmenter:
            points = choosing.spread_points(class_map, settings.segmenter.points, small)
            from_points, from_boxes = (
                segmenter.prompt(embedding, one, class_map.shape) for one in (points, choosing.blob_boxes(class_map))
            )
            choice = choosing.choose_objects(class_map, from_points, from_boxes, small)
            if not small and choosing.is_muddled(class_map, choice):
                rival = choosing.choose_regions(class_map, merged())
                choice = rival if choosing.stands_out(rival) else choice
            found = choice.masks.boxes
            proposals += [from_boxes.boxes, from_points.boxes]
        else:
            choice = choosing.choose_regions(class_map, merged())
            found = trimmed_boxes(choice.masks, colours())
            proposals.append(choosing.likeliest(class_map, merged(), PROPOSED_REGIONS).boxes)
        rows.append(np.column_stack([found, np.full(len(found), index), choice.weights]))
    chosen = LabelledBoxes.from_rows(np.concatenate(rows))
    boxes = np.concatenate([chosen.boxes, *reversed(proposals)]).astype(np.float32)
    distinct = ~np.tril(pairwise_iou(boxes, boxes) > SAME_PROPOSAL, -1).any(1)
    return {"proposals": boxes[distinct], "chosen": chosen.rows()}


def find_seeds(run: Run, store: FeatureStore, maps: ClassMaps, data: TaggedPhotos, settings: Settings) -> list[Seeds]:
    """Through the cache, so that runs with the same class maps segment each image once."""
    how = settings.segmenter and settings.segmenter.tiled(store.backbone.spec.tiles)
    settings = settings.model_copy(update={"segmenter": how})

    @cache
    def segmenter() -> Segmenter | None:
        if not how:
            return None
        from tag2box.proposals.segmenter import Segmenter  # transformers takes seconds to import

        return Segmenter(how.model, how.side, run.team.device)

    files = [file_digest(pretrained_file(how.model, name)) for name in (CONFIG, WEIGHTS)] if how else []
    shelf = Shelf(
        store.cache,
        "masks",
        version=MASKS_VERSION,
        source=store.key,
        maps=hashlib.sha256(save(maps.state_dict())).hexdigest(),
        segmenter=how and [*files, how.side, how.points],
        regions=settings.weak.regions,
    )
    pairs = zip(data.photos, data.tags, strict=True)
    keys = [hashlib.sha256(photo.digest.encode() + tags.tobytes()).hexdigest() for photo, tags in pairs]

    def find(index: int) -> Seeds:
        def compute() -> Arrays:
            return _seed_image(store, maps, segmenter(), settings, data.photos[index], data.tags[index])

        entry = shelf.get(keys[index], compute)
        return Seeds(entry["proposals"], LabelledBoxes.from_rows(entry["chosen"]))

    with run.timed(MASKS_STAGE):
        if shelf.missing(keys):
            segmenter()  # once, before the threads want it
        return run.team.map(find, range(len(data)), MASKS_STAGE.capitalize())
