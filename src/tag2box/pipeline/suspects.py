"""Tags that are probably wrong or missing. The class maps are too simple to learn such exceptions, and so show them."""

from dataclasses import replace
from itertools import compress

import numpy as np

from tag2box.data.tagged import ABSENT, PRESENT, UNKNOWN, Photo, TaggedPhotos, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.run import Run
from tag2box.progress import say
from tag2box.weak.class_maps import ClassMaps

WRONG, DOUBTFUL, MISSING = 0.25, 0.5, 0.7  # on the scale of `likeness`
LEAST_IMAGES = 10  # with a tag, and without it
LEAST_GAP = 6.0  # between the two, in median deviations of those without
MOST_LISTED = 1000


def likeness(logits: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """(N, C): 0 for the usual image without a tag, and 1 for the usual one with it. NaN where the two are alike."""
    scaled = np.full(logits.shape, np.nan, np.float32)
    for index, (values, states) in enumerate(zip(logits.T, tags.T, strict=True)):
        without, tagged = values[states == ABSENT], values[states == PRESENT]
        if min(len(without), len(tagged)) >= LEAST_IMAGES:
            low, high = np.median(without), np.median(tagged)
            usual = without[without <= low + MISSING * abs(high - low)]  # the missing tags would widen the spread
            if high - low > LEAST_GAP * np.median(abs(usual - np.median(usual))):
                scaled[:, index] = (values - low) / (high - low)
    return scaled


def question_tags(
    run: Run, store: FeatureStore, maps: ClassMaps, data: TrainingSet, held: TaggedPhotos, incomplete: bool
) -> tuple[TrainingSet, TaggedPhotos]:
    """List the suspects, and take the tags that seem wrong out of training. A drawn box vouches for its tag.

    If tags are `incomplete`, those that seem missing are added, and an image that may lack one is left out.
    """

    def tag_logits(photo: Photo) -> np.ndarray:
        return maps.tag_logits(store.features(photo)).numpy()

    photos, given = data.tagged.photos + held.photos, np.concatenate([data.tagged.tags, held.tags])
    with run.timed("checking tags"):
        like = likeness(np.array(run.team.map(tag_logits, photos, "Checking tags")), given)
    drawn = np.pad(data.boxed(), ((0, len(held)), (0, 0)))
    wrong, missing = (given == PRESENT) & (like < WRONG) & ~drawn, (given == ABSENT) & (like > MISSING)
    suspects = np.argwhere(wrong | missing)[np.argsort(-abs(given - like)[wrong | missing], kind="stable")]
    run.metrics["suspect_tags"] = {
        "count": len(suspects),
        "likeliest": [
            {"image": photos[i].name, "tag": held.classes[c], "seems": "wrong" if wrong[i, c] else "missing"}
            for i, c in suspects[:MOST_LISTED]
        ],
    }
    count, tags = len(data), np.where(wrong, UNKNOWN, given).astype(np.int8)
    unsure = np.zeros(len(tags), bool)
    if incomplete:
        if blind := [*compress(held.classes, np.isnan(like[0]))]:
            say(f"Missing tags cannot be told for {', '.join(blind)}, so images without these count as negatives.")
        possible = (given == ABSENT) & (like > DOUBTFUL)
        tags[missing], unsure = PRESENT, (possible & ~missing).any(1)
        held = replace(held, tags=np.where(possible, UNKNOWN, given)[count:].astype(np.int8))
    emptied = wrong.any(1) & ~(tags == PRESENT).any(1)
    keep = ~(unsure | emptied) | drawn.any(1)
    return replace(data, tagged=replace(data.tagged, tags=tags[:count]))[keep[:count]], held
