"""Red and blue boxes on noise: a data set that even a random backbone can learn."""

import csv
import subprocess
import sys

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 30, 30), "blue": (30, 60, 220)}


def write_squares(folder, count, seed, classes=tuple(COLOURS), boxes=True, shift=0):
    """With a CSV of boxes, or else of tags. `shift` falsifies the boxes and leaves the images as they are."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    box_rows, tag_rows = [["filename", "class", "xmin", "ymin", "xmax", "ymax"]], [["image", "tags"]]
    for number in range(count):
        width, height = (168, 112) if number % 3 else (140, 140)
        pixels, name, tags = rng.integers(110, 140, (height, width, 3), np.uint8), f"{number:03}.png", []
        for half, label in zip(rng.permutation(2), classes, strict=False):
            if rng.random() < 0.55:
                w, h = rng.integers(36, 56), rng.integers(40, 80)
                x, y = half * width // 2 + rng.integers(2, width // 2 - w - 6), rng.integers(4, height - h - 6)
                pixels[y : y + h, x : x + w] = COLOURS[label]
                box_rows.append([name, label, x + shift, y + shift, x + w, y + h])
                tags.append(label)
        if not tags:
            box_rows.append([name, "", "", "", "", ""])
        tag_rows.append([name, ";".join(tags)])
        Image.fromarray(pixels).save(folder / name)
    with (folder / ("boxes.csv" if boxes else "tags.csv")).open("w", newline="") as file:
        csv.writer(file).writerows(box_rows if boxes else tag_rows)
    return folder


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def command(*arguments, **options):
    line = [sys.executable, "-m", "tag2box", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def model_bytes(run):
    return (run / "model.safetensors").read_bytes()
