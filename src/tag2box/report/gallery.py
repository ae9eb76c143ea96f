"""Choosing the detections that a report shows, and making a small picture of each."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from tag2box.boxes import rescale
from tag2box.data.images import Size, load_image
from tag2box.data.samples import Sample
from tag2box.detections import Detections

PICTURE_SIDE, MAP_SIDE = 336, 48
LEAST_SHARE = 0.15  # a picture closes in on its box until the box takes this share of it

# One class's map (rows, columns) over an image, from 0 to 1.
ClassMap = Callable[[Sample, str], np.ndarray]


@dataclass(frozen=True, eq=False)
class Seen:
    """An image and all its detections, down to the lowest scores."""

    sample: Sample
    found: Detections
    trained_on: bool = False

    def of_class(self, name: str) -> Detections:
        return self.found[self.found.class_id == self.found.classes.index(name)]


@dataclass(frozen=True)
class Exhibit:
    """A picture with boxes. Coordinates are pixels of the whole image."""

    heading: str
    caption: str
    image: str  # its name
    size: Size
    window: list[float]  # x, y, width and height of the part that `picture` shows
    picture: str  # a data URI
    boxes: list[tuple[str, list[float]]]  # each a style, and x, y, width and height
    heat: str | None = None  # a data URI, for the whole image


def exhibit(
    seen: Seen, name: str, threshold: float, focus: np.ndarray, heading: str, caption: str, heat: np.ndarray | None
) -> Exhibit:
    """Around the box `focus` (4,), with the true and the drawn boxes of the class `name`."""
    sample, found = seen.sample, seen.of_class(name)
    size = np.array([sample.width, sample.height])
    share = float(np.clip(((focus[2:] - focus[:2]) / size).max() / LEAST_SHARE, min(1, 100 / size.max()), 1))
    corner = ((focus[:2] + focus[2:] - share * size) / 2).clip(0, (1 - share) * size)
    window = np.concatenate([corner, corner + share * size])
    scale = min(1, PICTURE_SIDE / (share * size.max()))
    whole, _ = load_image(sample.path, lambda _: tuple((size * scale).round().clip(min=1).astype(int).tolist()))
    picture = whole.crop(tuple(rescale(window, tuple(size), whole.size).round().tolist()))
    boxes = [("drawn", box) for box in found.xyxy[found.confidence >= threshold]]
    if sample.objects:
        boxes += [("true", b) for b, n in zip(sample.objects.xyxy, sample.objects.labels, strict=True) if n == name]
    shapes = [(style, _rectangle(box)) for style, box in [*boxes, ("focus", focus)]]
    colours = None if heat is None else _data_uri(_coloured(heat), "PNG")
    uri = _data_uri(picture, "JPEG", quality=72)
    return Exhibit(heading, caption, sample.name, tuple(size.tolist()), _rectangle(window), uri, shapes, colours)


def class_gallery(
    seen: Sequence[Seen], name: str, best: np.ndarray, threshold: float, each: int, class_map: ClassMap | None
) -> Iterator[Exhibit]:
    """Up to `each` confident, typical and doubtful images, ranked by their `best` (N,) score for the class."""
    tagged = [name in (one.sample.tags or ()) for one in seen]
    ranked = [i for i in np.argsort(best, kind="stable")[::-1] if best[i] >= threshold or (tagged[i] and best[i])]
    alarms = [i for i in ranked if not tagged[i] and _is_absent(seen[i].sample, name)][: (each + 1) // 2]
    ranked = [i for i in ranked if i not in alarms]
    confident = [i for i in ranked[: min(each, -(-len(ranked) // 3))] if best[i] >= threshold]
    ranked = ranked[len(confident) :]
    split = len(ranked) - min(each - len(alarms), -(-len(ranked) // 2))
    middle = max(0, (split - each) // 2)
    groups = {"confident": confident, "typical": ranked[:split][middle:][:each], "doubtful": alarms + ranked[split:]}
    for heading, members in groups.items():
        for i in members:
            one, found = seen[i], seen[i].of_class(name)
            notes = {"not tagged so": i in alarms, "too weak to be drawn": best[i] < threshold}
            notes["trained on"] = one.trained_on
            caption = ", ".join([f"{best[i]:.2f}", *(note for note, holds in notes.items() if holds)])
            heat = class_map(one.sample, name) if class_map else _coverage(found)
            yield exhibit(one, name, threshold, found.xyxy[0], heading, caption, heat)


def _is_absent(sample: Sample, name: str) -> bool:
    return sample.tags is not None and name not in sample.tags | sample.unknown


def _coverage(found: Detections) -> np.ndarray:
    """For a model without class maps: the best score of any box over each place."""
    boxes = rescale(found.xyxy, (found.width, found.height), (MAP_SIDE, MAP_SIDE))[:, :, None]
    cells = np.arange(MAP_SIDE)
    across, down = ((boxes[:, axis] < cells + 1) & (boxes[:, axis + 2] > cells) for axis in (0, 1))
    return (down[:, :, None] * across[:, None] * found.confidence[:, None, None]).max(0, initial=0)


def _coloured(heat: np.ndarray) -> Image.Image:
    return Image.fromarray(colormaps["inferno"](heat, bytes=True)[..., :3])


def _rectangle(box: np.ndarray) -> list[float]:
    return [round(float(value), 1) for value in (*box[:2], *(box[2:] - box[:2]))]


def _data_uri(image: Image.Image, format: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return f"data:image/{format.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"
