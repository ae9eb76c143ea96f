import numpy as np

from tag2box import Detections
from tag2box.weak.doubt import doubt, most_worthwhile


def test_doubt_peaks_at_the_threshold_and_spares_absent_classes():
    found = Detections(np.ones((4, 4)), np.float32([0.95, 0.3, 0.3, 0.05]), np.arange(4), tuple("abcd"), 9, 9)
    sure, unsure, absent, faint = doubt(found, np.array([1, 1, 0, -1]), np.full(4, 0.3))
    assert unsure > sure > absent == faint == 0


def test_classes_take_turns_and_copies_come_last():
    doubts = np.array([[1.0, 0], [1.0, 0], [0.9, 0], [0, 0.6], [0.1, 0]])
    looks = np.eye(8)[[0, 0, 1, 2, 3]]
    assert most_worthwhile(doubts, looks, np.zeros((5, 2), bool), 9) == [0, 3, 2, 4, 1]


def test_a_second_round_avoids_what_the_first_had():
    doubts, boxed = np.array([[1.0, 0], [1.0, 0], [0, 0.6]]), np.array([[True, False], [False] * 2, [False] * 2])
    assert most_worthwhile(doubts, np.eye(3), boxed, 3) == [2, 1]
