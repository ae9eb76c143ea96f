"""The one image loader."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tag2box.errors import Tag2BoxError

Size = tuple[int, int]  # width, height
ImageLike = str | Path | Image.Image | np.ndarray


class UnreadableImage(Tag2BoxError):
    """A file that cannot be decoded. Commands over many images skip and list it."""


def load_image(source: ImageLike, resize: Callable[[Size], Size] | None = None) -> tuple[Image.Image, Size]:
    """Return the upright RGB image as a viewer shows it, and its original upright size.

    `resize` maps that original size to the size wanted, so that a large photo is reduced while it is decoded.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source)
    image = ImageOps.exif_transpose(source if isinstance(source, Image.Image) else Image.open(source)).convert("RGB")
    return (image.resize(resize(image.size), Image.Resampling.BICUBIC) if resize else image), image.size
