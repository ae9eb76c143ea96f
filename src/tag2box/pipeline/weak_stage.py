"""From tags to the boxes that teach the detector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tag2box.boxes import LabelledBoxes
from tag2box.data.tagged import PRESENT, Photo, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.refining import Given, train_refiner
from tag2box.pipeline.run import Run
from tag2box.pipeline.seeding import find_seeds
from tag2box.pipeline.settings import Settings, Weak
from tag2box.pipeline.untagged import with_guessed_tags
from tag2box.weak.class_maps import ClassMaps
from tag2box.weak.pseudo import backed, overrule, pseudo_boxes, share_of_best, weighed

JUDGE_STAGE = "judge"
SAY = 0.5  # the power of the judge's score in a mask's weight
FULL_SAY = 4  # boxed images of a class


def boxes_from_tags(
    run: Run, store: FeatureStore, maps: ClassMaps, data: TrainingSet, settings: Settings
) -> tuple[TrainingSet, Sequence[LabelledBoxes]]:
    """The images that can teach, and their boxes.

    Where a person drew a class in an image, those boxes replace the guesses, both to teach and in the result.
    """
    data = with_guessed_tags(run, store, maps, data)
    tagged = data.tagged
    seeds = find_seeds(run, store, maps, tagged, settings)
    proposals = [np.concatenate([one.proposals, drawn.boxes]) for one, drawn in zip(seeds, data.drawn, strict=True)]
    guesses = _judged(run, store, data, proposals, [one.chosen for one in seeds], settings.weak)
    teachers = [overrule(guessed, drawn) for guessed, drawn in zip(guesses, data.drawn, strict=True)]
    given = Given(teachers, data.complete(), data.precious())
    refiner = train_refiner(run, store, tagged, proposals, given, settings.weak)

    def conclude(index: int) -> LabelledBoxes:
        boxes, scores = refiner.score(store.features(tagged.photos[index]), proposals[index])
        if settings.segmenter:  # regions come from the same features as the scores, and err in the same ways
            scores = backed(scores, proposals[index], guesses[index])
        return overrule(pseudo_boxes(boxes, scores, tagged.tags[index] == PRESENT), data.drawn[index])

    with run.timed("pseudo boxes"):
        return data, run.team.map(conclude, range(len(data)), "Pseudo boxes")


def _judged(
    run: Run,
    store: FeatureStore,
    data: TrainingSet,
    proposals: Sequence[np.ndarray],
    guesses: list[LabelledBoxes],
    settings: Weak,
) -> list[LabelledBoxes]:
    """Weigh the guesses by a judge who has seen only the drawn boxes, if there are any.

    Masks err in the same way throughout a class, as with the sky for an aeroplane, and would outvote a few boxes.
    """
    complete = np.flatnonzero(data.complete())
    if not len(complete):
        return guesses
    few = data[complete]
    say = SAY * (few.boxed().sum(0) / FULL_SAY).clip(max=1).astype(np.float32)
    alone = settings.model_copy(update={"refinement": replace(settings.refinement, branches=1, teacher="masks")})
    own = [proposals[index] for index in complete.tolist()]
    judge = train_refiner(run, store, few.tagged, own, Given(few.drawn), alone, JUDGE_STAGE)

    def weigh(index: int) -> LabelledBoxes:
        _, scores = judge.score(store.features(data.tagged.photos[index]), proposals[index])
        return weighed(guesses[index], proposals[index], share_of_best(scores) ** say)

    with run.timed(JUDGE_STAGE):
        return run.team.map(weigh, range(len(data)), "Judging masks")


@torch.no_grad()
def show_class_maps(store: FeatureStore, maps: ClassMaps, photo: Photo) -> np.ndarray:
    """(rows, columns, C), whatever the photo's tags."""
    return maps.probabilities(store.features(photo), torch.ones(len(maps.bias) - 1, dtype=torch.bool)).numpy()
