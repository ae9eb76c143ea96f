import errno
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
import torch
from conftest import TINY_VIT, write_backbone
from PIL import Image
from safetensors.torch import load_file
from squares import as_options, model_bytes, write_squares

import tag2box
from tag2box import Tag2BoxError
from tag2box.pipeline import cache, grid_stage, loop


@pytest.fixture
def data(tmp_path):
    return write_squares(tmp_path / "data", 20, seed=0, boxes=False)


def fill_disk_at(patch, write, folder):
    """The given write into `folder` stops half way. Returns the names of the writes so far."""
    real, seen = Path.replace, []

    def replace(partial, target):
        if folder in target.parents:
            seen.append(target.name)
            if len(seen) > write:
                partial.write_bytes(partial.read_bytes()[:50])
                raise OSError(errno.ENOSPC, "No space left on device")
        return real(partial, target)

    patch.setattr(Path, "replace", replace)
    return seen


@pytest.mark.parametrize("verb", ["train", "distill"])
def test_a_full_disk_at_any_write_ends_in_the_same_model(tmp_path, data, brief, run, resnet, monkeypatch, verb):
    def go(out):
        if verb == "train":
            return tag2box.train(data, out, recipe="quick", resume=True, set=brief)
        return tag2box.distill(
            run.folder, data, out=out, resume=True, set={"backbone": resnet, "side": 96, "grid.steps": 4}
        )

    go(tmp_path / "unbroken")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    stopped_at = set()
    for attempt in count():  # each attempt rewrites the record, gets one write further, and fails
        with monkeypatch.context() as patch:
            seen = fill_disk_at(
                patch, {0: 0}.get(attempt, 2 if "model.safetensors" not in stopped_at else 99), tmp_path / "run"
            )
            try:
                go(tmp_path / "run")
                break
            except OSError:
                stopped_at.add(seen[-1])
    stages = {"class-maps", "refinement"} if verb == "train" else set()
    assert {f"{name}.safetensors" for name in {*stages, "grid-detector", "model"}} | {"run.json"} <= stopped_at
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "unbroken")


def test_a_killed_process_resumes_to_the_same_model(tmp_path, data, brief):
    settings = brief | {"weak.steps": 40}
    line = [sys.executable, "-m", "tag2box", "train", data, "--out", tmp_path / "run", "--recipe", "quick"]
    with subprocess.Popen([*line, *as_options(settings)], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("run/stages/class-maps*")):
            time.sleep(0.005)
        process.kill()
    with pytest.raises(Tag2BoxError, match="--resume"):
        tag2box.load(tmp_path / "run")
    with pytest.raises(Tag2BoxError, match="seed was 0 and is now 1"):
        tag2box.train(data, tmp_path / "run", recipe="quick", resume=True, seed=1, set=settings)
    for name in ("run", "unbroken"):
        tag2box.train(data, tmp_path / name, recipe="quick", resume=True, set=settings)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "unbroken")


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(tmp_path, squares, brief, monkeypatch):
    real, calls = grid_stage.grid_loss, count()
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(
        grid_stage, "grid_loss", lambda *given: {"box": real(*given)["box"] * (torch.nan if next(calls) == 2 else 1)}
    )
    with pytest.raises(Tag2BoxError, match="finite at step 3"):
        tag2box.train(squares, tmp_path / "run", set=brief)
    state = load_file(tmp_path / "run/stages/grid-detector.safetensors")
    assert state["step/step"] == 2
    assert all(value.isfinite().all() for value in state.values())


@pytest.fixture
def written(monkeypatch):
    """Counts the cache entries that are written, by kind."""
    counts, real = Counter(), cache.write_bytes
    monkeypatch.setattr(cache, "write_bytes", lambda p, c: (counts.update([p.parts[-3].split("-")[0]]), real(p, c)))
    return counts


