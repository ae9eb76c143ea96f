import numpy as np

from tag2box.proposals.selective_search import thinned


def test_thinning_spreads_over_the_larger_boxes():
    sides = np.random.default_rng(0).permutation(100) + 1
    boxes = np.column_stack([0 * sides, 0 * sides, sides, 2 * sides])
    assert thinned(boxes, 3)[:, 2].tolist() == [100, 96, 92]
    assert len(np.unique(thinned(boxes, 60), axis=0)) == 60
    assert thinned(boxes, None) is thinned(boxes, 100) is boxes
