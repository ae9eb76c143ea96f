"""What a few corrected boxes are worth, with the data's true boxes standing in for the person.

    python benchmarks/few_boxes.py DATA --out DIR [--train train] [--test val] [--share 0.05].. [--set KEY=VALUE]..

Trains on tags only, on all boxes, and for each share on tags with that share of the images boxed (chosen by `review`,
and at random) and on the reviewed images alone. A finished run is not repeated.
"""

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import numpy as np

import tag2box
from tag2box.compute import map_images
from tag2box.data.tagged import Photo
from tag2box.evaluation.scores import score
from tag2box.pipeline.cache import cache_folder
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import frozen_backbone, read_model
from tag2box.pipeline.recipes import resolve
from tag2box.pipeline.training import Job, train_run


def measure(options, data, name, labels, seed, boxed=None):
    """The mAP of a run that has the true boxes of the `boxed` images, or of all."""
    if boxed is not None:
        data = replace(data, samples=tuple(s if s.name in boxed else replace(s, objects=None) for s in data.samples))
    folder, settings = options.out / f"{name}-{seed}", resolve(options.recipe, options.set)
    origin = {"data": options.data, "reading": {"split": options.train}}
    train_run(data, Job(folder, options.recipe, settings, labels, seed, None, options.cache, True, origin))
    detector, test = tag2box.load(folder), tag2box.api.read(options.data, split=options.test)
    frozen = frozen_backbone(*read_model(folder / "model.safetensors"))
    store = frozen and FeatureStore(*frozen, cache_folder(options.cache), detector.device)
    found = map_images(partial(detector.predict_photo, store=store), map(Photo.of, test.samples), detector.device)
    return 100 * score(test.samples, list(found), data.classes, options.metric).mean


def reviewed(options, count, seed):
    folder = options.out / f"review-{count}-{seed}"
    if not folder.exists():
        tag2box.review(options.out / f"tags-{seed}", n=count, format="coco", out=folder, cache=options.cache)
    images = json.loads((folder / "annotations/instances_default.json").read_bytes())["images"]
    return {image["file_name"] for image in images}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--train", default="train")
    parser.add_argument("--test", default="val")
    parser.add_argument("--metric", default="voc07")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--share", action="append", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data, rows = tag2box.api.read(options.data, split=options.train), {}
    run, names = partial(measure, options, data), [sample.name for sample in data.samples if sample.tags]
    for seed in range(options.seeds):
        found = {"tags only": run("tags", "tags", seed), "all boxes": run("boxes", "boxes", seed)}
        for share in options.share or (0.01, 0.05):
            count = max(1, round(share * len(data.samples)))
            chosen = reviewed(options, count, seed)
            drawn = set(np.random.default_rng(seed).choice(names, count, replace=False))
            found[f"{share:.0%} boxed, by review"] = run(f"reviewed-{count}", "all", seed, chosen)
            found[f"{share:.0%} boxed, at random"] = run(f"random-{count}", "all", seed, drawn)
            found[f"{share:.0%} alone"] = run(f"alone-{count}", "boxes", seed, chosen)
        for name, value in found.items():
            rows.setdefault(name, []).append(value)
    print("| Labels | mAP |\n|---|---|")
    for name, values in rows.items():
        print(f"| {name} | {mean(values):.1f}" + (f" ± {stdev(values):.1f} |" if len(values) > 1 else " |"))


if __name__ == "__main__":
    main()
