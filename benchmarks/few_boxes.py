"""What a few corrected boxes are worth, with the data's true boxes standing in for the person.

    python benchmarks/few_boxes.py DATA --out DIR [--share 0.05].. [--seed N].. [--only ARM].. [--set KEY=VALUE]..

The arms are `tags` only and all `boxes`; and for each share, tags with that share of the images boxed (`reviewed` or
`random`), and the reviewed images `alone` or with the rest `untagged`. Nothing is held out, so that the arms have the
same images and share their masks. A finished run is not repeated.
"""

import json
from dataclasses import replace
from itertools import product
from statistics import mean, stdev

import numpy as np
from cached import train_and_score, training_parser

import tag2box

ARMS = ("tags", "boxes", "reviewed", "random", "alone", "untagged")


def measure(options, data, name, labels, seed, boxed=None):
    """The mAP of a run that has the true boxes of the `boxed` images, or of all."""
    if boxed is not None:
        data = replace(data, samples=tuple(s if s.name in boxed else replace(s, objects=None) for s in data.samples))
    test = tag2box.api.read(options.data, split=options.test)
    return 100 * train_and_score(options, data, test.samples, f"{name}-{seed}", labels, seed)["mean"]


def reviewed(options, count, seed):
    folder = options.out / f"review-{count}-{seed}"
    if not folder.exists():
        tag2box.review(options.out / f"tags-{seed}", n=count, format="coco", out=folder, cache=options.cache)
    images = json.loads((folder / "annotations/instances_default.json").read_bytes())["images"]
    return {image["file_name"] for image in images}


def measure_arm(options, data, arm, share, seed):
    if share is None:
        return measure(options, data, arm, arm, seed)
    count = max(1, round(share * len(data.samples)))
    if arm == "random":
        boxed = set(np.random.default_rng(seed).choice([s.name for s in data.samples if s.tags], count, replace=False))
    else:
        measure(options, data, "tags", "tags", seed)
        boxed = reviewed(options, count, seed)
    if arm == "untagged":
        data = replace(data, samples=tuple(s if s.name in boxed else replace(s, tags=None) for s in data.samples))
    return measure(options, data, f"{arm}-{count}", "boxes" if arm == "alone" else "all", seed, boxed)


def main():
    parser = training_parser(__doc__)
    parser.add_argument("--share", action="append", type=float)
    parser.add_argument("--seed", action="append", type=int)
    parser.add_argument("--only", action="append", choices=ARMS)
    options = parser.parse_args()
    data, rows = tag2box.api.read(options.data, split=options.train), {}
    for seed, arm in product(options.seed or range(3), options.only or ARMS):
        for share in [None] if arm in ("tags", "boxes") else options.share or (0.01, 0.05):
            row = f"{arm}, {share:.0%}" if share else arm
            rows.setdefault(row, []).append(measure_arm(options, data, arm, share, seed))
    print("| Labels | mAP |\n|---|---|")
    for name, values in rows.items():
        print(f"| {name} | {mean(values):.1f}" + (f" ± {stdev(values):.1f} |" if len(values) > 1 else " |"))


if __name__ == "__main__":
    main()