def test_masks_are_reused_while_the_class_maps_and_the_segmenter_stay(tmp_path, data, brief, written):
    runs = count()

    def segmented(seed=0, **changes):
        written.clear()
        settings = brief | {"hold_out": 0} | changes
        tag2box.train(data, tmp_path / str(next(runs)), seed=seed, cache=tmp_path / "cache", set=settings)
        return written["masks"]

    assert segmented() == 20
    assert segmented() == 0
    assert model_bytes(tmp_path / "0") == model_bytes(tmp_path / "1")
    assert segmented(seed=1, **{"grid.rate": 0.001}) == 0
    assert segmented(**{"segmenter.points": 1}) == 20
    assert segmented(**{"class_maps.rate": 0.001}) == 20


def test_the_cache_reuses_what_still_holds_and_nothing_else(tmp_path, data, brief, written):
    runs = count()

    def computed(**changes):
        written.clear()
        tag2box.train(data, tmp_path / str(next(runs)), recipe="quick", cache=tmp_path / "cache", set=brief | changes)
        return written["features"], written["regions"]

    assert computed() == (20, 20)
    entries = sorted(tmp_path.glob("cache/features*/*/*"))
    entries[0].write_bytes(b"")
    entries[1].write_bytes(entries[1].read_bytes()[:-1] + b"\x55")
    assert computed() == (2, 0)
    assert model_bytes(tmp_path / "0") == model_bytes(tmp_path / "1")

    (data / "000.png").rename(data / "renamed.png")
    (data / "tags.csv").write_text((data / "tags.csv").read_text().replace("red", "rouge").replace("000", "renamed"))
    assert computed(**{"weak.rate": 0.001}) == (0, 0)
    Image.open(data / "001.png").transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(data / "001.png")
    assert computed() == (1, 1)
    assert computed(side=112) == (20, 20)
    assert computed(backbone=write_backbone(tmp_path / "other", "vit_small_patch14_reg4_dinov2", TINY_VIT, 1)) == (
        20,
        20,
    )


def test_two_runs_share_one_cache_at_once(tmp_path, data, brief):
    line = [sys.executable, "-m", "tag2box", "train", data, "--recipe", "quick", "--cache", tmp_path / "cache"]
    processes = [subprocess.Popen([*line, "--out", tmp_path / name, *as_options(brief)]) for name in "ab"]
    assert [process.wait(200) for process in processes] == [0, 0]
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b")


def test_the_cache_is_shown_and_cleared_without_touching_other_files(tmp_path, data, brief):
    folder = tmp_path / "cache"
    (folder / "holiday-photos").mkdir(parents=True)
    (folder / "holiday-photos/a.entry").write_text("mine")
    tag2box.train(data, tmp_path / "run", recipe="quick", cache=folder, set=brief)
    assert [shelf["entries"] for shelf in tag2box.cache(cache=folder).shelves.values()] == [20, 18, 20, 20]
    assert tag2box.cache(cache=folder, clear=True).shelves == {}
    assert [path.name for path in folder.rglob("*")] == ["holiday-photos", "a.entry"]


def test_a_disk_that_is_too_full_is_refused_before_any_work(tmp_path, data, brief, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 1000))
    with pytest.raises(Tag2BoxError, match=r"needs .* GB more"):
        tag2box.train(data, tmp_path / "run", recipe="quick", cache=tmp_path / "cache", set=brief)
    assert not (tmp_path / "cache").exists()
    assert not (tmp_path / "run").exists()


def test_a_full_disk_at_a_write_of_masks_ends_in_the_same_model(tmp_path, data, brief, monkeypatch):
    def go(name):
        return tag2box.train(
            data, tmp_path / name, recipe="quick", cache=tmp_path / f"{name}-cache", resume=True, set=brief
        )

    wanted = model_bytes(go("unbroken").folder)
    (masks,) = (tmp_path / "unbroken-cache").glob("masks-*")
    with monkeypatch.context() as patch:
        fill_disk_at(patch, 3, tmp_path / "run-cache" / masks.name)
        with pytest.raises(OSError, match="No space"):
            go("run")
    assert model_bytes(go("run").folder) == wanted
