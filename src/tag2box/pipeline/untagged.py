"""Photos that nobody labelled. Where they far outnumber the rest, the class maps tag those that they are sure of."""

from dataclasses import replace

import numpy as np

from tag2box.data.samples import Dataset, Sample
from tag2box.data.tagged import ABSENT, Photo, TaggedPhotos, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.run import Run
from tag2box.pipeline.settings import Settings
from tag2box.progress import say
from tag2box.weak.class_maps import ClassMaps

FEWEST, MOST = 3, 10  # for each labelled image
LEAST_ABSENT = 0.2  # a class must be absent from this share of the labelled images for its map to tell
UNSURE = (0.3, 0.7)


def worth_tagging(dataset: Dataset, labelled: TaggedPhotos, settings: Settings) -> list[Sample]:
    """Unlabelled images, spread evenly over the data, or none."""
    unlabelled = [sample for sample in dataset.samples if sample.tags is None]
    count = min(len(unlabelled), settings.untagged, MOST * len(labelled))
    if settings.max_images:
        count = min(count, settings.max_images - len(labelled))
    if count < FEWEST * len(labelled) or (labelled.tags == ABSENT).mean(0).min() < LEAST_ABSENT:
        return []
    say(f"Also learning from {count:,} unlabelled images. To leave them out, add --set untagged=0.")
    return [unlabelled[index] for index in np.arange(count) * len(unlabelled) // count]


def with_guessed_tags(run: Run, store: FeatureStore, maps: ClassMaps, data: TrainingSet) -> TrainingSet:
    """An unlabelled image stays if it surely shows some class, and no class is in doubt."""
    tags, keep = data.tagged.tags.copy(), data.tagged.labelled()
    unlabelled = np.flatnonzero(~keep)
    if not len(unlabelled):
        return data

    def guess(photo: Photo) -> np.ndarray:
        return maps.tag_logits(store.features(photo)).sigmoid().numpy()

    chances = np.array(run.team.map(guess, data.tagged[unlabelled].photos, "Tagging"))
    present = chances >= UNSURE[1]
    tags[unlabelled] = present
    keep[unlabelled] = present.any(1) & (present | (chances <= UNSURE[0])).all(1)
    run.metrics["model_tagged"] = int(keep[unlabelled].sum())
    return replace(data, tagged=replace(data.tagged, tags=tags))[keep]
