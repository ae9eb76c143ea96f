"""The part of a report that needs true boxes: AP, precision-recall curves and mistakes by kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tag2box.evaluation.matching import gather_guesses, gather_truths, match
from tag2box.evaluation.mistakes import FINE, KINDS, MISSED, mistakes
from tag2box.evaluation.scores import PROTOCOLS, Score
from tag2box.evaluation.voc import precision_recall
from tag2box.report.charts import Chart, chart
from tag2box.report.gallery import Exhibit, Seen, exhibit

EXAMPLES_PER_KIND = 4


@dataclass(frozen=True)
class Accuracy:
    score: Score
    protocol: str
    images: int
    objects: dict[str, int]  # class -> those that must be found
    mistakes: dict[str, dict[str, int]]  # class -> kind -> count
    curves: dict[str, Chart]
    examples: dict[str, list[Exhibit]]  # by kind


def box_accuracy(seen: Sequence[Seen], score: Score, thresholds: Mapping[str, float]) -> Accuracy:
    classes, samples = list(score.per_class), [one.sample for one in seen]
    truths = gather_truths(samples, classes)
    guesses = gather_guesses(samples, [one.found for one in seen], classes)
    matches = match(truths, guesses)
    guessed, true = mistakes(matches, np.array([thresholds[name] for name in classes]))
    kind, class_id = np.concatenate([guessed, true]), np.concatenate([guesses.class_id, truths.class_id])
    image, xyxy = np.concatenate([guesses.image, truths.image]), np.concatenate([guesses.xyxy, truths.xyxy])
    counts = np.zeros((len(classes), len(KINDS)), int)
    np.add.at(counts, (class_id[kind != FINE], kind[kind != FINE]), 1)

    def examples(number: int) -> list[Exhibit]:
        """The surest of each class first, and the classes that err most first among those."""
        rows = np.flatnonzero(kind == number)
        rows = rows if number == MISSED else rows[np.argsort(-guesses.confidence[rows], kind="stable")]
        turn = np.zeros(len(rows))
        for members in (class_id[rows] == index for index in np.unique(class_id[rows])):
            turn[members] = np.arange(members.sum()) + 1 / (1 + members.sum())
        shown = []
        for row in rows[np.argsort(turn, kind="stable")[:EXAMPLES_PER_KIND]]:
            name, caption = classes[class_id[row]], "" if number == MISSED else f"{guesses.confidence[row]:.2f}"
            shown.append(exhibit(seen[image[row]], name, thresholds[name], xyxy[row], name, caption, None))
        return shown

    curves = {name: precision_recall(matches, index) for index, name in enumerate(classes)}
    objects = np.bincount(truths.class_id[truths.required], minlength=len(classes))
    return Accuracy(
        score,
        PROTOCOLS[score.metric],
        len(seen),
        dict(zip(classes, objects.tolist(), strict=True)),
        {name: dict(zip(KINDS, row, strict=True)) for name, row in zip(classes, counts.tolist(), strict=True)},
        {name: chart(name, "recall", {"precision": (c.recall, c.precision)}, 1) for name, c in curves.items() if c},
        {name: examples(number) for number, name in enumerate(KINDS)},
    )
