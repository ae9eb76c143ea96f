"""Train from tags, and score what each stage handed on against the true boxes, which the run itself never sees.

    python benchmarks/stages.py DATA --out RUN --split trainval [--cache DIR] [--seed N] [--recipe R]

Precision and recall are at IoU 0.5, as means over the classes. The recall of the proposals is the most that any choice
among them could reach.
"""

import argparse
from unittest.mock import patch

import numpy as np

import tag2box
from tag2box.boxes import LabelledBoxes, pairwise_iou
from tag2box.data.tagged import TrainingSet
from tag2box.evaluation.matching import IGNORED, TRUE_POSITIVE, Guesses, Truths, match
from tag2box.pipeline import training, weak_stage


def columns(labels):
    """Of all images' boxes: the image, the class, the corners and the weight."""
    table = np.concatenate([np.insert(one.rows(), 0, index, axis=1) for index, one in enumerate(labels)])
    return table[:, 0].astype(int), table[:, 5].astype(int), table[:, 1:5], table[:, 6]


def quality(guesses, truths, classes):
    *objects, counts = columns(truths)
    guessed = columns(guesses)
    guessed = Guesses(*(column[guessed[3] > 0] for column in guessed))
    outcome = match(Truths(*objects, counts == 0, np.zeros(len(counts), bool)), guessed).outcome
    hits, taught = (np.bincount(guessed.class_id, of, classes) for of in (outcome == TRUE_POSITIVE, outcome != IGNORED))
    wanted = np.bincount(objects[1], counts, classes)
    return 100 * (hits / taught.clip(min=1)).mean(), 100 * (hits / wanted.clip(min=1)).mean()


def nearest(proposals, truth):
    best = proposals[pairwise_iou(truth.boxes, proposals).argmax(1)]
    return LabelledBoxes(best, truth.classes, truth.weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", required=True)
    parser.add_argument("--split")
    parser.add_argument("--cache")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recipe", default="default")
    options, seeds, find_seeds = parser.parse_args(), [], weak_stage.find_seeds
    with (
        patch.object(weak_stage, "find_seeds", lambda *given: seeds.extend(find_seeds(*given)) or seeds),
        patch.object(training, "train_grid_detector", wraps=training.train_grid_detector) as grid,
    ):
        tag2box.train(labels="tags", **vars(options))
    data, pseudo = grid.call_args.args[2:4]
    samples = {sample.name: sample for sample in tag2box.api.read(options.data, split=options.split).samples}
    truths = TrainingSet.of([samples[photo.name] for photo in data.photos], data.classes).drawn
    stages = {
        "Proposals": [nearest(one.proposals, truth) for one, truth in zip(seeds, truths, strict=True)],
        "Chosen masks": [one.chosen for one in seeds],
        "Pseudo boxes": pseudo,
    }
    for name, guesses in stages.items():
        print("{}: precision {:.1f}, recall {:.1f}".format(name, *quality(guesses, truths, len(data.classes))))


if __name__ == "__main__":
    main()
