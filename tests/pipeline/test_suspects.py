import csv
import json

import numpy as np
import pytest
from squares import command, write_squares

import tag2box
from tag2box.errors import Tag2BoxError
from tag2box.pipeline import training
from tag2box.pipeline.suspects import likeness


@pytest.fixture(scope="module")
def garbled(tmp_path_factory):
    """The folder, the images that lost their "red", and those that gained a "blue"."""
    folder = write_squares(tmp_path_factory.mktemp("data") / "garbled", 120, seed=3, boxes=False)
    with (folder / "tags.csv").open() as file:
        tags = {name: set(filter(None, cell.split(";"))) for name, cell in list(csv.reader(file))[1:]}
    lost = [name for name in tags if "red" in tags[name]][:14]
    gained = [name for name in tags if "blue" not in tags[name] and name not in lost][:5]
    rows = [(n, ";".join(t - {"red"} if n in lost else t | {"blue"} if n in gained else t)) for n, t in tags.items()]
    with (folder / "tags.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "tags"), *rows])
    return folder, set(lost), set(gained)


@pytest.mark.parametrize("missing_tags", ["absent", "unknown"])
def test_bad_tags_are_listed_and_teach_no_lie(tmp_path, garbled, small, monkeypatch, missing_tags):
    (folder, lost, gained), taught = garbled, {}

    def spy(run, store, data, labels, *others, real=training.train_grid_detector):
        for photo, one in zip(data.photos, labels, strict=True):
            taught[photo.name] = {data.classes[index] for index in one.classes}
        return real(run, store, data, labels, *others)

    monkeypatch.setattr(training, "train_grid_detector", spy)
    changes = small | {"hold_out": 0, "class_maps.steps": None, "weak.steps": 4, "grid.steps": 4}
    run = tag2box.train(folder, tmp_path / "run", recipe="quick", missing_tags=missing_tags, set=changes)
    listed = {(one["image"], one["tag"], one["seems"]) for one in run.metrics["suspect_tags"]["likeliest"]}
    assert {(name, "blue", "wrong") for name in gained} <= listed
    found = {name for name, *rest in listed if rest == ["red", "missing"]}
    assert found <= lost
    assert len(found) >= 10
    assert len(listed) <= len(lost) + len(gained)
    assert not any("blue" in taught.get(name, ()) for name in gained)
    assert {"red" in taught[name] for name in found} == {missing_tags == "unknown"}
    assert f"<bdi>{min(gained)}</bdi></td><td><bdi>blue</bdi></td><td>wrong" in (run.folder / "report.html").read_text()
    assert "may be wrong or missing" in run.text()


def test_no_tag_is_doubted_where_the_maps_cannot_tell():
    rng = np.random.default_rng(0)
    tags = np.column_stack([np.arange(200) < 100, np.arange(200) < 100, np.arange(200) < 5]).astype(np.int8)
    like = likeness(rng.normal(size=(200, 3)) + tags * [10, 1, 10], tags)
    assert np.isnan(like).all(0).tolist() == [False, True, True]
    assert like[:100, 0].min() > 0.6 > 0.4 > like[100:, 0].max()


def test_many_missing_tags_do_not_hide_themselves():
    rng = np.random.default_rng(0)
    present, tags = np.arange(1000) < 550, (np.arange(1000) < 250).astype(np.int8)
    like = likeness((rng.normal(size=1000) + 7 * present)[:, None], tags[:, None])[:, 0]
    assert (like[250:550] > 0.7).mean() > 0.9
    assert not (like[550:] > 0.7).any()


def test_label_boxes_an_untagged_class_only_if_tags_may_be_missing(tmp_path, garbled, run):
    folder, lost, _ = garbled

    def with_red(out):
        lines = map(json.loads, command("check", out, "--list").stdout.splitlines())
        return {line["image"].split("/")[-1] for line in lines if "red" in line["tags"]} & lost

    tag2box.label(run, folder, format="coco", out=tmp_path / "absent")
    tag2box.label(run, folder, format="coco", out=tmp_path / "unknown", missing_tags="unknown")
    assert not with_red(tmp_path / "absent")
    assert len(with_red(tmp_path / "unknown")) >= 12
    with pytest.raises(Tag2BoxError, match="absent or unknown"):
        tag2box.label(run, folder, format="coco", out=tmp_path / "other", missing_tags="maybe")
