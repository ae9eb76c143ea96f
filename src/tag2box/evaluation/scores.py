"""Scoring detections against true boxes, under a named protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tag2box.data.samples import Sample
from tag2box.detections import Detections
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.matching import Guesses, Truths, gather_guesses, gather_truths, match
from tag2box.evaluation.voc import all_point_ap, corloc, eleven_point_ap, precision_recall

PROTOCOLS: dict[str, str] = {
    "voc07": "VOC07 AP (11-point, IoU >= 0.5)",
    "voc": "VOC AP (all-point, IoU >= 0.5)",
    "coco": "COCO AP (101-point, IoU 0.50:0.95)",
    "corloc": "CorLoc (top box, IoU > 0.5)",
}


@dataclass(frozen=True)
class Score:
    """Fractions of 1. A class with nothing to find is None, and is left out of the mean."""

    metric: str
    mean: float
    per_class: dict[str, float | None]

    def to_json(self) -> dict[str, Any]:
        return {"metric": self.metric, "mean": self.mean, "per_class": dict(self.per_class)}

    def text(self) -> str:
        """A table in percent, headed by the protocol."""
        rows = [*self.per_class.items(), ("mean", self.mean)]
        width = max(len(name) for name, _ in rows)
        lines = [f"  {name:<{width}}  {'n/a' if value is None else f'{100 * value:.1f}':>5}" for name, value in rows]
        return "\n".join([f"{PROTOCOLS[self.metric]}, in percent", *lines])


def can_be_scored(sample: Sample) -> bool:
    """Whether the image's boxes are known: they were drawn, or it is known to hold no object."""
    return sample.objects is not None or sample.tags == frozenset()


def has_truth(samples: Sequence[Sample], classes: Sequence[str]) -> bool:
    """Whether there is any object of these classes to find."""
    return bool(gather_truths(samples, classes).required.any())


def require_metric(metric: str) -> None:
    if metric not in PROTOCOLS:
        raise Tag2BoxError(f"There is no metric called {metric!r}. Choose one of: {', '.join(PROTOCOLS)}.")


def score(samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str], metric: str) -> Score:
    """Score one `Detections` per sample on the named classes. Samples whose boxes are not known are left out."""
    require_metric(metric)
    detections = [found for sample, found in zip(samples, detections, strict=True) if can_be_scored(sample)]
    samples = [sample for sample in samples if can_be_scored(sample)]
    truths, guesses = gather_truths(samples, classes), gather_guesses(samples, detections, classes)
    values = _per_class(truths, guesses, len(samples), len(classes), metric) if len(truths.image) else []
    known = [value for value in values if value is not None]
    if not known:
        raise Tag2BoxError(
            f"There is nothing to score: these images have no true box of {', '.join(classes)}. "
            "Use data with boxes whose class names are the model's."
        )
    return Score(metric, sum(known) / len(known), dict(zip(classes, values, strict=True)))


def _per_class(truths: Truths, guesses: Guesses, image_count: int, class_count: int, metric: str) -> list[float | None]:
    if metric == "coco":
        from tag2box.evaluation.coco import coco_ap

        return coco_ap(truths, guesses, image_count, class_count)
    matches = match(truths, guesses)
    if metric == "corloc":
        return [corloc(matches, class_id) for class_id in range(class_count)]
    average = eleven_point_ap if metric == "voc07" else all_point_ap
    curves = (precision_recall(matches, class_id) for class_id in range(class_count))
    return [average(curve) if curve else None for curve in curves]
