"""Selective Search (Uijlings et al., 2013), by OpenCV, in its fast mode."""

import math
from types import ModuleType

import numpy as np

from tag2box.data.images import ImageLike, Size, load_image
from tag2box.errors import Tag2BoxError

LONGEST_SIDE = 500  # that of VOC's images, for which the method's parameters were set
LEAST_SIDE = 20


def require_opencv() -> ModuleType:
    try:
        import cv2

        cv2.ximgproc.segmentation  # noqa: B018
    except (ImportError, AttributeError) as error:
        raise Tag2BoxError("Selective Search needs opencv-contrib. Install tag2box with the extra [paper].") from error
    return cv2


def _reduced(size: Size) -> Size:
    scale = min(1, LONGEST_SIDE / max(size))
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def selective_search(source: ImageLike) -> np.ndarray:
    """(P, 4) float32 as fractions of the image, which is itself always among them."""
    image, _ = load_image(source, _reduced)
    rectangles = np.array([[0, 0, *image.size]])
    if min(image.size) > LEAST_SIDE:
        search = require_opencv().ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(np.ascontiguousarray(np.array(image)[..., ::-1]))
        search.switchToSelectiveSearchFast()
        found = search.process()
        rectangles = np.concatenate([rectangles, found[found[:, 2:].min(1) >= LEAST_SIDE]])
    # OpenCV ranks them with the process's own random numbers, so they are sorted to make a run repeatable.
    x, y, width, height = np.unique(rectangles, axis=0).T
    return (np.column_stack([x, y, x + width, y + height]) / (image.size * 2)).astype(np.float32)


def thinned(boxes: np.ndarray, most: int | None) -> np.ndarray:
    """At most `most` boxes: every third from the largest down, or more closely if there are too few for that.

    Small boxes go first. In a small view they cover a cell or two, whose repeated features outscore any object.
    """
    if most is None or len(boxes) <= most:
        return boxes
    largest = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).min(1), kind="stable")[: 3 * most]
    return boxes[largest[np.linspace(0, len(largest) - 1, most).astype(int)]]
