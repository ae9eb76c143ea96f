"""Boxes follow what they enclose, in pixels and in features."""

import numpy as np
import pytest
import torch
from PIL import Image

from tag2box.boxes import LabelledBoxes
from tag2box.grid import augment

CANVAS, SOURCE = (96, 64), (60, 80)
LABELS = LabelledBoxes.from_rows([[6 / 60, 16 / 80, 27 / 60, 56 / 80, 2, 0.5]])


def paste_marked(kind, placement, rng):
    """Where the labelled rectangle's content shows on the canvas."""
    source = np.zeros((*SOURCE[::-1], 3), np.uint8)
    source[16:56, 6:27] = 255
    canvas = torch.zeros(*CANVAS[::-1], 3, dtype=torch.uint8 if kind == "pixels" else torch.float32)
    if kind == "pixels":
        augment.paste_pixels(canvas, Image.fromarray(source).resize(placement.size), placement, rng)
    else:
        augment.paste_features(canvas, torch.from_numpy(source).float(), placement)
    return canvas[..., 1].numpy() > 110


@pytest.mark.parametrize(("kind", "unit"), [("pixels", 1), ("features", 14)])
@pytest.mark.parametrize("mosaic", [False, True])
def test_boxes_follow_their_content(kind, unit, mosaic):
    rng, met = np.random.default_rng(0), set()
    for _ in range(40):
        for tile in augment.tiles(CANVAS, mosaic, rng):
            placement = augment.place(SOURCE, tile, (0.5, 2.5), rng)
            assert np.all(np.r_[tile[:2], placement.target[2:]] <= np.r_[placement.target[:2], tile[2:]])
            assert abs(placement.size[0] - placement.size[1] * SOURCE[0] / SOURCE[1]) < 1
            rows, (y, x) = augment.move_labels(LABELS, placement, unit), paste_marked(kind, placement, rng).nonzero()
            if not len(rows):
                assert not len(x) or min(np.ptp(x), np.ptp(y)) <= 2
            elif not len(x):
                assert (rows[0, 2:4] - rows[0, :2]).min() / unit <= 2
            else:
                assert np.allclose(rows[0, :4] / unit, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.1)
                assert rows[0, 4] == 2
                met.add((placement.flip, placement.crop == (0, 0, *placement.size)))
    assert len(met) == 4  # flipped or not, cropped or not


def test_a_mosaic_covers_the_canvas_once():
    for seed in range(10):
        cover = np.zeros(CANVAS[::-1], int)
        for left, top, right, bottom in augment.tiles(CANVAS, True, np.random.default_rng(seed)):
            cover[top:bottom, left:right] += 1
        assert (cover == 1).all()


@pytest.mark.parametrize(("cut", "weights"), [(0, [0.5]), (16, [0.5]), (22, [0]), (30, [])])
def test_a_box_that_is_mostly_cropped_away_is_not_taught(cut, weights):
    placement = augment.Placement(False, SOURCE, (cut, 0, 60, 80), (0, 0, 60 - cut, 80))
    assert augment.move_labels(LABELS, placement, 1)[:, 5].tolist() == weights


def test_an_image_without_boxes_stays_so():
    placement = augment.Placement(True, SOURCE, (0, 0, *SOURCE), (0, 0, *SOURCE))
    assert augment.move_labels(LabelledBoxes.from_rows([]), placement, 1).shape == (0, 6)
