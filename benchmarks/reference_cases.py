"""Check VOC AP against the sample data of two public evaluators, and time it.

    python benchmarks/reference_cases.py FOLDER

FOLDER holds `padilla/{groundtruths,detections}` from github.com/rafaelpadilla/Object-Detection-Metrics and
`cartucho/{ground-truth,detection-results}` from github.com/Cartucho/mAP.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from tag2box.data.samples import Objects, Sample
from tag2box.detections import Detections
from tag2box.evaluation.matching import gather_guesses, gather_truths, match
from tag2box.evaluation.scores import PROTOCOLS, score
from tag2box.evaluation.voc import all_point_ap, eleven_point_ap, precision_recall


def read_rows(path: Path, sized: bool) -> tuple[list[str], np.ndarray]:
    """Labels, and rows of numbers that end in a box. Both sets count pixels inclusively."""
    rows = [line.split() for line in path.read_text().splitlines() if line.strip()] if path.exists() else []
    numbers = np.array([row[1:] for row in rows], np.float32) if rows else np.empty((0, 5), np.float32)
    if sized:
        numbers[:, -2:] += numbers[:, -4:-2]
    numbers[:, -2:] += 1
    return [row[0] for row in rows], numbers


def sample_of(labels: list[str], xyxy: np.ndarray) -> Sample:
    plain = np.zeros(len(labels), bool)
    return Sample("", Path(), 0, 0, frozenset(labels), objects=Objects(xyxy, tuple(labels), plain, plain))


def read_case(truths: Path, guesses: Path, sized: bool) -> tuple[list[Sample], list[Detections], list[str]]:
    samples, detections = [], []
    for path in sorted(truths.glob("*.txt")):
        labels, numbers = read_rows(path, sized)
        samples.append(sample_of(labels, numbers[:, -4:]))
        labels, numbers = read_rows(guesses / path.name, sized)
        detections.append(Detections(numbers[:, 1:], numbers[:, 0], np.arange(len(labels)), tuple(labels), 0, 0))
    return samples, detections, sorted({tag for sample in samples for tag in sample.tags or ()})


def time_metrics(images: int = 5000, boxes: int = 100, class_count: int = 20) -> None:
    rng = np.random.default_rng(0)
    classes = tuple(map(str, range(class_count)))
    samples, detections = [], []
    for _ in range(images):
        xyxy = rng.uniform(10, 200, (boxes, 2, 2)).cumsum(1).reshape(-1, 4).astype(np.float32)
        ids = rng.integers(class_count, size=boxes)
        samples.append(sample_of([classes[index] for index in ids[:3]], xyxy[:3]))
        detections.append(Detections(xyxy, rng.random(boxes, np.float32), ids, classes, 400, 400))
    for metric in PROTOCOLS:
        start = time.process_time()
        score(samples, detections, classes, metric)
        print(f"{metric}: {images} images x {boxes} detections in {time.process_time() - start:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    samples, detections, classes = read_case(folder / "padilla/groundtruths", folder / "padilla/detections", True)
    matches = match(gather_truths(samples, classes), gather_guesses(samples, detections, classes), min_iou=0.3)
    curve = precision_recall(matches, 0)
    assert curve is not None
    cartucho = read_case(folder / "cartucho/ground-truth", folder / "cartucho/detection-results", False)
    for name, value, expected in [
        ("padilla, all-point, IoU 0.3", all_point_ap(curve), 0.245687),
        ("padilla, 11-point, IoU 0.3", eleven_point_ap(curve), 0.268398),
        (f"cartucho, all-point, {len(cartucho[2])} classes", score(*cartucho, "voc").mean, 0.310477),
    ]:
        print(f"{name}: {value:.6f} (expected {expected})")
        if abs(value - expected) > 1e-6:
            raise SystemExit("Mismatch.")
    time_metrics()


if __name__ == "__main__":
    main()
