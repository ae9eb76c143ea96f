"""Time commands, and their Python calls, on generated sets of small tagged images.

    python benchmarks/commands.py --out DIR -n 100 -n 5000 [--model RUN] [--only VERB].. [--set KEY=VALUE]..

A command is a whole process. A call is timed in this one, after a first call on the smallest set has loaded the code.
`train` is `quick` with the `--set` options, and the later verbs use its model unless --model is given. `distill` takes
100 steps at the images' own size. Every cache starts empty.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import tag2box

VERBS = ("check", "anchors", "train", "predict", "label", "eval", "review", "distill", "export")
STUDENT = ["grid.steps=100", "side=140"]
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 60), "blue": (30, 60, 220)}


def write_set(folder, count):
    rng, rows = np.random.default_rng(count), [("filename", "class", "xmin", "ymin", "xmax", "ymax")]
    folder.mkdir(parents=True)
    for number in range(count):
        pixels, name = rng.integers(60, 190, (12, 16, 3), np.uint8).repeat(10, 0).repeat(10, 1), rng.choice([*COLOURS])
        x, y, width, height = rng.integers([0, 0, 30, 30], [90, 50, 70, 70])
        pixels[y : y + height, x : x + width] = COLOURS[name]
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
        rows.append((f"{number}.jpg", name, x, y, x + width, y + height))
    for kind, table in (("boxes", rows), ("tags", [("image", "tags"), *(row[:2] for row in rows[1:])])):
        with folder.with_name(f"{count}-{kind}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(table)


def arguments(verb, options, count, out):
    """As the positional and the named arguments of the call."""
    images = options.out / str(count)
    boxes, tags, named = options.out / f"{count}-boxes.csv", options.out / f"{count}-tags.csv", {"images": images}
    model = options.model or options.out / f"train-{count}-command/run"
    cached = named | {"out": out / "run", "cache": out / "cache"}
    return {
        "check": ([tags], named),
        "anchors": ([boxes], named),
        "train": ([tags], cached | {"recipe": "quick", "set": options.set}),
        "predict": ([model, images], {"csv": out / "counts.csv"}),
        "label": ([model, tags], named | {"format": "coco", "out": out}),
        "eval": ([model, boxes], named),
        "review": ([model, tags], cached | {"format": "cvat"}),
        "distill": ([model, tags], cached | {"set": STUDENT}),
        "export": ([model], {"out": out / "model.onnx"}),
    }[verb]


def as_command(verb, given, named):
    flags = [f"--{key}={one}" for key, value in named.items() for one in (value if key == "set" else [value])]
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "tag2box", verb, *given, *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{verb} failed")
    peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return f"{time.monotonic() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of processor time, {peak:.2f} GB"


def as_call(verb, given, named):
    start = time.monotonic()
    getattr(tag2box, verb)(*given, **named)
    return f"{time.monotonic() - start:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("-n", type=int, action="append", required=True)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--only", action="append", choices=VERBS)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--no-calls", action="store_true")
    options = parser.parse_args()
    for count in options.n:
        write_set(options.out / str(count), count)
    for verb in options.only or VERBS:
        if not options.no_calls:
            as_call(verb, *arguments(verb, options, min(options.n), options.out / f"{verb}-first"))
        for count in options.n:
            ways = {"command": as_command} | ({} if options.no_calls else {"call": as_call})
            for way, run in ways.items():
                took = run(verb, *arguments(verb, options, count, options.out / f"{verb}-{count}-{way}"))
                print(f"{verb}, {count} images, {way}: {took}", flush=True)


if __name__ == "__main__":
    main()
