"""Generated scenes for the demo: apples, fish and gifts among pebbles, on varied backgrounds."""

import colorsys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from tag2box.boxes import intersection
from tag2box.data.samples import Objects, Sample
from tag2box.data.writers.voc import write_annotation
from tag2box.files import replacing, write_bytes

Rng = np.random.Generator
# From coordinates x, y in [-1, 1] to layers, back to front: (H, W) depth, positive inside the part, and its colours.
Layers = list[tuple[np.ndarray, np.ndarray]]
Painter = Callable[[np.ndarray, np.ndarray, Rng], Layers]

LANDSCAPE = (448, 336)
OBJECT_SIDES = (80, 200)
OBJECT_COUNT_ODDS = (0.12, 0.43, 0.3, 0.15)


def write_scenes(folder: Path, *, train: int, test: int, seed: int) -> None:
    """Write `train/`, with a tags.csv and no boxes, and `test/`, with true boxes as VOC XML beside the images."""
    rows = ["image,tags\n"]
    for part, (split, count) in enumerate([("train", train), ("test", test)]):
        for index in range(count):
            image, objects = _scene(np.random.default_rng([seed, part, index]))
            path = folder / split / f"{split}_{index:04}.jpg"
            with replacing(path) as partial:
                image.save(partial, quality=92)
            if split == "train":
                rows.append(f"{path.name},{';'.join(sorted(set(objects.labels)))}\n")
            else:
                sample = Sample(path.name, path, *image.size, frozenset(objects.labels), objects=objects)
                write_annotation(sample, path.with_suffix(".xml"))
    write_bytes(folder / "train" / "tags.csv", "".join(rows).encode())


def _scene(rng: Rng) -> tuple[Image.Image, Objects]:
    image = _background(LANDSCAPE[::-1] if rng.random() < 0.25 else LANDSCAPE, rng)
    for _ in range(rng.integers(2, 6)):
        pebble = _sprite(_pebble, int(rng.integers(24, 80)), rng)
        image.paste(pebble, tuple(rng.integers(-10, np.subtract(image.size, 20)).tolist()), pebble)
    boxes, labels = np.empty((0, 4), np.float32), []
    for label in rng.choice(list(PAINTERS), rng.choice(len(OBJECT_COUNT_ODDS), p=OBJECT_COUNT_ODDS)).tolist():
        sprite = _sprite(PAINTERS[label], int(rng.integers(*OBJECT_SIDES)), rng)
        corners = rng.integers(4, np.subtract(image.size, sprite.size) - 4, (30, 2))
        places = np.hstack([corners, corners + sprite.size])
        free = places[~intersection(places[:, None], boxes + np.array([-10, -10, 10, 10])).any(1)]
        if len(free):
            image.paste(sprite, tuple(free[0, :2].tolist()), sprite)
            boxes = np.vstack([boxes, free[0]], dtype=np.float32)
            labels.append(label)
    plain = np.zeros(len(labels), dtype=bool)
    return image, Objects(boxes, tuple(labels), plain, plain)


def _background(size: tuple[int, int], rng: Rng) -> Image.Image:
    """A mottled sky over rolling ground. Its colours say nothing about the objects."""
    width, height = size[0] // 2, size[1] // 2
    y, x = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    colours = _colour(rng.uniform(0.45, 0.75), rng.uniform(0.1, 0.4), 0.85) + 0.15 * y[..., None]
    hue = rng.uniform(0.05, 0.6)
    for level, brightness in zip(np.sort(rng.uniform(0.1, 0.8, 2)), (0.78, 0.62), strict=True):
        below = y - level - 0.06 * np.sin(rng.uniform(2, 7) * x + rng.uniform(0, 6))
        ground = _colour(hue + rng.uniform(-0.05, 0.05), rng.uniform(0.15, 0.4), brightness)
        colours = colours + (below * height).clip(0, 1)[..., None] * (ground - colours)
    colours = (
        colours * (1 + 0.03 * _noise((height, width), 6, rng) + 0.012 * _noise((height, width), 70, rng))[..., None]
    )
    return _to_image(colours).resize(size, Image.Resampling.BILINEAR)


