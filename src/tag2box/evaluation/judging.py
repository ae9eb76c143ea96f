"""Scoring a detector on a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tag2box.data.images import UnreadableImage
from tag2box.data.samples import Dataset
from tag2box.detector import Detector
from tag2box.errors import Tag2BoxError
from tag2box.evaluation.scores import Score, can_be_scored, require_metric, score
from tag2box.files import require_unused, write_json
from tag2box.outputs import require_outside
from tag2box.progress import say, track
from tag2box.stored import REPORT_FILE


@dataclass(frozen=True)
class Evaluation(Score):
    images: int
    skipped: Sequence[str]  # images that could not be read

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"images": self.images, "skipped": list(self.skipped)}

    def text(self) -> str:
        unread = f" {len(self.skipped)} could not be read: {', '.join(self.skipped[:5])}" if self.skipped else ""
        return f"{super().text()}\nOn {self.images} images.{unread}"


def evaluate(
    detector: Detector,
    dataset: Dataset,
    metric: str,
    size: int | None = None,
    out: Path | None = None,
    run_metrics: Mapping[str, Any] | None = None,
) -> Evaluation:
    """`out` gets the scores and a report, which also tells of the model's training if its `run_metrics` are given."""
    require_metric(metric)
    if out:
        require_outside(out, dataset.root)
        require_unused(out)
    samples = list(filter(can_be_scored, dataset.samples))
    classes = [name for name in detector.classes if name in dataset.classes]
    if not any(sample.objects and sample.objects.labels for sample in samples):
        raise Tag2BoxError(f"{dataset.root} has no boxes to score against. Give data with boxes, or add --boxes FILE.")
    if not classes:
        raise Tag2BoxError(
            f"{dataset.root} has none of the model's classes ({', '.join(detector.classes)}). Rename its own to match."
        )
    for note in dataset.notes:
        say(note)
    if unknown := [name for name in dataset.classes if name not in classes]:
        say(f"Not scored, because the model does not know them: {', '.join(unknown)}")
    results = detector.predict_many((sample.path for sample in samples), min_score=0, size=size)
    seen, found, skipped = [], [], list(dataset.skipped)
    for sample, result in track(zip(samples, results, strict=True), "Scoring", len(samples)):
        if isinstance(result, UnreadableImage):
            skipped.append(sample.name)
        else:
            seen.append(sample)
            found.append(result)
    evaluation = Evaluation(**vars(score(seen, found, classes, metric)), images=len(seen), skipped=skipped)
    if out:
        from tag2box.report.accuracy import box_accuracy
        from tag2box.report.gallery import Seen
        from tag2box.report.page import write_report

        results_seen = list(map(Seen, seen, found, strict=True))
        thresholds = {name: float(detector.thresholds[detector.classes.index(name)]) for name in classes}
        accuracy = box_accuracy(results_seen, evaluation, thresholds)
        write_json(out / "scores.json", evaluation.to_json() | {"mistakes": accuracy.mistakes})
        write_report(out, f"Scores on {dataset.root.name}", run_metrics, results_seen, thresholds, accuracy)
        say(f"The report is {out / REPORT_FILE}.")
    return evaluation
