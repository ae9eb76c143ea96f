import json

import pytest
from squares import write_squares

import tag2box
from tag2box import Tag2BoxError


def accept_predictions(file):
    tasks = json.loads(file.read_text())
    file.write_text(json.dumps([{"data": task["data"], "annotations": task["predictions"]} for task in tasks]))


@pytest.mark.parametrize(("format", "name"), [("cvat", "annotations.xml"), ("label-studio", "tasks.json")])
def test_reviewed_boxes_come_back_and_are_not_asked_for_again(tmp_path, run, brief, format, name):
    data = write_squares(tmp_path / "data", 16, seed=5, boxes=False)
    assert tag2box.review(run, data, n=4, format=format, out=tmp_path / "first").images == 4
    file = tmp_path / "first" / name
    if format == "label-studio":
        accept_predictions(file)
    boxed = {sample.name for sample in tag2box.api.read(data, boxes=file).samples if sample.objects}
    assert boxed == {path.name for path in (tmp_path / "first/images").iterdir()}
    second = tag2box.train(data, tmp_path / "run", recipe="quick", boxes=file, set=brief)
    assert second.metrics["data"]["boxed"] == 4
    tag2box.review(second, n=100, format=format, out=tmp_path / "second")
    tagged = {sample.name for sample in tag2box.api.read(data).samples if sample.tags}
    assert {path.name for path in (tmp_path / "second/images").iterdir()} == tagged - boxed


def test_a_run_from_tags_exports_the_models_boxes_and_not_the_datas(tmp_path, run, squares):
    tag2box.review(run, n=3, format="coco", out=tmp_path)
    true = {sample.name: sample.objects for sample in tag2box.api.read(squares).samples}
    for sample in tag2box.api.read(tmp_path).samples:
        assert set(sample.objects.labels) == set(true[sample.path.name].labels)
        assert not {*map(tuple, sample.objects.xyxy)} & {*map(tuple, true[sample.path.name].xyxy)}


def test_fully_boxed_data_needs_no_review(tmp_path, new_squares, brief):
    done = tag2box.train(new_squares, tmp_path / "run", set=brief)
    with pytest.raises(Tag2BoxError, match="has its boxes already"):
        tag2box.review(done, format="cvat", out=tmp_path / "out")
    with pytest.raises(Tag2BoxError, match="-n must be at least 1"):
        tag2box.review(done, n=0, format="cvat", out=tmp_path / "out")
