import dataclasses
import json
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from squares import model_bytes, write_squares

import tag2box
from tag2box import Tag2BoxError
from tag2box.data.tagged import Photo, TaggedPhotos


def test_tags_alone_teach_boxes(run, new_squares):
    assert tag2box.eval(run.folder, new_squares).mean > 0.8


def test_the_default_thresholds_draw_about_one_box_for_each_object(run, new_squares):
    drawn = sum(len(result.detections) for result in tag2box.predict(run.folder, new_squares))
    true = sum(len(sample.tags) for sample in tag2box.api.read(new_squares).samples)
    assert drawn == pytest.approx(true, rel=0.25)


def test_a_run_folder_holds_its_settings_metrics_model_and_pictures(run):
    names = sorted(path.name for path in run.folder.iterdir())
    assert names == ["examples", "metrics.json", "model.safetensors", "report.html", "run.json"]
    record = json.loads((run.folder / "run.json").read_text())
    assert (record["format"], record["recipe"], record["settings"]["segmenter"]) == (1, "quick", None)
    assert run.metrics["images"]["held_out"] >= 6
    assert len(list((run.folder / "examples").glob("*.jpg"))) == run.metrics["images"]["held_out"]
    stored = tag2box.load(run.folder / "model.safetensors").thresholds
    assert stored.tolist() == pytest.approx([row["threshold"] for row in run.metrics["held_out_tags"].values()])


def test_one_class_and_images_without_it(tmp_path, small):
    data = write_squares(tmp_path / "data", 60, seed=2, classes=["red"], boxes=False)
    tag2box.train(data, tmp_path / "run", recipe="quick", set=small)
    test = write_squares(tmp_path / "test", 20, seed=3, classes=["red"])
    assert tag2box.eval(tmp_path / "run", test).mean > 0.8


def test_boxes_teach_directly(tmp_path, squares, new_squares, small):
    done = tag2box.train(squares, tmp_path / "run", set=small)
    assert list(done.metrics["curves"]) == ["grid detector"]
    assert tag2box.eval(done.folder, new_squares).mean > 0.9


