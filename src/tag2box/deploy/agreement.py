"""Whether an exported model gives the outputs that it gave in PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tag2box.boxes import iou
from tag2box.sizing import Sizing

# (B, H, W, 3) uint8 -> boxes (B, K, 4) and scores (B, K, C)
Network = Callable[[np.ndarray], Sequence[np.ndarray]]

# What float32 may differ by between two runtimes: a fixed amount, and a share of the box's size or of the score.
BOX_PIXELS, BOX_SHARE = 0.05, 0.005
SCORE_POINTS, SCORE_SHARE = 1e-4, 0.01
# Int8 is judged on each image's strongest candidates, which are those that become detections.
STRONGEST, LEAST_IOU, MOST_SCORE_CHANGE = 20, 0.7, 0.4


class Disagreement(Exception):
    """Says where the outputs differ, and by how much."""


@dataclass(frozen=True)
class Int8Agreement:
    """Of int8 with float32, weighted by score."""

    box_iou: float
    score_change: float  # as a share of the score


def probes(sizing: Sizing) -> Iterator[tuple[str, np.ndarray]]:
    """Named batches. Odd sides are no multiple of any stride."""
    rng, cell = np.random.default_rng(0), sizing.multiple
    long, short = max(sizing.side, 4 * cell), max(sizing.side // 2, 2 * cell)

    def blocks(batch: int, height: int, width: int) -> np.ndarray:
        coarse = rng.integers(0, 224, (batch, height // 24 + 1, width // 24 + 1, 3), np.uint8)
        grain = rng.integers(0, 32, (batch, height, width, 3), np.uint8)
        return coarse.repeat(24, 1).repeat(24, 2)[:, :height, :width] + grain

    yield "a wide image", blocks(1, short | 1, long | 1)
    yield "a tall image", blocks(1, long // cell * cell, short // cell * cell)
    yield "a blank image", np.zeros((1, short, short, 3), np.uint8)
    yield "an image of one cell", blocks(1, cell, cell)
    yield "a batch of 2", blocks(2, short + cell, short | 1)


def _both(reference: Network, exported: Network, name: str, images: np.ndarray) -> list[np.ndarray]:
    """The reference's boxes and scores, then the exported model's."""
    wanted = reference(images)
    try:
        found = exported(images)
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise Disagreement(f"it fails on {name} ({str(error).strip()[:200]})") from error
    if [part.shape for part in found] != [part.shape for part in wanted]:
        raise Disagreement(f"its outputs have other shapes on {name}")
    if not all(np.isfinite(part).all() for part in found):
        raise Disagreement(f"its outputs are not finite on {name}")
    return [*wanted, *found]


def compare_float(reference: Network, exported: Network, sizing: Sizing) -> tuple[float, float]:
    """The largest difference of any box edge, in pixels, and of any score."""
    worst = []
    for name, images in probes(sizing):
        boxes, scores, found_boxes, found_scores = _both(reference, exported, name, images)
        moved, changed = np.abs(found_boxes - boxes), np.abs(found_scores - scores)
        sides = np.tile(boxes[..., 2:] - boxes[..., :2], 2)
        if not (
            (moved <= BOX_PIXELS + BOX_SHARE * sides).all() and (changed <= SCORE_POINTS + SCORE_SHARE * scores).all()
        ):
            raise Disagreement(f"on {name}, boxes differ by {moved.max():.2g} px and scores by {changed.max():.2g}")
        worst.append((moved.max(), changed.max()))
    box_error, score_error = np.max(worst, 0).tolist()
    return box_error, score_error


def compare_int8(reference: Network, exported: Network, sizing: Sizing, photos: Sequence[np.ndarray]) -> Int8Agreement:
    """The probes only have to run. Values are compared on `photos`, since the ranges were chosen for their like."""
    for name, images in probes(sizing):
        _both(reference, exported, name, images)
    rows = []
    for photo in photos:
        boxes, scores, found_boxes, found_scores = (
            part[0] for part in _both(reference, exported, "a photo", photo[None])
        )
        # Those that either model finds strong, so that lost and invented objects both count.
        strength = np.maximum(scores, found_scores)
        at = np.unravel_index(np.argsort(-strength, axis=None)[:STRONGEST], strength.shape)
        overlap = iou(boxes[at[0]], found_boxes[at[0]])
        rows.append((strength[at].sum(), strength[at] @ overlap, np.abs(found_scores - scores)[at].sum()))
    weight, overlap, change = (float(sum(column)) for column in zip(*rows, strict=True))
    result = Int8Agreement(overlap / weight, change / weight) if weight else Int8Agreement(1.0, 0.0)
    if result.box_iou < LEAST_IOU or result.score_change > MOST_SCORE_CHANGE:
        raise Disagreement(
            f"its boxes keep an IoU of {result.box_iou:.2f} and its scores move by {result.score_change:.0%}"
        )
    return result
