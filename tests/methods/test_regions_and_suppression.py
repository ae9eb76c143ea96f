import numpy as np
import pytest
from by_hand import overlap
from scipy import ndimage

from tag2box.proposals.regions import MOST_REGIONS, merge_regions
from tag2box.suppression import MOST_DETECTIONS, suppress


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 1), (2, 2), (7, 9), (24, 32)])
@pytest.mark.parametrize("spread", [0, 1])
def test_each_region_is_a_connected_run_that_fills_its_box(shape, spread):
    regions = merge_regions(spread * np.random.default_rng(0).normal(size=(*shape, 8)).astype(np.float32))
    assert (np.sort(regions.ranks) == np.arange(np.prod(shape))).all()
    assert len(np.unique(regions.boxes, axis=0)) == len(regions.boxes) <= MOST_REGIONS
    assert regions.boxes[0].tolist() == [0, 0, 1, 1]
    for box, (linkage, first, stop) in zip(regions.boxes, regions.runs, strict=True):
        mask = np.isin(regions.ranks[linkage], range(first, stop)).reshape(shape)
        y, x = mask.nonzero()
        assert np.allclose(box * (shape[::-1] * 2), [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1e-4)
        assert ndimage.label(mask)[1] == 1


def test_planted_objects_become_regions_and_the_features_are_left_alone():
    features = 0.05 * np.random.default_rng(0).normal(size=(10, 12, 8)).astype(np.float32) + np.eye(8, dtype="f")[0]
    features[1:4, 2:6, 1] += 3
    features[5:9, 7:11, 1] += 3
    before = features.copy()
    boxes = (merge_regions(features).boxes * [12, 10, 12, 10]).round().tolist()
    assert [2, 1, 6, 4] in boxes and [7, 5, 11, 9] in boxes
    assert (features == before).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("limit", [0.3, 0.7])
def test_suppression_equals_a_greedy_loop(seed, limit):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (60, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (60, 2))]).astype(np.float32)
    scores, floors = rng.random((60, 3), np.float32), np.array([0.01, 0.5, 0.9], np.float32)
    kept = []
    for score, index, c in sorted(((scores[at], *at) for at in np.ndindex(scores.shape)), reverse=True):
        if score >= floors[c] and all(overlap(boxes[index], box) <= limit for box, _, other in kept if other == c):
            kept.append((boxes[index].tolist(), score, c))
    found = suppress(boxes, scores, floors, limit, vote=False)
    assert list(zip(*(part.tolist() for part in found), strict=True)) == kept


def test_voting_averages_close_boxes_by_score_and_leaves_its_input_alone():
    boxes = np.array([[0, 0, 100, 100], [8, 0, 108, 100], [35, 0, 135, 100]], np.float32)
    found, scores, _ = suppress(boxes, np.array([[0.6], [0.2], [0.55]], np.float32), np.array([0.5]), 0.4, vote=True)
    assert np.allclose(found, [[2, 0, 102, 100]]) and np.allclose(scores, [0.6])
    assert boxes[0, 0] == 0


def test_suppression_drops_flat_boxes_and_caps_the_rest():
    flat = suppress(np.array([[5, 5, 5, 9]], np.float32), np.ones((1, 2), np.float32), np.zeros(2), 0.5, True)
    assert [part.shape for part in flat] == [(0, 4), (0,), (0,)]
    apart, scores = np.arange(400.0)[:, None] * 2 + [0, 0, 1, 1], np.linspace(1, 0.5, 400)[:, None]
    assert (suppress(apart, scores, np.zeros(1), 0.5, True)[0] == apart[:MOST_DETECTIONS]).all()