def test_a_few_drawn_boxes_join_the_tags(tmp_path, squares, brief):
    data = write_squares(tmp_path / "data", 20, seed=0, boxes=False)
    rows = [f"003.png,red,{x},10,{x + 9},20" for x in range(0, 120, 10)]
    (tmp_path / "few.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    done = tag2box.train(data, tmp_path / "run", recipe="quick", boxes=tmp_path / "few.csv", set=brief)
    assert {"judge", "refinement"} <= done.metrics["curves"].keys()
    assert done.metrics["boxes_taught"]["red"] > 12


def test_many_unlabelled_photos_are_tagged_by_the_model_and_teach_too(tmp_path, new_squares, small, brief):
    data = write_squares(tmp_path / "data", 100, seed=4, boxes=False)
    (data / "tags.csv").write_text("\n".join((data / "tags.csv").read_text().splitlines()[:25]))
    done = tag2box.train(data, tmp_path / "run", recipe="quick", set=small)
    assert sum(done.metrics["images"].values()) == 24
    assert done.metrics["model_tagged"] > 25
    assert sum(done.metrics["boxes_taught"].values()) > 50
    assert tag2box.eval(done.folder, new_squares).mean > 0.8
    for name, limit in (("untagged", 0), ("max_images", 40)):
        assert "model_tagged" not in tag2box.train(data, tmp_path / name, set=brief | {name: limit}).metrics


def test_a_run_from_tags_never_sees_a_box(tmp_path, brief):
    assert {field.name for kind in (TaggedPhotos, Photo) for field in dataclasses.fields(kind)} == {
        "classes", "photos", "tags", "name", "path", "size", "digest", "group",
    }  # fmt: skip
    for name, shift in (("true", 0), ("false", 20)):
        data = write_squares(tmp_path / name, 16, seed=0, shift=shift)
        tag2box.train(data, tmp_path / f"run-{name}", recipe="quick", labels="tags", set=brief)
    assert model_bytes(tmp_path / "run-true") == model_bytes(tmp_path / "run-false")


def test_the_seed_decides_the_model_and_leaves_the_callers_state(tmp_path, squares, brief, sam):
    settings = brief | {"segmenter.model": sam, "segmenter.side": 64, "segmenter.points": 2}
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        tag2box.train(
            squares, tmp_path / name, labels="tags", seed=seed, cache=tmp_path / f"{name}.cache", set=settings
        )
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b") != model_bytes(tmp_path / "c")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("teacher", ["wsddn", "both"])
def test_wsddn_can_teach_the_first_branch(tmp_path, squares, new_squares, small, teacher):
    settings = small | {"weak.refinement.teacher": teacher, "weak.steps": 200, "grid.steps": 5}
    done = tag2box.train(squares, tmp_path / "run", recipe="quick", labels="tags", set=settings)
    losses = done.metrics["curves"]["refinement"]["wsddn"]
    assert np.mean(losses[-10:]) < np.mean(losses[:10]) / 2
    assert min(done.metrics["boxes_taught"].values()) > 20


@pytest.mark.parametrize("recipe", ["yolov2", "yolov1"])
def test_yolo_learns_from_pixels(tmp_path, squares, new_squares, resnet, recipe):
    settings = {"backbone": resnet, "side": 128, "grid.steps": 220, "grid.width": 48, "grid.rate": 6e-3}
    tag2box.train(squares, tmp_path / "run", recipe=recipe, set=settings | {"grid.terms.warm_up_images": 100})
    assert tag2box.eval(tmp_path / "run", new_squares).mean > 0.6


def test_a_student_learns_from_untagged_photos_and_ships(tmp_path, run, squares, new_squares, resnet):
    shutil.copytree(squares, tmp_path / "photos", ignore=shutil.ignore_patterns("*.csv"))
    settings = {"backbone": resnet, "side": 140, "grid.steps": 160, "grid.batch": 8, "grid.width": 48}
    settings |= {"grid.train_early": "true", "grid.grow_from": 1, "grid.backbone_rate": 1}
    student = tag2box.distill(run.folder, tmp_path / "photos", out=tmp_path / "student", set=settings)
    expected = tag2box.eval(student.folder, new_squares).mean
    assert expected > 0.7
    tag2box.export(student.folder, tmp_path / "student.onnx")
    assert tag2box.eval(tmp_path / "student.onnx", new_squares).mean == pytest.approx(expected, abs=0.01)


def test_distill_compares_teacher_and_student_on_the_runs_own_data(tmp_path, run, resnet):
    student = tag2box.distill(run.folder, out=tmp_path / "s", set={"backbone": resnet, "side": 96, "grid.steps": 2})
    by_tags, by_boxes = student.metrics["compared"].values()
    assert by_tags["teacher"] > by_tags["student"]
    assert by_boxes["teacher"] > by_boxes["student"]
    assert "teacher" in student.text()


def test_nothing_is_written_into_the_data_or_over_a_run(tmp_path, run, squares, brief):
    before, model = sorted(squares.rglob("*")), model_bytes(run.folder)
    with pytest.raises(Tag2BoxError, match=r"another --out, or add --resume"):
        tag2box.train(squares, run.folder, set=brief)
    with pytest.raises(Tag2BoxError, match="--out outside"):
        tag2box.train(squares, squares / "run", set=brief)
    with pytest.raises(Tag2BoxError, match="--cache outside"):
        tag2box.train(squares, tmp_path / "run", cache=squares / "cache", set=brief)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(Tag2BoxError, match="already in use"):
        tag2box.train(squares, tmp_path, resume=True, set=brief)
    tag2box.train(squares, run.folder, resume=True, set=brief)
    assert (sorted(squares.rglob("*")), model_bytes(run.folder)) == (before, model)


def test_an_image_that_fails_only_when_decoded_is_skipped_and_listed(tmp_path, brief):
    data = write_squares(tmp_path / "data", 16, seed=0, boxes=False)
    Image.open(data / "001.png").save(data / "001.png", "BMP")
    (data / "001.png").write_bytes((data / "001.png").read_bytes()[:9000])
    assert list(tag2box.train(data, tmp_path / "run", recipe="quick", set=brief).metrics["skipped"]) == ["001.png"]


@pytest.mark.parametrize("size", [(1, 1), (3000, 8), (9, 2000)])
def test_any_shape_of_image_is_predicted_within_its_bounds(run, size):
    found = tag2box.load(run.folder).predict(Image.new("RGB", size, "red"), min_score=0)
    assert (found.width, found.height) == size
    assert ((found.xyxy >= 0) & (found.xyxy <= size * 2)).all()


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_an_earlier_format_opens_and_predicts_the_same(tmp_path, squares, brief, version):
    new = tag2box.train(squares, tmp_path / "run", labels="boxes", set=brief).folder / "model.safetensors"
    with safe_open(new, "pt") as file:
        card = json.loads(file.metadata()["tag2box"]) | {"format": version}
    del card["network"]["backbone"]["overview"]
    if version == 1:
        del card["network"]["backbone"]["tiles"], card["network"]["shape"]["class_maps"]
    save_file(load_file(new), tmp_path / "old.safetensors", {"tag2box": json.dumps(card)})
    old, wanted = (
        tag2box.load(m).predict(squares / "001.png", min_score=0) for m in (tmp_path / "old.safetensors", new)
    )
    assert len(old)
    assert old.to_json() == wanted.to_json()


def test_the_time_and_the_disk_are_told_before_any_work(tmp_path, squares, brief, capsys, monkeypatch):
    monkeypatch.setattr("tag2box.pipeline.training.prepare", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        tag2box.train(squares, tmp_path / "run", recipe="quick", labels="tags", set=brief)
    assert re.search(r"needs [\d.]+ GB more.*\nTraining should take about \d+ min", capsys.readouterr().err)
