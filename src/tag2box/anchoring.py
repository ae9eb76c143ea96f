"""The anchors of a data set, in pixels of its original images. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tag2box.data.samples import Dataset
from tag2box.errors import Tag2BoxError
from tag2box.files import replacing
from tag2box.grid.anchors import fit_anchors, mean_iou
from tag2box.outputs import require_outside

MOST_ANCHORS = 100
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


@dataclass(frozen=True)
class Anchors:
    sizes: tuple[tuple[float, float], ...]  # width and height, by rising area
    mean_iou: float  # of each box with its best anchor
    boxes: int
    asked: int  # more than there are anchors, if the boxes have few distinct sizes
    plot: Path | None

    def to_json(self) -> dict[str, Any]:
        return {"anchors": [list(size) for size in self.sizes], "mean_iou": self.mean_iou}

    def text(self) -> str:
        lines = [f"{'width':>8} {'height':>8}  (px)", *(f"{width:8.1f} {height:8.1f}" for width, height in self.sizes)]
        lines.append(f"Mean IoU {self.mean_iou:.3f} over {self.boxes:,} boxes.")
        if len(self.sizes) < self.asked:
            lines.append(f"That is every distinct size, so there are fewer anchors than the {self.asked} asked for.")
        return "\n".join(lines + [f"Wrote {self.plot}"] * bool(self.plot))


def box_sizes(dataset: Dataset) -> np.ndarray:
    """(N, 2) widths and heights. Difficult boxes and crowds are left out, as they are in training."""
    drawn = [sample.objects for sample in dataset.samples if sample.objects is not None]
    boxes = np.concatenate([np.empty((0, 4), np.float32), *(one.xyxy[~(one.difficult | one.crowd)] for one in drawn)])
    sizes = boxes[:, 2:] - boxes[:, :2]
    return sizes[(sizes > 0).all(1)]


def anchors(dataset: Dataset, k: int, *, seed: int = 0, plot: Path | None = None) -> Anchors:
    """Fit `k` anchors by k-means under IoU, and draw them into the new file `plot`."""
    if not 1 <= k <= MOST_ANCHORS:
        raise Tag2BoxError(f"-k must be between 1 and {MOST_ANCHORS}, not {k}.")
    if seed < 0:
        raise Tag2BoxError(f"--seed must be 0 or more, not {seed}.")
    if plot:
        _check_plot(plot, dataset.root)
    sizes = box_sizes(dataset)
    if not len(sizes):
        raise Tag2BoxError(
            f"{dataset.root} has no boxes to fit anchors to, other than difficult ones and crowds. "
            "Give data with boxes, such as those that `tag2box label` writes. Training fits its own anchors."
        )
    fitted = fit_anchors(sizes, k, np.random.default_rng(seed))
    if plot:
        _write_plot(plot, sizes, fitted)
    rounded = tuple((round(width, 3), round(height, 3)) for width, height in fitted.tolist())
    return Anchors(rounded, mean_iou(sizes, fitted), len(sizes), k, plot)


def _check_plot(plot: Path, data: Path) -> None:
    if plot.suffix.lower() not in PLOT_SUFFIXES:
        raise Tag2BoxError(f"{plot} names no picture format. End --plot in one of: {', '.join(PLOT_SUFFIXES)}.")
    if plot.exists():
        raise Tag2BoxError(f"{plot} exists already, and nothing is ever overwritten. Choose another --plot.")
    require_outside(plot, data, "--plot")


def _write_plot(plot: Path, sizes: np.ndarray, fitted: np.ndarray) -> None:
    from tag2box.report.plots import plot_anchors  # matplotlib takes longer to import than the fitting takes

    try:
        with replacing(plot) as partial:
            plot_anchors(sizes, fitted).savefig(partial)
    except OSError as error:
        raise Tag2BoxError(f"{plot} cannot be written: {error.strerror}. Choose another --plot.") from error
