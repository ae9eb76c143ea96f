"""A whole run on generated scenes, for a first look."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tag2box.data.read import read_dataset
from tag2box.data.scenes import write_scenes
from tag2box.detector import Detector
from tag2box.evaluation.judging import evaluate
from tag2box.files import is_used, require_unused
from tag2box.pipeline.recipes import resolve
from tag2box.pipeline.run import Finished
from tag2box.pipeline.training import Job, train_run
from tag2box.predicting import predict_sources

TRAINING_SCENES, TEST_SCENES = 120, 30


def run_demo(out: Path | None, device: str | None, changes: Mapping[str, Any] | Sequence[str]) -> Finished:
    names = (Path("tag2box-demo" + f"-{number}" * (number > 1)) for number in count(1))
    folder = out or next(name for name in names if not is_used(name))
    require_unused(folder)
    settings, kept = resolve("default", changes), folder / "data"
    with TemporaryDirectory() as scratch:
        scenes = Path(scratch) / "data"
        write_scenes(scenes, train=TRAINING_SCENES, test=TEST_SCENES, seed=0)

        def appraise(detector: Detector) -> dict[str, Any]:
            shutil.copytree(scenes, kept)
            for _ in predict_sources(detector, [kept / "test"], out=folder / "predictions"):
                pass
            scores = evaluate(detector, read_dataset(kept / "test"), "voc")
            title = f"Box AP on {scores.images} new scenes (VOC all-point, IoU 0.5)"
            return {"compared": {title: scores.per_class | {"mean": scores.mean}}}

        origin = {"data": str((kept / "train").absolute()), "reading": {}}
        job = Job(folder, "default", settings, "tags", 0, device, Path(scratch) / "cache", False, origin)
        return train_run(read_dataset(scenes / "train"), job, appraise)
