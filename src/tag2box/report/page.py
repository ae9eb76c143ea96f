"""report.html: one file that needs no network and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tag2box.evaluation.mistakes import KINDS
from tag2box.evaluation.thresholds import best_scores
from tag2box.files import write_bytes
from tag2box.report.accuracy import Accuracy
from tag2box.report.charts import Chart, over_training
from tag2box.report.gallery import ClassMap, Seen, class_gallery
from tag2box.stored import REPORT_FILE

MOST_EXHIBITS = 360  # which keeps the page under 10 MB
WEAK_F1, JUDGED_IMAGES = 0.6, 3
ACTIVE_SET = ("active", "positive")


def write_report(
    folder: Path,
    title: str,
    metrics: Mapping[str, Any] | None,
    seen: Sequence[Seen],
    thresholds: Mapping[str, float],
    accuracy: Accuracy | None,
    class_map: ClassMap | None = None,
) -> None:
    """`metrics` are a run's, if the model has one. The galleries are of the classes in `thresholds`, from `seen`."""
    tags = metrics["held_out_tags"] if metrics else {}
    quality = accuracy.score.per_class if accuracy else {name: _f1(row) for name, row in tags.items()}
    shown = set(sorted(thresholds, key=lambda name: quality.get(name) or 0)[: MOST_EXHIBITS // 3])
    each = min(2, MOST_EXHIBITS // 3 // len(shown))
    classes = seen[0].found.classes
    best = dict(zip(classes, best_scores([one.found for one in seen], len(classes)).T, strict=True))
    galleries = {
        name: list(class_gallery(seen, name, best[name], threshold, each, class_map))
        for name, threshold in thresholds.items()
        if name in shown
    }
    environment = Environment(
        loader=PackageLoader("tag2box.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{100 * value:.1f}"
    environment.filters["count"] = "{:,}".format
    page = environment.get_template(REPORT_FILE).render(
        title=title,
        metrics=metrics,
        thresholds=thresholds,
        accuracy=accuracy,
        kinds=KINDS,
        weak=[name for name, row in tags.items() if row["images"] >= JUDGED_IMAGES and _f1(row) < WEAK_F1],
        unjudged=[name for name, row in tags.items() if row["images"] < JUDGED_IMAGES],
        galleries=galleries,
        has_class_maps=class_map is not None,
        **_training_charts(metrics["curves"] if metrics else {}),
    )
    write_bytes(folder / REPORT_FILE, page.encode(errors="backslashreplace"))


def _f1(row: Mapping[str, Any]) -> float:
    precision, recall = row["precision"] or 0, row["recall"] or 0
    return 2 * precision * recall / (precision + recall or 1)


def _training_charts(curves: Mapping[str, Mapping[str, list[float]]]) -> dict[str, list[Chart]]:
    charts: dict[str, list[Chart]] = {"losses": [], "active_sets": []}
    for stage, terms in curves.items():
        charts["losses"].append(over_training(stage, {k: v for k, v in terms.items() if k not in ACTIVE_SET}))
        if terms.keys() >= set(ACTIVE_SET):
            charts["active_sets"].append(over_training(stage, {key: terms[key] for key in ACTIVE_SET}))
    return charts
