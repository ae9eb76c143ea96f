"""From tags to the boxes that teach the detector."""

import numpy as np

from tag2box.boxes import LabelledBoxes
from tag2box.data.tagged import PRESENT, TrainingSet
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.refining import train_refiner
from tag2box.pipeline.run import Run
from tag2box.pipeline.seeding import find_seeds
from tag2box.pipeline.settings import Settings
from tag2box.weak.pseudo import overrule, pseudo_boxes


def boxes_from_tags(run: Run, store: FeatureStore, data: TrainingSet, settings: Settings) -> list[LabelledBoxes]:
    """Where a person drew a class in an image, those boxes replace the guesses, both to teach and in the result."""
    tagged = data.tagged
    seeds = find_seeds(run, store, tagged, settings)
    teachers = [overrule(one.chosen, drawn) for one, drawn in zip(seeds, data.drawn, strict=True)]
    proposals = [np.concatenate([one.proposals, drawn.boxes]) for one, drawn in zip(seeds, data.drawn, strict=True)]
    refiner = train_refiner(run, store, tagged, proposals, teachers, settings.weak)

    def conclude(index: int) -> LabelledBoxes:
        boxes, scores = refiner.score(store.features(tagged.photos[index]), proposals[index])
        refined = pseudo_boxes(boxes, scores, tagged.tags[index] == PRESENT)
        return overrule(refined, data.drawn[index])

    with run.timed("pseudo boxes"):
        return run.team.map(conclude, range(len(data)), "Pseudo boxes")
