import os

import pytest
from squares import write_squares

import tag2box
from tag2box.errors import Tag2BoxError
from tag2box.pipeline.torch_detector import TorchDetector


@pytest.fixture
def photos(tmp_path):
    return write_squares(tmp_path / "photos", 12, seed=4, boxes=False)


@pytest.fixture
def watched(monkeypatch):
    """The photos that the network sees. It is interrupted at the one that `stop` names."""
    state = {"seen": [], "stop": None}

    def predict(self, image, real=TorchDetector.predict, **options):
        if image.name == state["stop"]:
            raise KeyboardInterrupt
        state["seen"].append(image.name)
        return real(self, image, **options)

    monkeypatch.setattr(TorchDetector, "predict", predict)
    return state


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def predict(run, photos, place, **options):
    return [one.to_json() for one in tag2box.predict(run, photos, out=place / "drawn", csv=place / "n.csv", **options)]


def count(run, photos, place, **options):
    return len(tag2box.predict(run, photos, csv=place / "n.csv", **options))


def label(run, photos, place, **options):
    return tag2box.label(run, photos, format="coco", out=place, missing_tags="unknown", **options).boxes


@pytest.mark.parametrize("verb", [predict, count, label])
def test_resumed_work_sees_only_the_rest_and_ends_the_same(tmp_path, run, photos, watched, verb):
    wanted = verb(run, photos, tmp_path / "unbroken")
    watched["stop"] = "008.png"
    with pytest.raises(KeyboardInterrupt):
        verb(run, photos, tmp_path / "broken")
    watched.update(seen=[], stop=None)
    os.utime(photos / "002.png")
    assert verb(run, photos, tmp_path / "broken", resume=True) == wanted
    assert sorted(watched["seen"]) == ["002.png", "008.png", "009.png", "010.png", "011.png"]
    assert content(tmp_path / "broken") == content(tmp_path / "unbroken")


def test_only_the_same_work_is_resumed(tmp_path, run, photos, watched):
    watched["stop"] = "008.png"
    with pytest.raises(KeyboardInterrupt):
        predict(run, photos, tmp_path)
    watched["stop"] = None
    with pytest.raises(Tag2BoxError, match="Add --resume"):
        predict(run, photos, tmp_path)
    with pytest.raises(Tag2BoxError, match="another model or other options"):
        predict(run, photos, tmp_path, resume=True, min_score=0.9)
    assert len(predict(run, photos, tmp_path, resume=True)) == 12
    with pytest.raises(Tag2BoxError, match="already in use"):
        predict(run, photos, tmp_path, resume=True)
    with pytest.raises(Tag2BoxError, match="--out or --csv"):
        tag2box.predict(run, photos, resume=True)
