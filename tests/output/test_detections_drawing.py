import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tag2box.detections import Detections
from tag2box.errors import Tag2BoxError
from tag2box.report.draw import class_colour, draw_boxes

FOUND = Detections(
    np.array([[40, 40, 120, 90], [10.123, 5, 30, 25], [150, 60, 190, 80]], np.float32),
    np.array([0.9, 0.6, 0.3], np.float32),
    np.array([1, 0, 1]),
    ("cat", "dog"),
    200,
    100,
)


def test_filtering_iteration_and_text():
    assert [label for label, _, _ in FOUND[FOUND.confidence > 0.5]] == ["dog", "cat"]
    assert next(iter(FOUND[-1])).box == (150, 60, 190, 80)
    assert repr(FOUND) == "<Detections in 200x100: 2 dog, 1 cat>"
    assert repr(FOUND[:0]) == "<Detections in 200x100: nothing>"


def test_json():
    assert json.loads(json.dumps(FOUND[1].to_json())) == {
        "width": 200,
        "height": 100,
        "detections": [{"label": "cat", "score": 0.6, "box": [10.12, 5, 30, 25]}],
    }


@pytest.mark.parametrize("scale", [1, 10])
def test_boxes_land_on_a_copy_of_any_size_and_leave_it_alone(scale):
    image = Image.new("RGB", (200 * scale, 100 * scale))
    drawn = FOUND[0].draw(image)
    x, y = 120 * scale, 90 * scale
    assert drawn.getpixel((x - 1, y - 1)) == class_colour(1)
    assert drawn.getpixel((x, y)) == drawn.getpixel((80 * scale, 70 * scale)) == (0, 0, 0)
    assert image.getbbox() is None


def test_a_notebook_shows_the_reduced_source_if_there_is_one():
    shown = replace(FOUND, source=np.zeros((1000, 2000, 3), np.uint8))._repr_jpeg_()
    assert Image.open(io.BytesIO(shown)).size == (1024, 512)
    assert FOUND._repr_jpeg_() is None
    with pytest.raises(Tag2BoxError, match="Pass it in"):
        FOUND.draw()


def test_names_in_any_script_can_be_told_apart():
    names = ["猫", "犬", "кошка", "мышка", "قطة", "é", "ü", "🐈", "\udcff", "a\nb\0", "<b>", "x" * 9999]
    box = np.array([[0, 0, 0, 0]])
    pictures = {draw_boxes(Image.new("RGB", (200, 40)), box, [name], [(255, 255, 0)]).tobytes() for name in names}
    assert len(pictures) == len(names)


def test_tiny_pictures_and_no_boxes():
    assert FOUND.draw(Image.new("L", (1, 1))).size == (1, 1)
    assert FOUND[:0].draw(Image.new("RGB", (20, 10))).getbbox() is None


def test_classes_have_distinct_colours():
    assert len({class_colour(index) for index in range(100)}) == 100


def test_drawing_and_scoring_do_not_import_torch():
    code = "import sys, tag2box.evaluation.scores; assert not {'torch', 'matplotlib', 'pycocotools'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
