"""YOLO text: `data.yaml`, and `images/` beside `labels/`, each with a folder per split."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import yaml

from tag2box.data.samples import Sample
from tag2box.data.writers.parts import Box, boxes_of
from tag2box.errors import Tag2BoxError
from tag2box.files import write_bytes

SPLITS = ("train", "val", "test")
VAL_EVERY = 10


def write(samples: Sequence[Sample], classes: Sequence[str], folder: Path) -> list[Path]:
    class_ids = {name: index for index, name in enumerate(classes)}
    splits = _assign_splits(samples)
    for sample, split in zip(samples, splits, strict=True):
        rows = "".join(_row(box, class_ids[box.label], sample) for box in boxes_of(sample))
        write_bytes(folder / "labels" / split / f"{PurePosixPath(sample.name).stem}.txt", rows.encode())
    lines = [f"{split}: images/{split}\n" for split in SPLITS if split in splits]
    lines += [f"nc: {len(classes)}\n", "names:\n", yaml.safe_dump(list(classes), default_style='"', allow_unicode=True)]
    write_bytes(folder / "data.yaml", "".join(lines).encode())
    return [folder / "images" / split / sample.name for sample, split in zip(samples, splits, strict=True)]


def _row(box: Box, class_id: int, sample: Sample) -> str:
    centre = (box.x1 + box.x2) / 2 / sample.width, (box.y1 + box.y2) / 2 / sample.height
    size = (box.x2 - box.x1) / sample.width, (box.y2 - box.y1) / sample.height
    return f"{class_id} {' '.join(f'{value:.7f}' for value in (*centre, *size))}\n"


def _assign_splits(samples: Sequence[Sample]) -> list[str]:
    """Keep the data's own splits. Trainers need both train and val, so a missing one is drawn from the rest by name."""
    if len(samples) < 2:
        raise Tag2BoxError(
            f"YOLO needs an image to train on and one to validate on, and only {samples[0].path} can be written. "
            "Add images, or choose another --format."
        )
    splits = [next((split for split in SPLITS if split in sample.splits), "train") for sample in samples]
    if "train" in splits and "val" in splits:
        return splits
    if len(splits) - splits.count("test") < 2:
        splits = ["val"] * len(splits)
    pool = [index for index, split in enumerate(splits) if split != "test"]
    pool.sort(key=lambda index: hashlib.sha256(samples[index].name.encode()).digest())
    pool.sort(key=lambda index: not any(boxes_of(samples[index])))  # so that even a val of one has a box to score
    for rank, index in enumerate(pool):
        splits[index] = "train" if rank % VAL_EVERY else "val"
    return splits
