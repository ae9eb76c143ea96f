"""`opg-paper` with real weights on a few photos: CorLoc before and after a short training.

python benchmarks/paper_subset.py VOC2007 --out RUN --classes aeroplane,cat [--each 10] [--set KEY=VALUE]..
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import tag2box
from tag2box.backbones.vgg import load_vgg
from tag2box.evaluation.judging import evaluate
from tag2box.pipeline import proposal_models
from tag2box.pipeline.models import make_detector
from tag2box.pipeline.recipes import resolve
from tag2box.pipeline.run import Run
from tag2box.pipeline.team import Team
from tag2box.pipeline.training import Job, train_run
from tag2box.weak.networks import PaperNetwork


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--classes", required=True)
    parser.add_argument("--each", type=int, default=10, help="the first so many trainval images of each class")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    proposal_models.selective_search = cache(proposal_models.selective_search)  # both models score the same photos
    data = tag2box.api.read(options.data, split="trainval", classes=options.classes)
    settings = resolve("opg-paper", options.set)
    chosen = {s for name in data.classes for s in [s for s in data.samples if name in s.tags][: options.each]}
    data = replace(data, samples=tuple(sample for sample in data.samples if sample in chosen))
    origin = {"data": options.data, "reading": {"split": "trainval", "classes": data.classes}}
    done = train_run(data, Job(options.out, "opg-paper", settings, "tags", 0, None, options.cache, True, origin))
    trained = tag2box.load(done)
    print(
        f"Trained, in {done.metrics['seconds']['refinement']} s: {evaluate(trained, data, 'corloc').text()}", flush=True
    )
    with Run(options.out, 0, Team(trained.device)).seeded("refinement"):  # the weights that training began with
        start = PaperNetwork(load_vgg(settings.backbone), len(data.classes), settings.weak.refinement)
    print(f"Untrained: {evaluate(make_detector(trained.card, start, trained.device), data, 'corloc').text()}")


if __name__ == "__main__":
    main()
