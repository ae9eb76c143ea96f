"""Drawing boxes on a picture, with Pillow alone."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

GOLDEN_RATIO = 0.618034
LONGEST_CAPTION = 48
NOT_A_CHARACTER = "\uffff"
# Pillow's own font has little beyond ASCII. It looks for these in the font folders of Linux, macOS and Windows.
WIDER_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf"),
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
)


def class_colour(class_id: int) -> Colour:
    """A colour light enough for black text. Each class is far in hue from those just before it."""
    hue = (0.13 + class_id * GOLDEN_RATIO) % 1
    red, green, blue = colorsys.hls_to_rgb(hue, (0.68, 0.8)[class_id // 8 % 2], 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: Image.Image, xyxy: np.ndarray, captions: Sequence[str], colours: Sequence[Colour]) -> Image.Image:
    """An RGB copy of `image` with the boxes on it, the first on top. Lines and letters grow with the picture."""
    canvas = image.convert("RGB")
    pen = ImageDraw.Draw(canvas)
    font_size = max(11, round(sum(canvas.size) / 64))
    boxes = np.rint(xyxy).astype(int).tolist()
    items = list(zip(boxes, captions, colours, strict=True))[::-1]
    for (x1, y1, x2, y2), _, colour in items:
        pen.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=colour, width=round(font_size / 6))
    for (x1, y1, _, _), caption, colour in items:
        if caption:
            _draw_caption(pen, canvas.size, (x1, y1), caption, colour, font_size)
    return canvas


def _draw_caption(
    pen: ImageDraw.ImageDraw, frame: tuple[int, int], corner: tuple[int, int], caption: str, colour: Colour, size: int
) -> None:
    """Put the caption on a plate above the box's corner, moved as needed to stay inside the frame."""
    caption = " ".join(caption.split())
    if len(caption) > LONGEST_CAPTION:
        caption = f"{caption[: LONGEST_CAPTION - 12]}...{caption[-9:]}"
    text, font = _legible(caption, size)
    margin = size // 4
    width, height = round(font.getlength(text)) + 2 * margin, round(1.35 * size)
    left, top = max(0, min(corner[0], frame[0] - width)), max(0, corner[1] - height)
    pen.rectangle((left, top, left + width - 1, top + height - 1), fill=colour)
    pen.text((left + margin, top + height / 2), text, fill="black", font=font, anchor="lm")


def _legible(text: str, size: int) -> tuple[str, Font]:
    """The text and a font that has all of its letters. Letters that no installed font has are spelled as escapes."""
    if not text.isascii():
        for name in WIDER_FONTS:
            if (font := _font(name, size)) and all(_has_glyph(font, letter) for letter in text):
                return text, font
    return text.encode("ascii", "backslashreplace").decode(), _built_in_font(size)


@lru_cache(maxsize=32)
def _built_in_font(size: int) -> Font:
    return ImageFont.load_default(size)


@lru_cache(maxsize=64)
def _font(name: str, size: int) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, size)
    return None


@lru_cache(maxsize=4096)
def _has_glyph(font: Font, letter: str) -> bool:
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask(NOT_A_CHARACTER))
