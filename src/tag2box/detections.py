"""What a detector returns for one image."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tag2box.boxes import rescale
from tag2box.data.images import ImageLike, UnreadableImage, load_image
from tag2box.errors import Tag2BoxError
from tag2box.report.draw import class_colour, draw_boxes

NOTEBOOK_SIDE = 1024


class Detection(NamedTuple):
    """One object, in plain Python values."""

    label: str
    score: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes by falling score, in pixel edges of the original upright image."""

    xyxy: np.ndarray  # (N, 4) float32
    confidence: np.ndarray  # (N,) float32
    class_id: np.ndarray  # (N,) int64, indices into `classes`
    classes: tuple[str, ...]
    width: int
    height: int
    source: Any = None  # the path, Pillow image or array that was given to `predict`

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_id]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> Detections:
        """Filter by a boolean mask, indices or a slice."""
        keep = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[keep], confidence=self.confidence[keep], class_id=self.class_id[keep])

    def __iter__(self) -> Iterator[Detection]:
        for label, score, box in zip(self.labels, self.confidence.tolist(), self.xyxy.tolist(), strict=True):
            yield Detection(label, score, tuple(box))

    def __repr__(self) -> str:
        return f"<Detections in {self.width}x{self.height}: {self.summary()}>"

    def summary(self) -> str:
        """The count of each class that was found, such as `2 cat, 1 dog`."""
        return ", ".join(f"{count} {label}" for label, count in Counter(self.labels).most_common()) or "nothing"

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dumps`, with boxes to a hundredth of a pixel."""
        detections = [
            {"label": label, "score": round(score, 6), "box": [round(edge, 2) for edge in box]}
            for label, score, box in self
        ]
        return {"width": int(self.width), "height": int(self.height), "detections": detections}

    def draw(self, image: ImageLike | None = None, *, max_side: int | None = None) -> Image.Image:
        """The picture with its boxes, reduced to at most `max_side`. `image` may be a copy of it at any size."""
        image = self.source if image is None else image
        if image is None:
            raise Tag2BoxError("These detections do not know their picture. Pass it in: detections.draw(image).")

        def reduced(size: tuple[int, int]) -> tuple[int, int]:
            scale = min(1, max_side / max(size)) if max_side else 1
            return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

        picture, _ = load_image(image, reduced)
        xyxy = rescale(self.xyxy, (self.width, self.height), picture.size)
        captions = [f"{label} {score:.2f}" for label, score, _ in self]
        return draw_boxes(picture, xyxy, captions, [class_colour(index) for index in self.class_id.tolist()])

    def to_supervision(self) -> Any:
        """The same boxes as a `supervision.Detections`."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise Tag2BoxError("to_supervision() needs the supervision package: pip install supervision") from error
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": np.array(self.labels, dtype=str)},
        )

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows. Without the picture it shows the text form."""
        if self.source is None:
            return None
        try:
            picture = self.draw(max_side=NOTEBOOK_SIDE)
        except UnreadableImage:
            return None
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
