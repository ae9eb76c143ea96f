"""Train an object detector from image-level tags."""

from typing import TYPE_CHECKING, Any

from tag2box.api import anchors, cache, check, demo, distill, eval, export, label, load, predict, review, stream, train
from tag2box.errors import Tag2BoxError

if TYPE_CHECKING:
    from tag2box.detections import Detections

__all__ = [
    "Detections", "Tag2BoxError", "anchors", "cache", "check", "demo", "distill", "eval", "export", "label", "load",
    "predict", "review", "stream", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name != "Detections":
        raise AttributeError(f"module 'tag2box' has no attribute '{name}'")
    from tag2box.detections import Detections  # not at the top, so that `--help` does not wait for NumPy

    return Detections
