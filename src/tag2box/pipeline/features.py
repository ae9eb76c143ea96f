"""The frozen backbone's features, and the regions merged from them, read through the cache."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tag2box.backbones.extractors import Backbone
from tag2box.compute import MatrixAttention, fast_dtype, make_fast, multiplies_bytes
from tag2box.data.images import load_image
from tag2box.data.tagged import Photo
from tag2box.pipeline.cache import Arrays, Shelf
from tag2box.proposals.regions import Regions, merge_regions
from tag2box.sizing import Sizing

# Raise these with any change to the code that alters an entry.
FEATURES_VERSION = 2
REGIONS_VERSION = 1
REGION_BYTES = 35_000  # with the masks


class FeatureStore:
    def __init__(self, backbone: Backbone, side: int, cache: Path, device: torch.device) -> None:
        self.backbone = backbone.eval().requires_grad_(False)
        self.stride, self.channels = self.backbone.strides[-1], self.backbone.channels[-1]
        self.sizing = Sizing(side, backbone.cell_multiple)
        self.device, self.cache = device, cache
        self._fast = deepcopy(self.backbone)
        make_fast(self._fast, device)
        arithmetic = f"{device.type} {fast_dtype(device)}" + " int8" * multiplies_bytes(device)
        self._features = Shelf(
            cache,
            "features",
            version=FEATURES_VERSION,
            weights=backbone.fingerprint(),
            side=side,
            arithmetic=arithmetic,
        )
        self._regions = Shelf(cache, "regions", version=REGIONS_VERSION, features=self._features.key)
        self.key = self._regions.key  # for what is made from both

    def bytes_missing(self, photos: Sequence[Photo], regions: bool) -> int:
        lacking = regions and self._regions.missing(photo.digest for photo in photos)
        each = 2 * self.channels * (self.sizing.side // self.stride + 1) ** 2
        return each * self.missing(photos) + REGION_BYTES * self.backbone.spec.tiles**2 * lacking

    def missing(self, photos: Sequence[Photo]) -> int:
        return self._features.missing(photo.digest for photo in photos)

    def extract(self, pixels: np.ndarray) -> Tensor:
        """(H, W, 3) uint8 -> (rows, columns, D) bfloat16, past the cache."""
        with MatrixAttention():
            return self._fast(torch.from_numpy(pixels)[None].to(self.device))[-1][0].permute(1, 2, 0).cpu().bfloat16()

    def features(self, photo: Photo) -> Tensor:
        """(rows, columns, D) bfloat16, on the CPU."""

        def compute() -> Arrays:
            image, _ = load_image(photo.path, self.sizing.fit)
            return {"bits": self.extract(np.array(image)).view(torch.int16).numpy()}

        return torch.from_numpy(self._features.get(photo.digest, compute)["bits"]).view(torch.bfloat16)

    def regions(self, photo: Photo) -> Regions:
        def compute() -> Arrays:
            return asdict(merge_regions(self.features(photo).float().numpy()))

        return Regions(**self._regions.get(photo.digest, compute))
