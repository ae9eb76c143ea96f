"""Choosing images for a person to correct, and writing them with the model's boxes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.compute import choose_device, map_images
from tag2box.data.images import UnreadableImage, load_image
from tag2box.data.samples import Dataset
from tag2box.data.tagged import ABSENT, TrainingSet, restrict, with_missing_tags
from tag2box.data.writers import Written, check_destination, write_labels
from tag2box.errors import Tag2BoxError
from tag2box.labelling import label_dataset
from tag2box.outputs import require_outside
from tag2box.pipeline.cache import cache_folder, require_space
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import frozen_backbone, make_detector, read_model
from tag2box.progress import say, track
from tag2box.weak.doubt import doubt, most_worthwhile


def review_run(
    model: Path,
    record: Mapping[str, Any],
    dataset: Dataset,
    count: int,
    format: str,
    out: Path,
    device_name: str | None,
    cache: Path | None,
) -> Written:
    """The data counts as having the kind of labels that the run had."""
    if count < 1:
        raise Tag2BoxError(f"-n must be at least 1, not {count}.")
    check_destination(dataset, format, out)
    require_outside(cache_folder(cache), dataset.root, "--cache")
    (card, network), device = read_model(model), choose_device(device_name)
    dataset = restrict(dataset, "tags" if record["labels"] == "tags" else "all")
    dataset = with_missing_tags(dataset, record["settings"].get("missing_tags", "absent"))
    data = TrainingSet.for_model(dataset, card.classes)
    # Images that are known to be empty, or are boxed in full, need nobody.
    done = np.array([sample.objects is not None for sample in dataset.samples]) & ~data.lacks_boxes().any(1)
    wanted = np.flatnonzero((data.tagged.tags != ABSENT).any(1) & ~done)
    if not len(wanted):
        raise Tag2BoxError(f"Every image of {dataset.root} has its boxes already. Give other photos after the run.")
    detector, store = make_detector(card, network, device), None
    if frozen := frozen_backbone(card, network):
        store = FeatureStore(*frozen, cache_folder(cache), device)
        require_space(store.cache, store.bytes_missing(data.tagged.photos, regions=False))

    def examine(index: int) -> tuple[int, np.ndarray, np.ndarray] | None:
        photo = data.tagged.photos[index]
        try:
            found = detector.predict_photo(photo, store, min_score=float(detector.thresholds.min()) / 2)
            look = store.features(photo).float().mean((0, 1)) if store else load_image(photo.path, lambda _: (8, 8))[0]
        except UnreadableImage as error:
            say(f"Skipped: {error}")
            return None
        doubts = doubt(found, data.tagged.tags[index], detector.thresholds) * ~done[index]
        return index, doubts, np.asarray(look).ravel().astype(np.float32)

    indices = np.union1d(wanted, np.flatnonzero(data.precious()))
    results = map_images(examine, indices.tolist(), device)
    examined = list(filter(None, track(results, "Looking for doubt", len(indices))))
    if not examined:
        raise Tag2BoxError(f"None of the images of {dataset.root} can be read. Replace them.")
    indices, doubts, looks = map(np.array, zip(*examined, strict=True))
    chosen = np.sort(indices[most_worthwhile(doubts, looks, data.boxed()[indices], count)])
    few = replace(dataset, samples=tuple(dataset.samples[index] for index in chosen), skipped={})
    written = write_labels(label_dataset(detector, few), format, out, keep_unboxed=True)
    say("Correct these boxes and export them. Then repeat `tag2box train` with --boxes FILE and a new --out.")
    return written
