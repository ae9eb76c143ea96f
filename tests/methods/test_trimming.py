import numpy as np
import pytest

from tag2box.proposals.masks import Masks
from tag2box.proposals.trimming import coarse_colours, trimmed_boxes

GRID, CELL = (12, 16), 16
FRAME = np.array(GRID[::-1] * 2)


def trim(cells, pixels):
    """A region's box in `cells`, trimmed to the picture, in pixels."""
    cover = np.zeros(GRID, np.uint8)
    cover[cells[1] : cells[3], cells[0] : cells[2]] = 255
    region = Masks(np.float32([cells] / FRAME), cover.reshape(1, -1), np.ones(1))
    return trimmed_boxes(region, coarse_colours(pixels, GRID))[0] * FRAME * CELL


def meadow():
    return np.full((GRID[0] * CELL, GRID[1] * CELL, 3), (40, 136, 56), np.uint8)


def test_a_box_loses_the_surroundings_and_gains_nothing_outside_its_region():
    pixels = meadow()
    pixels[56:104, 88:152] = pixels[170:190, 230:250] = 232
    assert trim([4, 2, 11, 8], pixels) == pytest.approx([88, 56, 152, 104], abs=4)


@pytest.mark.parametrize("cells", [[4, 2, 11, 8], [0, 0, 16, 12]], ids=["camouflaged", "whole image"])
def test_a_box_stays_where_colour_tells_nothing(cells):
    assert trim(cells, meadow()) == pytest.approx(np.multiply(cells, CELL))
