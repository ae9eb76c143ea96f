"""What a detector returns for one image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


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

    def __getitem__(self, index: Any) -> "Detections":
        """Filter by a boolean mask, indices or a slice."""
        keep = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[keep], confidence=self.confidence[keep], class_id=self.class_id[keep])
