"""From tags to the boxes that teach the detector."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from tag2box.boxes import LabelledBoxes
from tag2box.data.tagged import PRESENT, Photo, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.refining import train_refiner
from tag2box.pipeline.run import Run
from tag2box.pipeline.seeding import find_seeds, train_class_maps
from tag2box.pipeline.settings import Settings
from tag2box.pipeline.untagged import with_guessed_tags
from tag2box.weak.pseudo import overrule, pseudo_boxes


def boxes_from_tags(
    run: Run, store: FeatureStore, data: TrainingSet, settings: Settings
) -> tuple[TrainingSet, Sequence[LabelledBoxes], Callable[[Photo], np.ndarray]]:
    """The images that can teach, their boxes, and a function that gives any photo's class maps (rows, columns, C).

    Where a person drew a class in an image, those boxes replace the guesses, both to teach and in the result.
    """
    maps = train_class_maps(run, store, data.tagged[data.tagged.labelled()], settings.class_maps)
    data = with_guessed_tags(run, store, maps, data)
    tagged = data.tagged
    seeds = find_seeds(run, store, maps, tagged, settings)
    teachers = [overrule(one.chosen, drawn) for one, drawn in zip(seeds, data.drawn, strict=True)]
    proposals = [np.concatenate([one.proposals, drawn.boxes]) for one, drawn in zip(seeds, data.drawn, strict=True)]
    refiner = train_refiner(run, store, tagged, proposals, teachers, settings.weak, favoured=data.precious())

    def conclude(index: int) -> LabelledBoxes:
        boxes, scores = refiner.score(store.features(tagged.photos[index]), proposals[index])
        refined = pseudo_boxes(boxes, scores, tagged.tags[index] == PRESENT)
        return overrule(refined, data.drawn[index])

    @torch.no_grad()
    def class_maps(photo: Photo) -> np.ndarray:
        return maps.probabilities(store.features(photo), torch.ones(len(tagged.classes), dtype=torch.bool)).numpy()

    with run.timed("pseudo boxes"):
        return data, run.team.map(conclude, range(len(data)), "Pseudo boxes"), class_maps
