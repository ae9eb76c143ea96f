"""Running a trained model in PyTorch."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from tag2box.backbones.extractors import PatchBackbone
from tag2box.boxes import rescale
from tag2box.compute import MatrixAttention, make_fast, map_images, mixed_precision
from tag2box.data.images import ImageLike, UnreadableImage
from tag2box.data.tagged import Photo
from tag2box.detections import Detections
from tag2box.detector import NetworkDetector
from tag2box.stored import Card

if TYPE_CHECKING:
    from tag2box.pipeline.features import FeatureStore


class TorchDetector(NetworkDetector):
    """A backbone with a grid on top. Other families replace the steps that differ."""

    def __init__(self, card: Card, model: nn.Module, device: torch.device) -> None:
        super().__init__(card)
        self.device = device
        self.model: Any = deepcopy(model).eval().requires_grad_(False).to(device)
        # A transformer gets the arithmetic that its cached features had.
        self._mixed = isinstance(model.backbone, PatchBackbone)
        if self._mixed:
            make_fast(self.model.get_submodule("backbone"), device)

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with MatrixAttention():
            maps = self.model.backbone(torch.from_numpy(pixels)[None].to(self.device))
        return self.run_top(maps)

    def run_top(self, maps: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        with mixed_precision(self.device, self._mixed):
            boxes, scores = self.model.detect([level.float() for level in maps])
        return boxes[0].cpu().numpy(), scores[0].cpu().numpy()

    def run_cached(self, photo: Photo, store: FeatureStore) -> tuple[np.ndarray, np.ndarray]:
        return self.run_top([store.features(photo).float().to(self.device).permute(2, 0, 1)[None]])

    def predict_photo(self, photo: Photo, store: FeatureStore | None, min_score: float | None = 0) -> Detections:
        """As `predict`, but from the `store` of the frozen backbone's features, if there is one."""
        if store is None:
            return self.predict(photo.path, min_score=min_score)
        boxes, scores = self.run_cached(photo, store)
        seen = self.card.sizing.fit(photo.size)
        return self.finish(rescale(boxes, seen, photo.size), scores, photo.size, min_score, photo.path)

    def predict_many(
        self, images: Iterable[ImageLike], *, min_score: float | None = None, size: int | None = None
    ) -> Iterator[Detections | UnreadableImage]:
        return map_images(lambda image: self._attempt(image, min_score, size), images, self.device)
