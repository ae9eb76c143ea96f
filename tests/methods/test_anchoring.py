import json
import subprocess
import sys
from statistics import mean

import numpy as np
import pytest
from by_hand import centred, overlap
from PIL import Image

from tag2box.anchoring import anchors
from tag2box.data.samples import Dataset, Objects, Sample
from tag2box.errors import Tag2BoxError
from tag2box.grid.anchors import MOST_FITTED, fit_anchors, medoid, shape_iou


def dataset(root, sizes, difficult=()):
    root.mkdir(exist_ok=True)
    boxes, count = np.hstack([np.zeros_like(sizes), sizes]).astype(np.float32) + 3, len(sizes)
    objects = Objects(boxes, ("a",) * count, np.isin(range(count), difficult), np.zeros(count, bool))
    drawn = Sample("a.jpg", root / "a.jpg", 500, 500, frozenset("a"), objects=objects)
    return Dataset(root, "voc", ("a",), (drawn, Sample("b.jpg", root / "b.jpg", 9, 9, frozenset("a"))))


def slow_iou(a, b):
    return overlap(centred(0, 0, *a), centred(0, 0, *b))


def test_the_medoid_is_the_member_with_the_highest_mean_iou():
    members = np.random.default_rng(0).uniform(5, 100, (40, 2))
    assert medoid(members, members[0]).tolist() == max(
        members.tolist(), key=lambda a: mean(slow_iou(a, b) for b in members)
    )


def test_a_large_cluster_reaches_the_true_medoid():
    sizes = np.random.default_rng(0).lognormal(4, 0.6, (1500, 2)).astype(np.float32)
    assert (fit_anchors(sizes, 1, np.random.default_rng(0))[0] == sizes[shape_iou(sizes, sizes).mean(1).argmax()]).all()


@pytest.mark.parametrize("seed", range(3))
def test_planted_sizes_are_found_in_pixels(tmp_path, seed):
    planted = np.array([[20, 20], [40, 160], [300, 90]])
    sizes = planted.repeat(50, 0) * np.random.default_rng(0).lognormal(0, 0.05, (150, 2))
    result = anchors(dataset(tmp_path, sizes), 3, seed=seed, plot=None)
    found = json.loads(json.dumps(result.to_json()))
    assert set(found) == {"anchors", "mean_iou"}
    assert np.allclose(found["anchors"], planted, rtol=0.05)
    wanted = mean(max(slow_iou(size, anchor) for anchor in found["anchors"]) for size in sizes)
    assert found["mean_iou"] == pytest.approx(wanted, abs=1e-4)
    assert result == anchors(dataset(tmp_path, sizes), 3, seed=seed, plot=None)


def test_fewer_distinct_sizes_than_k(tmp_path):
    result = anchors(dataset(tmp_path, [[30, 40], [10, 20], [30, 40], [99, 99]], difficult=[3]), 5, seed=0, plot=None)
    assert result.to_json() == {"anchors": [[10, 20], [30, 40]], "mean_iou": 1}
    assert "fewer anchors than the 5" in result.text()


def test_sampling_a_large_set_loses_no_rare_size():
    sizes = np.vstack([np.full((20 * MOST_FITTED, 2), 10.0), [[50, 60]]])
    assert fit_anchors(sizes, 5, np.random.default_rng(0)).tolist() == [[10, 10], [50, 60]]


def test_the_plot_and_what_is_refused(tmp_path):
    data, plot = dataset(tmp_path / "data", [[30, 40], [10, 20], [80, 30]]), tmp_path / "anchors.png"
    anchors(data, 2, seed=0, plot=plot)
    with Image.open(plot) as picture:
        assert np.ptp(np.array(picture.convert("L"))) == 255
    for k, path, message in [
        (2, plot, "overwritten"),
        (2, tmp_path / "a.txt", "picture format"),
        (2, data.root / "a.png", "your data"),
        (2, plot / "a.png", "cannot be written"),
        (0, None, "-k must be"),
    ]:
        with pytest.raises(Tag2BoxError, match=message):
            anchors(data, k, seed=0, plot=path)
    with pytest.raises(Tag2BoxError, match="no boxes"):
        anchors(dataset(tmp_path, np.empty((0, 2))), 2, seed=0, plot=None)


def test_anchors_need_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, tag2box.anchoring; assert 'torch' not in sys.modules"], check=True
    )
