"""Mean IoU of fitted anchors over several seeds, what sampling a large set costs, and the time for a million boxes.

python benchmarks/anchors.py VOC2007 --split trainval
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tag2box.anchoring import box_sizes
from tag2box.data.read import read_dataset
from tag2box.grid import anchors

COUNTS = (5, 9)


def fit(sizes: np.ndarray, k: int, seed: int = 0) -> float:
    return anchors.mean_iou(sizes, anchors.fit_anchors(sizes, k, np.random.default_rng(seed)))


def jittered(sizes: np.ndarray, count: int) -> np.ndarray:
    """A larger set like `sizes`."""
    rng = np.random.default_rng(0)
    return (rng.choice(sizes, count) * rng.lognormal(0, 0.05, (count, 2))).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    dataset = read_dataset(given.data, split=given.split)
    taught = box_sizes(dataset)
    boxes = np.concatenate([sample.objects.xyxy for sample in dataset.samples if sample.objects])

    for name, sizes in (("without difficult", taught), ("with difficult", boxes[:, 2:] - boxes[:, :2])):
        for k in COUNTS:
            found = [fit(sizes, k, seed) for seed in range(given.seeds)]
            print(f"{len(sizes):,} boxes {name}, k={k}: {min(found):.4f} to {max(found):.4f} in {given.seeds} seeds")
    large, million = jittered(taught, 100_000), jittered(taught, 1_000_000)
    for k in COUNTS:
        with patch.object(anchors, "MOST_FITTED", len(large)):
            whole = fit(large, k)
        print(f"100,000 boxes, k={k}: {whole:.4f} fitted on all, {fit(large, k):.4f} fitted on a sample")
        start = time.process_time()
        print(f"1,000,000 boxes, k={k}: {fit(million, k):.4f} in {time.process_time() - start:.1f} s of CPU time")


if __name__ == "__main__":
    main()
