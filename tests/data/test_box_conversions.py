"""Seeded property tests: a painted rectangle is where the box that was read says it is."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from small_data import coco, make, oriented, voc

from tag2box.data.assemble import to_upright
from tag2box.data.images import load_image
from tag2box.data.read import read_dataset
from tag2box.data.records import around_rotated


def painted(seed):
    random = np.random.default_rng(seed)
    width, height = (int(side) for side in random.choice(np.arange(8, 90), 2, replace=False))
    (x1, x2), (y1, y2) = (sorted(random.choice(side + 1, 2, replace=False).tolist()) for side in (width, height))
    image = Image.new("L", (width, height))
    image.paste(255, (x1, y1, x2, y2))
    return image, (x1, y1, x2, y2)


def files_for(form, size, box):
    (width, height), (x1, y1, x2, y2) = size, box
    x, y, w, h = x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height
    content = coco({"a.png": [("cat", x1, y1, x2 - x1, y2 - y1)]})
    content["images"][0].update(width=width, height=height)
    value = {"x": 100 * x, "y": 100 * y, "width": 100 * w, "height": 100 * h, "rectanglelabels": ["cat"]}
    result = {"original_width": width, "original_height": height, "value": value}
    shape = f'<box label="cat" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
    return {
        "voc": {"a.xml": voc(("cat", x1 + 1, y1 + 1, x2, y2), size=size)},
        "coco": {"x.json": content},
        "yolo": {"classes.txt": "cat", "a.txt": f"0 {x + w / 2} {y + h / 2} {w} {h}"},
        "csv": {"x.csv": f"image,width,height,class,xmin,xmax,ymin,ymax\na,{width},{height},cat,{x1},{x2},{y1},{y2}"},
        "cvat": {
            "x.xml": f'<annotations><image name="a" width="{width}" height="{height}">{shape}</image></annotations>'
        },
        "label studio": {"x.json": [{"data": {"image": "a.png"}, "annotations": [{"result": [result]}]}]},
    }[form]


@pytest.mark.parametrize("form", ["voc", "coco", "yolo", "csv", "cvat", "label studio"])
def test_boxes_land_on_the_painted_pixels(tmp_path, form):
    for seed in range(40):
        image, box = painted(seed)
        # Only a stated size can show that boxes are in the stored frame, and only for a quarter turn.
        image.save(tmp_path / "a.png", exif=oriented(1 if form == "yolo" else (1, 5, 6, 7, 8)[seed % 5]))
        (sample,) = read_dataset(make(tmp_path, files=files_for(form, image.size, box))).samples
        assert sample.objects.xyxy[0].tolist() == pytest.approx(load_image(sample.path)[0].getbbox(), abs=1e-3), seed


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_turn_as_pillow_turns_pixels(orientation):
    for seed in range(50):
        image, box = painted(seed)
        image.getexif()[0x0112] = orientation
        upright = ImageOps.exif_transpose(image)
        assert to_upright(box, orientation, upright.size) == upright.getbbox()


def test_rotated_boxes_enclose_rotated_pixels():
    for seed in range(30):
        degrees = np.random.default_rng(seed).uniform(0, 360)
        image = Image.new("L", (300, 300))
        image.paste(255, (150, 150, 230, 190))
        turned = image.rotate(-degrees, center=(150, 150))
        assert around_rotated((150, 150, 230, 190), degrees, (150, 150)) == pytest.approx(turned.getbbox(), abs=1.5)
