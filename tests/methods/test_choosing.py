import numpy as np
import pytest

from tag2box.proposals.masks import Masks
from tag2box.proposals.regions import merge_regions
from tag2box.weak import choosing

GRID = (10, 20)
LEFT, RIGHT, BOTH, PART = (0, 2, 4, 6), (14, 3, 18, 7), (0, 2, 18, 7), (15, 4, 17, 6)


def filled(box):
    cells = np.zeros(GRID, np.float32)
    cells[box[1] : box[3], box[0] : box[2]] = 1
    return cells


def rectangles(*boxes, firmness=0.8):
    cover = np.array([255 * filled(box).ravel() for box in boxes], np.uint8)
    return Masks(np.array(boxes, np.float32) / np.float32(GRID[::-1] * 2), cover, np.full(len(boxes), firmness))


@pytest.mark.parametrize("worth", [choosing.FROM_POINTS, choosing.FROM_REGIONS])
def test_two_objects_are_preferred_to_their_union_and_to_a_part(worth):
    masks = rectangles(BOTH, PART, RIGHT, LEFT)
    chosen = choosing.choose_masks(filled(LEFT) + 0.9 * filled(RIGHT), masks, worth)
    assert list(chosen) == [3, 2]
    assert chosen[3] == 1 > chosen[2] > 0.8


def test_a_small_object_is_preferred_to_the_sky_that_its_map_spills_into():
    plane, whole = (9, 4, 12, 6), (0, 0, 20, 10)
    masks = rectangles(whole, plane)
    masks.cover[0] -= masks.cover[1]
    class_map = np.maximum(filled(plane), 0.35)
    assert next(iter(choosing.choose_masks(class_map, masks, choosing.FROM_POINTS))) == 0
    boxes = choosing.choose_objects(class_map, masks, rectangles(whole)).masks.boxes
    np.testing.assert_allclose(boxes * (GRID[::-1] * 2), [plane], atol=1e-5)


@pytest.mark.parametrize(("firmness", "joined"), [(0.8, True), (0.4, False)])
def test_a_whole_replaces_its_parts_only_if_its_outline_is_as_firm(firmness, joined):
    parts, whole = [(2, 2, 7, 7), (7, 2, 11, 7)], (2, 2, 11, 7)
    choice = choosing.choose_objects(filled(whole), rectangles(*parts), rectangles(whole, whole, firmness=firmness))
    np.testing.assert_allclose(choice.masks.boxes * (GRID[::-1] * 2), [whole] if joined else parts, atol=1e-5)


def test_no_masks_give_no_boxes():
    none = rectangles(LEFT)[np.array([False])]
    choice = choosing.choose_objects(filled(LEFT), none, none)
    assert len(choice.masks.boxes) == len(choice.weights) == 0
    assert choosing.is_muddled(filled(LEFT), choice)


@pytest.mark.parametrize(("small", "count"), [(False, 1), (True, 4)])
def test_among_small_objects_the_members_of_a_crowd_beat_its_vaguer_mask(small, count):
    members, crowd = [(x, 2, x + 2, 4) for x in (2, 4, 6, 8)], (2, 2, 10, 4)
    masks = rectangles(*members, firmness=0.9) + rectangles(crowd, firmness=0.55)
    choice = choosing.choose_objects(filled(crowd), masks, rectangles(crowd, firmness=0.55), small)
    assert len(choice.weights) == count


@pytest.mark.parametrize(("box", "firmness", "muddled"), [(LEFT, 0.8, False), (LEFT, 0.3, True), (BOTH, 0.8, True)])
def test_masks_are_muddled_if_they_are_vague_or_stray_from_the_map(box, firmness, muddled):
    choice = choosing.Choice(rectangles(box, firmness=firmness), np.ones(1))
    assert choosing.is_muddled(filled(LEFT), choice) == muddled


@pytest.mark.parametrize(
    ("box", "angle", "stands_out"), [((4, 2, 16, 8), 90, True), ((4, 2, 16, 8), 30, False), (RIGHT, 90, False)]
)
def test_a_region_stands_out_if_it_is_large_and_unlike_its_surroundings(box, angle, stands_out):
    turned = np.radians(angle) * filled(box)
    features = np.stack([np.cos(turned), np.sin(turned)], 2).astype(np.float32)
    choice = choosing.choose_regions(filled(box), merge_regions(features).masks(features))
    np.testing.assert_allclose(choice.masks.boxes * (GRID[::-1] * 2), [box], atol=1e-5)
    assert choosing.stands_out(choice) == stands_out


def test_the_halo_is_taken_off_inside_the_image_only():
    boxes = choosing.without_halo(rectangles(LEFT), GRID).boxes
    np.testing.assert_allclose(boxes * (GRID[::-1] * 2), [[0, 2.25, 3.75, 5.75]], atol=1e-5)
