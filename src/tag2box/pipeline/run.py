"""The run folder: what was asked for, the finished stages, and the results."""

import json
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from tag2box.errors import Tag2BoxError
from tag2box.files import PARTIAL_PREFIX, is_used, write_bytes, write_json
from tag2box.pipeline.team import Team
from tag2box.stored import MODEL_FILE, REPORT_FILE, require_format

RUN_FORMAT = 1
RECORD_FILE, METRICS_FILE, STAGES, EXAMPLES = "run.json", "metrics.json", "stages", "examples"

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Run:
    folder: Path
    seed: int
    team: Team
    metrics: dict[str, Any] = field(default_factory=dict)  # which each stage adds to
    seconds: dict[str, float] = field(default_factory=dict)  # spent in each stage by this process
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # stage -> loss term -> values

    def rng(self, stage: str, *keys: int) -> np.random.Generator:
        """All randomness derives from the seed, the stage and keys such as the step and the image."""
        return np.random.default_rng([self.seed, zlib.crc32(stage.encode()), *keys])

    @contextmanager
    def seeded(self, stage: str, *keys: int) -> Iterator[None]:
        """Seed torch for this block, and leave the caller's own random state as it was."""
        device = self.team.device
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            torch.manual_seed(int(self.rng(stage, *keys).integers(2**62)))
            yield

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.monotonic() - start, 1)

    def _path(self, name: str) -> Path:
        return self.folder / STAGES / f"{name.replace(' ', '-')}.safetensors"

    def save(self, name: str, tensors: Tensors) -> None:
        if self.team.leads:
            write_bytes(self._path(name), save({k: v.detach().cpu().contiguous() for k, v in tensors.items()}))

    def load(self, name: str) -> Tensors | None:
        def read() -> Tensors | None:
            try:
                with safe_open(self._path(name), "pt") as file:
                    return {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            except FileNotFoundError, SafetensorError:  # a power cut can empty a file, which is then made again
                return None

        return self.team.from_leader(read)

    def results(self) -> dict[str, Any]:
        return self.metrics | {"seconds": self.seconds, "curves": self.curves}

    def finish(self) -> Finished:
        """The metrics file marks the run as finished, after which its stages are of no use."""
        metrics = self.results()
        if self.team.leads:
            write_json(self.folder / METRICS_FILE, metrics)
            shutil.rmtree(self.folder / STAGES, ignore_errors=True)
            for leftover in self.folder.rglob(f"{PARTIAL_PREFIX}*"):
                leftover.unlink()
        return Finished(self.folder, metrics)


@dataclass(frozen=True)
class Finished:
    """A finished run, and the content of its metrics file. It can stand for its folder's path."""

    folder: Path
    metrics: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Finished:
        return cls(folder, json.loads((folder / METRICS_FILE).read_bytes()))

    def __fspath__(self) -> str:
        return str(self.folder)

    def to_json(self) -> dict[str, Any]:
        return {"run": str(self.folder)} | {key: value for key, value in self.metrics.items() if key != "curves"}

    def text(self) -> str:
        def percent(value: float | None) -> str:
            return "n/a" if value is None else f"{100 * value:.1f}"

        tags = self.metrics["held_out_tags"]
        width = max(map(len, ["class", *tags]))
        lines = [f"Tags predicted on {self.metrics['images']['held_out']} held-out images. This is not box accuracy."]
        lines.append(f"  {'class':<{width}}  threshold  images  missed %  others  false alarms %")
        for name, row in tags.items():
            misses = f"{row['threshold']:>9.3g}  {row['images']:>6}  {percent(row['missed']):>8}"
            lines.append(f"  {name:<{width}}  {misses}  {row['images_without']:>6}  {percent(row['false_alarms']):>14}")
        if unproven := self.metrics.get("target_recall", {}).get("unproven"):
            lines.append(f"The target recall is not assured for {', '.join(unproven)}. Add images, or raise hold_out.")
        for title, scores in self.metrics.get("compared", {}).items():
            lines.append(f"{title}: " + ", ".join(f"{name} {percent(value)}" for name, value in scores.items()))
        if small := self.metrics.get("smallest_object"):
            within = " x ".join(map(str, small["photo"]))
            lines.append(
                f"The smallest object that it can find is about {small['pixels']} px wide in a {within} photo."
            )
        if suspects := self.metrics.get("suspect_tags", {}).get("count"):
            lines.append(f"{suspects:,} tags may be wrong or missing. The report lists them.")
        pictures = next(self.folder / name for name in ("predictions", EXAMPLES) if (self.folder / name).exists())
        lines.append(f"The model is in {self.folder}, and pictures of its detections are in {pictures}.")
        return "\n".join([*lines, f"Open {self.folder / REPORT_FILE} to see what it learned."])


def is_finished(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (RECORD_FILE, METRICS_FILE, MODEL_FILE))


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD_FILE
    try:
        record = json.loads(path.read_bytes())
        require_format(path, record["format"], RUN_FORMAT)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Tag2BoxError(
            f"{folder} is not a run folder: it has no readable {RECORD_FILE}. Give a run's --out."
        ) from error
    return record


def require_free(folder: Path, resume: bool) -> None:
    if is_used(folder) and not (resume and (folder / RECORD_FILE).is_file()):
        remedy = ", or add --resume to continue that run" if (folder / RECORD_FILE).is_file() else ""
        raise Tag2BoxError(
            f"{folder} is already in use, and nothing is ever overwritten. Choose another --out{remedy}."
        )


def open_run(folder: Path, asked: dict[str, Any], origin: dict[str, Any], resume: bool, team: Team) -> Run:
    """Start a run, or continue one. `asked` decides the result, so it must not change; `origin` may."""

    def claim() -> None:
        require_free(folder, resume)
        if is_used(folder):
            changed = _differences(read_record(folder), json.loads(json.dumps(asked)))
            if changed:
                raise Tag2BoxError(
                    f"{folder} cannot be resumed, because it began differently: {'; '.join(changed[:5])}. "
                    "Repeat the first command with --resume, or choose another --out."
                )
        write_json(folder / RECORD_FILE, {"format": RUN_FORMAT} | asked | origin)

    team.from_leader(claim)
    return Run(folder, asked["seed"], team)


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    found = []
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            found += _differences(old[key], value, f"{prefix}{key}.")
        elif old.get(key) != value:
            found.append(f"{prefix}{key} was {old.get(key)} and is now {value}")
    return found
