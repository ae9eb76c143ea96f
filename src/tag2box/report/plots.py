"""Plots, as matplotlib figures that need no display and touch no global state."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tag2box.grid.anchors import mean_iou, shape_iou

MOST_POINTS = 8000


def plot_anchors(sizes: np.ndarray, anchors: np.ndarray) -> Figure:
    """The boxes' sizes (N, 2), coloured by their best anchor, beside the anchors (k, 2) drawn to scale."""
    shown = sizes[np.random.default_rng(0).choice(len(sizes), min(len(sizes), MOST_POINTS), replace=False)]
    colours = colormaps["tab10"](np.arange(len(anchors)) % 10)
    figure = Figure(figsize=(11, 5.5), dpi=110, layout="constrained")
    figure.suptitle(f"Anchors: {len(anchors)}    Boxes: {len(sizes):,}    Mean IoU: {mean_iou(sizes, anchors):.3f}")
    cloud, shapes = figure.subplots(1, 2)

    cloud.scatter(*shown.T, c=colours[shape_iou(shown, anchors).argmax(1)], s=6, alpha=0.4, linewidths=0)
    cloud.scatter(*anchors.T, c=colours, s=90, edgecolors="black")
    cloud.set(xlabel="width (px)", ylabel="height (px)", xlim=(0, None), ylim=(0, None))

    for (width, height), colour in zip(anchors, colours, strict=True):
        outline = Rectangle((-width / 2, -height / 2), width, height, fill=False, edgecolor=colour, linewidth=2)
        shapes.add_patch(outline)
        shapes.text(-width / 2, height / 2, f"{width:.0f} x {height:.0f}", color=colour, fontsize=8, va="bottom")
    reach = 0.56 * anchors.max()
    shapes.set(xlabel="px", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    return figure
