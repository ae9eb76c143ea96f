"""Accuracy from tags when the training set is small, lopsided or badly tagged. The sets are cut from a boxed one.

    python benchmarks/conditions.py DATA CONDITION --out DIR [--classes A,B] [-n N] [--every N] [--set KEY=VALUE]..

    whole       the training split as it is
    per-class   N images of each class. It is scored on the test images that show one of the classes
    even        every image of the classes, and as many without. The test images are cut likewise
    common      every image of the classes, and a quarter as many without, so that 80% are tagged
    rare        50 images of the classes among N without
    distant     N images of the classes and N without, each laid among 15 without, at 2000 x 1500 px
    noisy       30% of the tags are dropped, and another 10% are swapped for a class that the image lacks

With --write, the set is saved in --out as photos and a tags.csv, and nothing is trained.
"""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
from cached import train_and_score, training_parser
from PIL import Image

import tag2box


def cut(data, condition, count, folder):
    rng = np.random.default_rng(0)
    shuffled = [data.samples[index] for index in rng.permutation(len(data.samples))]
    tagged, empty = [s for s in shuffled if s.tags], [s for s in shuffled if not s.tags]
    if condition == "per-class":
        chosen = {}
        for name in data.classes:
            chosen |= {s.name: s for s in [s for s in tagged if name in s.tags and s.name not in chosen][:count]}
        return chosen.values()
    if condition == "noisy":
        return [replace(s, tags=garbled(s.tags, data.classes, rng)) for s in data.samples]
    if condition == "distant":
        return [among(one, empty, rng, folder) for one in tagged[:count] + empty[:count]]
    if condition == "whole":
        return data.samples
    if condition == "rare":
        return tagged[:50] + empty[:count]
    return tagged + empty[: len(tagged) // (4 if condition == "common" else 1)]


def garbled(tags, classes, rng):
    draws = {name: rng.random() for name in sorted(tags)}
    wrong = [str(rng.choice(sorted(set(classes) - tags))) for draw in draws.values() if draw > 0.9]
    return frozenset([*wrong, *(name for name, draw in draws.items() if 0.3 <= draw <= 0.9)])


def among(sample, others, rng, folder):
    """In a 4 x 4 sheet that is cut open at a random place, so that its pictures do not line up with tiles."""
    sheet, size = np.zeros((4, 375, 4, 500, 3), np.uint8), np.array([500, 375])
    for place, one in enumerate([sample, *(others[index] for index in rng.integers(len(others), size=15))]):
        sheet[place // 4, :, place % 4] = Image.open(one.path).convert("RGB").resize(size.tolist())
    shift, path = rng.integers(3 * size), folder / sample.path.name
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.roll(sheet.reshape(1500, 2000, 3), shift, (1, 0))).save(path, quality=90)
    boxes = sample.objects.xyxy * np.tile(size / [sample.width, sample.height], 2) + np.tile(shift, 2)
    return replace(sample, path=path, width=2000, height=1500, objects=replace(sample.objects, xyxy=boxes.astype("f4")))


def write(samples, folder):
    folder.mkdir(parents=True)
    for sample in samples:
        shutil.copy(sample.path, folder)
    with (folder / "tags.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "tags"), *((s.path.name, ";".join(sorted(s.tags))) for s in samples)])


def main():
    parser = training_parser(__doc__)
    parser.add_argument("condition", choices=["whole", "per-class", "even", "common", "rare", "distant", "noisy"])
    parser.add_argument("--classes")
    parser.add_argument("-n", type=int, default=2000)
    parser.add_argument("--every", type=int, default=1, help="score only every Nth image")
    parser.add_argument("--labels", default="tags")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    data, test = (
        tag2box.api.read(options.data, split=s, classes=options.classes) for s in (options.train, options.test)
    )
    samples = tuple(
        sorted(cut(data, options.condition, options.n, options.out / "sheets"), key=lambda sample: sample.name)
    )
    if options.write:
        return write(samples, options.out)
    scored = [s for s in test.samples if s.tags or options.condition != "per-class"][:: options.every]
    if options.condition == "even":
        scored = cut(test, "even", 0, None)[:: options.every]
    if options.condition == "distant":
        scored = cut(test, "distant", options.n // options.every, options.out / "sheets")
    parts = [options.condition, options.classes or "all", options.n, options.recipe, options.labels, *options.set]
    name = "-".join(map(str, parts)).replace("/", "-")
    result = train_and_score(options, replace(data, samples=samples), scored, name, options.labels, seed=0)
    print(json.dumps({"run": name, "trained": len(samples), "scored": len(scored)} | result))


if __name__ == "__main__":
    main()
