"""The image files that go with written labels.

They are copies, never links: some trainers re-save a JPEG in place, which through a link would change the original.
"""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PIL import Image

from tag2box.data.images import load_image, read_header
from tag2box.data.samples import Sample
from tag2box.outputs import contained, distinct

PORTABLE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
LOSSY_FORMATS = {"JPEG", "MPO", "HEIF", "AVIF", "WEBP"}


@dataclass(frozen=True)
class Picture:
    """How one sample's image is written."""

    sample: Sample
    name: PurePosixPath
    verbatim: bool  # every tool shows this file as we do. Otherwise it is saved again, upright and in 8-bit RGB

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.verbatim:
            shutil.copyfile(self.sample.path, path)
        else:
            load_image(self.sample.path)[0].save(path, quality=95, subsampling=0)


def plan_picture(sample: Sample) -> Picture:
    """Raises `UnreadableImage` for a file that cannot be decoded to its end."""
    load_image(sample.path, lambda _: (1, 1))
    name = contained(sample.name)
    upright = read_header(sample.path).orientation == 1
    with Image.open(sample.path) as image:
        plain = image.mode in ("RGB", "L") and not image.has_transparency_data
        verbatim = upright and plain and image.format == PORTABLE_FORMATS.get(name.suffix.lower())
        if name.suffix.lower() not in PORTABLE_FORMATS:
            name = name.with_suffix(".jpg" if image.format in LOSSY_FORMATS else ".png")
    return Picture(sample, name, verbatim)


def file_names(pictures: Sequence[Picture], flat: bool) -> list[PurePosixPath]:
    """Distinct names. In one flat folder, an image keeps its own name unless another has the same stem."""
    names = [picture.name for picture in pictures]
    if flat:
        stems = Counter(name.stem.casefold() for name in names)
        names = [PurePosixPath("__".join(n.parts) if stems[n.stem.casefold()] > 1 else n.name) for n in names]
    return distinct(names, by_stem=flat)
