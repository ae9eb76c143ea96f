"""What every trained model offers, whichever runtime is behind it. Needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from tag2box.boxes import rescale
from tag2box.data.images import ImageLike, Size, UnreadableImage, load_image
from tag2box.detections import Detections
from tag2box.stored import Card
from tag2box.suppression import MOST_DETECTIONS, suppress


class Detector(ABC):
    classes: tuple[str, ...]
    thresholds: np.ndarray  # (C,) the default lowest score of each class

    @abstractmethod
    def predict(self, image: ImageLike, *, min_score: float | None = None, size: int | None = None) -> Detections:
        """Detect objects. `min_score` replaces the model's thresholds; `size` is the long side the network gets."""

    def predict_many(
        self, images: Iterable[ImageLike], *, min_score: float | None = None, size: int | None = None
    ) -> Iterator[Detections | UnreadableImage]:
        """Stream one result per image, in order. A file that cannot be decoded yields its error."""
        return (self._attempt(image, min_score, size) for image in images)

    def _attempt(self, image: ImageLike, min_score: float | None, size: int | None) -> Detections | UnreadableImage:
        try:
            return self.predict(image, min_score=min_score, size=size)
        except UnreadableImage as error:
            return error


class NetworkDetector(Detector):
    """A network that turns pixels into many scored boxes, and the steps before and after it."""

    most_detections = MOST_DETECTIONS

    def __init__(self, card: Card) -> None:
        self.card, self.classes, self.thresholds = card, card.classes, np.array(card.thresholds, np.float32)

    @abstractmethod
    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 RGB -> boxes (K, 4) in those pixels, and scores (K, C)."""

    def predict(self, image: ImageLike, *, min_score: float | None = None, size: int | None = None) -> Detections:
        resized, original = load_image(image, lambda original: self.card.sizing.fit(original, size))
        boxes, scores = self.run(np.array(resized))
        return self.finish(rescale(boxes, resized.size, original), scores, original, min_score, image)

    def finish(
        self, boxes: np.ndarray, scores: np.ndarray, size: Size, min_score: float | None, source: ImageLike | None
    ) -> Detections:
        """From all the network's boxes, in pixels of an image of `size`, to those that are reported."""
        floors = self.thresholds if min_score is None else np.full_like(self.thresholds, min_score)
        boxes = boxes.clip(0, np.array(size * 2, np.float32))
        kept = suppress(boxes, scores, floors, self.card.nms_iou, self.card.vote, self.most_detections)
        return Detections(*kept, self.classes, *size, source)
