"""The one image loader. It needs only NumPy and Pillow."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tag2box.data.walk import walk
from tag2box.errors import Tag2BoxError

Size = tuple[int, int]  # width, height
ImageLike = str | Path | Image.Image | np.ndarray

MAX_PIXELS = 300_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".ppm", ".pgm"),
)
# Pillow knows more formats, and hands some of them (EPS) to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "JPEG2000", "PPM", "AVIF")
LAST_BYTES = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\x00;"}
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limit would refuse a phone's 200-megapixel photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(Tag2BoxError):
    """A file that cannot be decoded. Commands over many images skip and list it."""

    def __init__(self, source: object, cause: str = "") -> None:
        super().__init__(f"{source} cannot be read: {cause}. Replace or remove it." if cause else source)
        self.cause = cause  # pickle restores it, after rebuilding the error from its message


@dataclass(frozen=True)
class Header:
    """What a file says of itself before its pixels are decoded."""

    size: Size  # upright
    orientation: int  # EXIF's, from 1 to 8
    xmp: bytes
    ends_properly: bool  # False for a truncated file, and for a sound one with something appended


def load_image(source: ImageLike, resize: Callable[[Size], Size] | None = None) -> tuple[Image.Image, Size]:
    """Return the upright RGB image as a viewer shows it, and its original upright size.

    `resize` maps that original size to the size wanted, so that a large photo is reduced while it is decoded.
    """
    if isinstance(source, np.ndarray | Image.Image):
        with _refusing("The image"):
            image = Image.fromarray(source) if isinstance(source, np.ndarray) else source
            return _render(image.copy(), _turn_needed(image), resize)
    with _opened(source) as image:
        return _render(image, _turn_needed(image), resize)


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        size, orientation = turned(image.size, _turn_needed(image)), _orientation(image)
        ending = LAST_BYTES.get(image.format or "", b"")
        if ending and (file := getattr(image, "fp", None)):
            file.seek(-len(ending), os.SEEK_END)
            return Header(size, orientation, _xmp(image), file.read() == ending)
        return Header(size, orientation, _xmp(image), True)


def capture_time(path: Path) -> datetime | None:
    """When the photo was taken, by the camera's clock. None if the file does not say, or cannot be read."""
    with suppress(UnreadableImage), _opened(path) as image:
        exif = Image.Image.getexif(image)
        details = exif.get_ifd(ExifTags.IFD.Exif)
        tags = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime)
        for tag in tags:
            with suppress(ValueError):
                return datetime.strptime(str(details.get(tag) or exif.get(tag))[:19], "%Y:%m:%d %H:%M:%S")
    return None


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(folder: Path) -> list[Path]:
    """Every image below `folder`, in name order, without the clutter that operating systems leave."""
    return [folder / name for name in walk(folder) if is_image_name(name)]


def turned(size: Size, orientation: int) -> Size:
    """The size on the other side of an EXIF orientation: upright from stored, or stored from upright."""
    return (size[1], size[0]) if orientation >= 5 else size


@contextmanager
def _refusing(source: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise UnreadableImage(source, "it is not an image in a known format") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(source, f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Tag2BoxError, MemoryError:
        raise
    except Exception as error:  # Decoders report damage with many types of exception.
        raise UnreadableImage(source, getattr(error, "strerror", None) or str(error) or "it is damaged") from error


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    with _refusing(path), open(path, "rb") as file:  # noqa: PTH123
        is_container = file.read(8)[4:] == b"ftyp"
        with Image.open(file, formats=_formats(with_heif=is_container)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


@cache
def _formats(with_heif: bool) -> tuple[str, ...]:
    Image.init()
    if with_heif:
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in (*FORMATS, "HEIF") if name in Image.OPEN)


def _orientation(image: Image.Image) -> int:
    # The base method, because PNG's own decodes the whole image in search of EXIF.
    with suppress(SyntaxError, ValueError, OSError, struct.error):  # A viewer shows a photo with damaged EXIF.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if orientation in TO_UPRIGHT:
            return int(orientation)
    return 1


def _turn_needed(image: Image.Image) -> int:
    """Pillow turns a TIFF upright by itself."""
    return 1 if image.format == "TIFF" else _orientation(image)


def _xmp(image: Image.Image) -> bytes:
    packet = image.info.get("xmp")
    return packet if isinstance(packet, bytes) else b""


def _render(image: Image.Image, orientation: int, resize: Callable[[Size], Size] | None) -> tuple[Image.Image, Size]:
    original = turned(image.size, orientation)
    wanted = turned(resize(original), orientation) if resize else image.size
    draft = image.draft(None, wanted) if wanted != image.size else None
    image.load()
    image = _as_rgb(image)
    if draft or image.size != wanted:
        image = image.resize(wanted, Image.Resampling.BICUBIC, box=draft[1] if draft else None, reducing_gap=3.0)
    if orientation != 1:
        image = image.transpose(TO_UPRIGHT[orientation])
    # A plain image without metadata, so that nothing turns it a second time.
    image = image if type(image) is Image.Image else image.copy()
    image.info = {}
    return image, original


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, dtype=np.float32)
        white = 65535 if image.mode.startswith("I;16") else next((n for n in (1, 255) if pixels.max() <= n), 65535)
        image = Image.fromarray((np.nan_to_num(pixels) * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # A viewer passes over a damaged profile too.
            profile = io.BytesIO(image.info["icc_profile"])
            image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
