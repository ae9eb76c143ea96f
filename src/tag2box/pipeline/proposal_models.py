"""Detectors that score proposals: the average of the OICR branches, or WSDDN alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tag2box.backbones.extractors import BackboneSpec, build_backbone
from tag2box.backbones.vgg import DilatedVgg16
from tag2box.boxes import rescale
from tag2box.data.images import ImageLike, load_image
from tag2box.data.tagged import Photo
from tag2box.detections import Detections
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.torch_detector import TorchDetector
from tag2box.proposals.regions import Regions, merge_regions
from tag2box.proposals.selective_search import selective_search, thinned
from tag2box.sizing import Sizing
from tag2box.stored import Card
from tag2box.weak.head import Refinement
from tag2box.weak.networks import PaperNetwork, Refiner, View

FROZEN_KIND, PAPER_KIND = "regions", "selective-search"
PAPER_SIZING = Sizing(1400, 1)  # what a photo is decoded at: enough for the largest view
MOST_BOXES = 100


def all_views(scales: Sequence[int]) -> list[View]:
    return [View(scale, flip) for scale in scales for flip in (False, True)]


def build_proposal_model(card: Card) -> nn.Module:
    spec, refinement = BackboneSpec(**card.network["backbone"]), Refinement(**card.network["refinement"])
    if card.network["kind"] == PAPER_KIND:
        return PaperNetwork(DilatedVgg16(spec), len(card.classes), refinement)
    backbone = build_backbone(spec)
    return nn.ModuleDict(
        {"backbone": backbone, "refiner": Refiner(backbone.channels[-1], len(card.classes), refinement)}
    )


class RegionDetector(TorchDetector):
    """Merged regions, over a frozen backbone."""

    most_detections = MOST_BOXES

    def run_top(self, maps: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        features = maps[-1][0].permute(1, 2, 0).cpu().to(torch.bfloat16)
        return self._score(features, merge_regions(features.float().numpy()))

    def run_cached(self, photo: Photo, store: FeatureStore) -> tuple[np.ndarray, np.ndarray]:
        return self._score(store.features(photo), store.regions(photo))

    def _score(self, features: Tensor, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = self.model.refiner.score(features, regions.boxes[: self.card.network["regions"]])
        stride = self.model.backbone.strides[-1]
        return rescale(boxes, (1, 1), (features.shape[1] * stride, features.shape[0] * stride)), scores


class PaperDetector(TorchDetector):
    """Selective Search, over VGG16 at several scales and their flips."""

    most_detections = MOST_BOXES

    def predict(self, image: ImageLike, *, min_score: float | None = None, size: int | None = None) -> Detections:
        """`size` replaces the scales by one."""
        pixels, original = load_image(image, lambda original: self.card.sizing.fit(original, size))
        views = all_views([min(pixels.size)] if size else self.card.network["scales"])
        boxes, scores = self.model.score(
            pixels, views, thinned(selective_search(image), self.card.network["proposals"])
        )
        return self.finish(rescale(boxes, (1, 1), original), scores, original, min_score, image)
