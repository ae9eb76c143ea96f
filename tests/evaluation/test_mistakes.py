from pathlib import Path

import numpy as np
import pytest

from tag2box import Detections
from tag2box.data.samples import Objects, Sample
from tag2box.evaluation.matching import gather_guesses, gather_truths, match
from tag2box.evaluation.mistakes import FINE, KINDS, mistakes

CLASSES = ("cat", "dog")
LEFT, RIGHT, DOG, HARD = [10, 10, 50, 50], [60, 10, 100, 50], [200, 200, 260, 260], [300, 10, 340, 50]


def kinds_of(*guesses):
    """Guesses are cats, each a box and a score."""
    flags = np.array([False, False, False, True]), np.zeros(4, bool)
    objects = Objects(np.float32([LEFT, RIGHT, DOG, HARD]), ("cat", "cat", "dog", "cat"), *flags)
    sample = Sample("a.jpg", Path("a.jpg"), 400, 400, frozenset(CLASSES), objects=objects)
    boxes, scores = map(np.float32, zip(*guesses, strict=True))
    found = Detections(boxes, scores, np.zeros(len(boxes), int), CLASSES, 400, 400)
    matches = match(gather_truths([sample], CLASSES), gather_guesses([sample], [found], CLASSES))
    return [[None if k == FINE else list(KINDS)[k] for k in part] for part in mistakes(matches, np.full(2, 0.3))]


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ([12, 12, 30, 30], "part only"),
        ([10, 10, 100, 50], "merged objects"),
        ([0, 0, 58, 90], "too much context"),
        (DOG, "wrong class"),
        ([10, 32, 50, 72], "misplaced"),
        ([100, 300, 150, 350], "background"),
        (HARD, None),
    ],
)
def test_a_false_box_has_its_kind(box, kind):
    assert kinds_of((box, 0.9)) == [[kind], ["missed", "missed", "missed", None]]


def test_only_drawn_boxes_count():
    guessed, true = kinds_of((LEFT, 0.9), (LEFT, 0.8), (RIGHT, 0.2), (DOG, 0.1))
    assert guessed == [None, "repeated", None, None]
    assert true == [None, "missed", "missed", None]
