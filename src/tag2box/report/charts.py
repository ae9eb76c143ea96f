"""Line charts for a page, which draws them as SVG so that their labels stay text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MOST_POINTS = 120

Line = tuple[np.ndarray, np.ndarray]  # x from 0 to 1, and y from 0 up


@dataclass(frozen=True)
class Chart:
    title: str
    across: str  # the name of the horizontal axis
    top: float  # of the vertical axis
    lines: dict[str, str]  # name -> SVG points in a square of side 100


def chart(title: str, across: str, lines: Mapping[str, Line], top: float | None = None) -> Chart:
    top = top or _round_up(max(float(y.max(initial=0)) for _, y in lines.values()))
    points = {}
    for name, (x, y) in lines.items():
        shown = np.linspace(0, len(x) - 1, min(len(x), MOST_POINTS)).round().astype(int)
        points[name] = " ".join(f"{100 * x[i]:.1f},{100 - 100 * y[i] / top:.1f}" for i in shown)
    return Chart(title, across, top, points)


def over_training(title: str, curves: Mapping[str, list[float]]) -> Chart:
    lines = {name: (np.linspace(0, 1, len(values)), np.array(values)) for name, values in curves.items()}
    return chart(title, "share of training", lines)


def _round_up(value: float) -> float:
    unit = 10 ** math.floor(math.log10(value)) if value > 0 else 1
    return unit * next(step for step in (1, 1.5, 2, 3, 4, 6, 8, 10, 15) if unit * step >= value)