def _sprite(paint: Painter, side: int, rng: Rng) -> Image.Image:
    """Paint an object, tilted and perhaps mirrored, and crop it to its outline."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2, indexing="ij")
    light = 0.97 - 0.12 * x - 0.18 * y + 0.025 * _noise((side, side), 24, rng)
    tilt, mirror = rng.uniform(-0.3, 0.3), float(rng.choice([-1, 1]))
    cos, sin = float(np.cos(tilt)), float(np.sin(tilt))
    sprite = Image.new("RGBA", (side, side))
    for depth, colours in paint(mirror * (cos * x + sin * y), cos * y - sin * x, rng):
        shade = light * (0.62 + 0.38 * np.sqrt((4 * depth).clip(0, 1)))
        sprite.alpha_composite(_to_image(np.dstack([colours * shade[..., None], depth * side / 2])))
    return sprite.crop(sprite.getbbox())


def _apple(x: np.ndarray, y: np.ndarray, rng: Rng) -> Layers:
    body = _ellipse(x * (1 + 0.14 * y), y - 0.12, 0.84, 0.76) - 0.14 * np.exp(-((x / 0.2) ** 2)) * np.abs(y - 0.15)
    streaks = 0.5 + 0.25 * x + 0.08 * np.sin(22 * x / (1.3 - (y - 0.1) ** 2).clip(min=0.3))
    skin = _blend(_colour(rng.uniform(-0.02, 0.01), 0.92, 0.8), _colour(rng.uniform(0.02, 0.11), 0.85, 0.98), streaks)
    shine = 0.7 * np.exp(-((x + 0.35) ** 2 + (y + 0.2) ** 2 / 2) / 0.02)
    stalk = _rectangle(x + 0.25 * (y + 0.5), y + 0.68, 0.045, 0.2)
    leaf = _ellipse(x - 0.27, y + 0.74 + 0.45 * (x - 0.27), 0.27, 0.11)
    return [(stalk, _colour(0.07, 0.7, 0.5)), (body, _blend(skin, WHITE, shine)), (leaf, _colour(0.3, 0.75, 0.8))]


def _fish(x: np.ndarray, y: np.ndarray, rng: Rng) -> Layers:
    hue, half_height = rng.uniform(0.52, 0.63), rng.uniform(0.42, 0.52)
    fins = _blend(_colour(0.14, 0.85, 1), _colour(0.09, 0.9, 1), 0.5 + 0.5 * np.sin(40 * np.arctan2(y, 0.1 - x)))
    tail = np.minimum(x + 0.92 - 0.15 * np.cos(3.5 * y), -0.3 - x - 1.3 * np.abs(y))
    scales = _blend(
        _colour(hue, 0.9, 0.85), _colour(hue - 0.05, 0.45, 1), 0.4 + y + 0.2 * np.sin(34 * x) * np.sin(34 * y)
    )
    stripes = _blend(scales, _colour(hue + 0.05, 0.9, 0.35), (4 * np.sin(15 * (x + 0.5 * y**2)) - 2) * (x < 0.4))
    return [
        (np.maximum(tail, _ellipse(x + 0.35 * np.abs(y) - 0.2, y + 0.03, 0.42, half_height + 0.2)), fins),
        (_ellipse(x - 0.2, y, 0.74, half_height), stripes),
        (_ellipse(x - 0.62, y + 0.1, 0.11, 0.11), 1.4 * WHITE),
        (_ellipse(x - 0.64, y + 0.1, 0.065, 0.065), 0.05 * WHITE),
    ]


def _gift(x: np.ndarray, y: np.ndarray, rng: Rng) -> Layers:
    dots = 6 * np.sin(15 * x) * np.sin(15 * y) - 4
    paper = _blend(_colour(rng.uniform(0.74, 0.88), 0.7, 0.85), WHITE, dots)
    ribbon = _colour(rng.uniform(0.11, 0.15), rng.uniform(0.3, 0.8), 1.25)
    loops = _ellipse(np.abs(x) - 0.26, y + 0.5 + 0.5 * np.abs(x), 0.27, 0.16)
    return [
        (np.minimum(loops, 0.125 - loops), ribbon),
        (_rectangle(x, y - 0.25, 0.62, 0.52), paper),
        (_rectangle(x, y + 0.3, 0.7, 0.16), 1.15 * paper),
        (_rectangle(x, y - 0.11, 0.11, 0.66), ribbon),
    ]


def _pebble(x: np.ndarray, y: np.ndarray, rng: Rng) -> Layers:
    depth = _ellipse(x, y, 0.85, rng.uniform(0.45, 0.7)) + 0.05 * _noise(x.shape, 4, rng)
    return [(depth, _colour(rng.uniform(0.05, 0.6), rng.uniform(0, 0.2), rng.uniform(0.5, 0.85)))]


PAINTERS: dict[str, Painter] = {"apple": _apple, "fish": _fish, "gift": _gift}
WHITE = np.ones(3, np.float32)


def _ellipse(x: np.ndarray, y: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    return (1 - np.sqrt((x / half_width) ** 2 + (y / half_height) ** 2)) * min(half_width, half_height)


def _rectangle(x: np.ndarray, y: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    return np.minimum(half_width - np.abs(x), half_height - np.abs(y))


def _noise(shape: tuple[int, ...], cells: int, rng: Rng) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def _colour(hue: float, saturation: float, value: float) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


def _blend(under: np.ndarray, over: np.ndarray, share: np.ndarray) -> np.ndarray:
    return under + (over - under) * share.clip(0, 1)[..., None]


def _to_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray((255 * values.clip(0, 1)).astype(np.uint8))
