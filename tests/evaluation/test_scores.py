import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tag2box.boxes import iou
from tag2box.data.samples import Objects, Sample
from tag2box.detections import Detections
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.scores import PROTOCOLS, score

A, B, ELSEWHERE = (0, 0, 10, 10), (20, 20, 40, 40), (70, 70, 90, 90)


def truth(*rows):
    """Rows of (label, box) or (label, box, "difficult" | "crowd")."""
    labels = tuple(row[0] for row in rows)
    flags = [np.array([kind in row[2:] for row in rows], bool) for kind in ("difficult", "crowd")]
    objects = Objects(np.array([row[1] for row in rows], np.float32).reshape(-1, 4), labels, *flags)
    return Sample("a.jpg", Path("a.jpg"), 100, 100, frozenset(labels), objects=objects)


def found(*rows, classes=("dog", "cat")):
    """Rows of (label, box, score)."""
    xyxy = np.array([row[1] for row in rows], np.float32).reshape(-1, 4)
    ids = np.array([classes.index(row[0]) for row in rows], np.int64)
    return Detections(xyxy, np.array([row[2] for row in rows], np.float32), ids, classes, 100, 100)


def cats(*boxes):
    return found(*[("cat", box, 0.9 - 0.1 * rank) for rank, box in enumerate(boxes)])


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ((A, ELSEWHERE, B), {"voc": 0.8333, "voc07": 0.8485, "coco": 0.8350}),
        ((A,), {"voc": 0.5, "voc07": 0.5455, "coco": 0.5050}),
        ((), {"voc": 0, "voc07": 0, "coco": 0, "corloc": 0}),
    ],
)
def test_worked_cases(boxes, expected, capsys):
    for metric, value in expected.items():
        result = score([truth(("cat", A), ("cat", B))], [cats(*boxes)], ["cat", "dog"], metric)
        assert result.mean == pytest.approx(value, abs=5e-5)
        assert result.per_class == {"cat": result.mean, "dog": None}
    assert capsys.readouterr().out == ""


def test_a_detection_takes_its_nearest_truth_even_if_taken():
    beside = (1, 0, 11, 10)
    assert score([truth(("cat", A), ("cat", beside))], [cats(A, A)], ["cat"], "voc").mean == 0.5


@pytest.mark.parametrize("metric", ["voc", "voc07", "coco"])
def test_difficult_objects_and_crowds_are_neither_required_nor_punished(metric):
    sample = truth(("cat", A), ("cat", B, "difficult"), ("cat", (50, 50, 100, 100), "crowd"))
    assert score([sample], [cats(B, ELSEWHERE, A)], ["cat"], metric).mean == pytest.approx(1)
    assert score([sample], [cats(A)], ["cat"], metric).mean == pytest.approx(1)
    part_of_difficult = (20, 20, 25, 25)
    assert score([sample], [cats(part_of_difficult, A)], ["cat"], metric).mean == pytest.approx(0.5)


def test_an_iou_of_exactly_a_half_passes_ap_and_fails_corloc():
    case = [truth(("cat", A))], [cats((0, 0, 10, 5))], ["cat"]
    assert (score(*case, "voc").mean, score(*case, "corloc").mean) == (1, 0)


def test_eleven_point_levels_are_exact_tenths():
    detections = [cats(A)] * 3 + [cats()] * 7
    assert score([truth(("cat", A))] * 10, detections, ["cat"], "voc07").mean == pytest.approx(4 / 11)


def test_corloc_judges_only_the_top_box_of_images_with_the_class():
    samples = [truth(("cat", A, "difficult")), truth(("cat", A)), truth(("cat", A)), truth(("dog", B))]
    detections = [found(("dog", B, 0.9), ("cat", A, 1e-6)), cats(B, A), cats(), found(("cat", B, 1), ("dog", B, 0.1))]
    assert score(samples, detections, ["cat", "dog"], "corloc").per_class == {"cat": 1 / 3, "dog": 1}


@pytest.mark.parametrize("metric", ["voc", "coco"])
def test_unboxed_images_are_not_negatives_but_empty_ones_are(metric):
    def mean_beside(other):
        return score([other, truth(("cat", A))], [found(("cat", B, 1)), cats(A)], ["cat"], metric).mean

    assert mean_beside(replace(truth(), objects=None, tags=None)) == pytest.approx(1)
    assert mean_beside(replace(truth(("dog", A)), tags=frozenset({"cat", "dog"}))) == pytest.approx(1)
    assert mean_beside(replace(truth(), objects=None)) == pytest.approx(0.5)


def slow_all_point_ap(samples, detections, name):
    guesses = [
        (confidence, image, box)
        for image, result in enumerate(detections)
        for label, confidence, box in zip(result.labels, result.confidence, result.xyxy, strict=True)
        if label == name
    ]
    taken, hits = set(), []
    for _, image, box in sorted(guesses, key=lambda guess: -guess[0]):
        objects = samples[image].objects
        overlaps = [iou(box, b) * (label == name) for b, label in zip(objects.xyxy, objects.labels, strict=True)]
        best = int(np.argmax(overlaps)) if max(overlaps, default=0) >= 0.5 else None
        if best is None or not objects.difficult[best]:
            hits.append(best is not None and (image, best) not in taken)
            taken.add((image, best))
    wanted = sum(np.sum((np.array(s.objects.labels, str) == name) & ~s.objects.difficult) for s in samples)
    precision = [np.mean(hits[: rank + 1]) for rank in range(len(hits))]
    return sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / wanted


@pytest.mark.parametrize("seed", range(5))
def test_ap_equals_a_slow_loop(seed):
    rng = np.random.default_rng(seed)

    def rows(most, last):
        boxes = rng.integers((0, 0, 8, 8), (6, 6, 14, 14), (rng.integers(most), 4))
        return [(str(rng.choice(["cat", "dog"])), box, last()) for box in boxes]

    samples = [truth(*rows(5, lambda: rng.choice(["plain", "difficult"], p=[0.8, 0.2]))) for _ in range(20)]
    detections = [found(*rows(9, lambda: rng.integers(10) / 10)) for _ in samples]
    for name, value in score(samples, detections, ["cat", "dog"], "voc").per_class.items():
        assert 0 < value == pytest.approx(slow_all_point_ap(samples, detections, name))


@pytest.mark.parametrize("metric", PROTOCOLS)
def test_a_score_names_its_protocol(metric):
    result = score([truth(("cat", A))], [cats(A)], ["cat", "dog"], metric)
    assert result.text().splitlines() == [
        f"{PROTOCOLS[metric]}, in percent",
        "  cat   100.0",
        "  dog     n/a",
        "  mean  100.0",
    ]
    assert json.loads(json.dumps(result.to_json())) == {
        "metric": metric,
        "mean": result.mean,
        "per_class": result.per_class,
    }


def test_nothing_to_score_is_an_error():
    with pytest.raises(Tag2BoxError, match="no true box of cat"):
        score([truth(("Cat", A))], [cats(A)], ["cat"], "coco")
    with pytest.raises(Tag2BoxError, match="voc07, voc, coco, corloc"):
        score([], [], ["cat"], "map")
