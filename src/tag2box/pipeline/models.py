"""Saving a trained model, and running it in PyTorch. A model file is data: loading it runs no code from it."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from tag2box.backbones.extractors import BackboneSpec, PatchBackbone, build_backbone
from tag2box.boxes import rescale
from tag2box.compute import MatrixAttention, choose_device, fast_dtype, map_images, mixed_precision
from tag2box.data.images import ImageLike, UnreadableImage
from tag2box.data.tagged import Photo
from tag2box.detections import Detections
from tag2box.detector import NetworkDetector
from tag2box.errors import Tag2BoxError
from tag2box.files import write_bytes
from tag2box.grid.head import Coding
from tag2box.grid.model import GridModel, GridShape
from tag2box.stored import Card


class GridDetector(NetworkDetector):
    def __init__(self, card: Card, model: GridModel, device: torch.device) -> None:
        super().__init__(card)
        self.device, self.model = device, deepcopy(model).eval().requires_grad_(False).to(device)
        # A transformer gets the arithmetic that its cached features had.
        self._mixed = isinstance(model.backbone, PatchBackbone)
        if self._mixed:
            self.model.backbone.to(fast_dtype(device))

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with MatrixAttention():
            maps = self.model.backbone(torch.from_numpy(pixels)[None].to(self.device))
        return self._run_top(maps)

    def _run_top(self, maps: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        with mixed_precision(self.device, self._mixed):
            output = self.model.top([level.float() for level in maps])
        return output.boxes[0].cpu().numpy(), output.scores()[0].cpu().numpy()

    def predict_features(self, photo: Photo, features: Tensor, min_score: float | None) -> Detections:
        """As `predict`, from the frozen backbone's cached features (rows, columns, D)."""
        boxes, scores = self._run_top([features.to(self.device).permute(2, 0, 1)[None]])
        seen = self.card.sizing.fit(photo.size)
        return self.finish(rescale(boxes, seen, photo.size), scores, photo.size, min_score, photo.path)

    def predict_many(
        self, images: Iterable[ImageLike], *, min_score: float | None = None, size: int | None = None
    ) -> Iterator[Detections | UnreadableImage]:
        return map_images(lambda image: self._attempt(image, min_score, size), images, self.device)


def open_detector(path: Path, device: str | None) -> GridDetector:
    return GridDetector(*read_model(path), choose_device(device))


def save_model(path: Path, card: Card, model: nn.Module) -> None:
    weights = {name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    write_bytes(path, save(weights, card.to_metadata()))


def read_model(path: Path) -> tuple[Card, GridModel]:
    try:
        with safe_open(path, "pt") as file:
            card = Card.from_metadata(file.metadata(), path)
        shape = card.network["shape"]
        with torch.random.fork_rng([]):
            backbone = build_backbone(BackboneSpec(**card.network["backbone"]))
            model = GridModel(backbone, GridShape(**shape | {"coding": Coding(**shape["coding"])}))
        model.load_state_dict(load_file(path))
    except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise Tag2BoxError(
            f"{path} is not a whole tag2box model. Give a run folder, its model, or an export."
        ) from error
    return card, model.eval()
