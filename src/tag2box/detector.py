"""What every trained model offers, whichever runtime is behind it. Needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from tag2box.data.images import ImageLike, UnreadableImage
from tag2box.detections import Detections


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
        for image in images:
            try:
                yield self.predict(image, min_score=min_score, size=size)
            except UnreadableImage as error:
                yield error
