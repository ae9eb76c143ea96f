import numpy as np
import pytest

from tag2box.proposals.masks import Masks
from tag2box.weak import choosing

GRID = (10, 20)
LEFT, RIGHT, BOTH, PART = (0, 2, 4, 6), (14, 3, 18, 7), (0, 2, 18, 7), (15, 4, 17, 6)


def filled(box):
    cells = np.zeros(GRID, np.float32)
    cells[box[1] : box[3], box[0] : box[2]] = 1
    return cells


def rectangles(*boxes):
    cover = np.array([255 * filled(box).ravel() for box in boxes], np.uint8)
    return Masks(np.array(boxes, np.float32) / np.float32(GRID[::-1] * 2), cover)


@pytest.mark.parametrize("worth", [choosing.FROM_POINTS, choosing.FROM_REGIONS])
def test_two_objects_are_preferred_to_their_union_and_to_a_part(worth):
    masks = rectangles(BOTH, PART, RIGHT, LEFT)
    boxes, weights = choosing.choose_masks(filled(LEFT) + 0.9 * filled(RIGHT), masks, worth)
    np.testing.assert_allclose(boxes * (GRID[::-1] * 2), [LEFT, RIGHT], atol=1e-5)
    assert weights[0] == 1 > weights[1] > 0.8


def test_the_halo_is_taken_off_inside_the_image_only():
    boxes = choosing.without_halo(rectangles(LEFT), GRID).boxes
    np.testing.assert_allclose(boxes * (GRID[::-1] * 2), [[0, 2.25, 3.75, 5.75]], atol=1e-5)
