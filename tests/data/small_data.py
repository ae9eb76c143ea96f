"""Small data sets for the readers' tests."""

import json
import zlib

import numpy as np
import pytest
from PIL import Image

from tag2box.data.read import read_dataset
from tag2box.data.summary import listing
from tag2box.errors import Tag2BoxError


def photo(path, size=(100, 50), **options):
    """An image whose pixels depend on its folder and name, so that no two are the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path, **options)
    return path


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def make(root, *photos, files=None):
    for name in photos:
        photo(root / name)
    for name, content in (files or {}).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def tags(data, **options):
    return {item["image"]: item["tags"] for item in listing(read_dataset(data, **options))}


def boxes(data, **options):
    items = listing(read_dataset(data, **options))
    return {item["image"]: [(box["label"], *box["box"]) for box in item["boxes"]] for item in items}


def refusal(data, **options):
    with pytest.raises(Tag2BoxError) as caught:
        read_dataset(data, **options)
    return str(caught.value)


def voc(*objects, size=(100, 50)):
    """Each object is a name, four VOC coordinates and any further XML."""
    body = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *more in objects
    )
    head = f"<filename>wrong.jpg</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{body}</annotation>"


def coco(images, names=("cat", "dog")):
    """`images` maps a file name to its objects, each a class and x, y, width, height."""
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(images)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [
            {"image_id": n, "category_id": names.index(name) + 1, "bbox": box}
            for n, objects in enumerate(images.values())
            for name, *box in objects
        ],
    }
