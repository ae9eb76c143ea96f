import csv
import io
import json

import pytest
from small_data import boxes, make, refusal, tags

from tag2box.data.read import read_dataset

RECTANGLE = {"x": 10, "y": 10, "width": 20, "height": 60}
SIZE = {"original_width": 100, "original_height": 50}


def choices(*names):
    return {"result": [{"type": "choices", "from_name": "choice", "value": {"choices": names}}]}


def rectangle(**changes):
    value = {**RECTANGLE, "rectanglelabels": ["cat"], **changes}
    return {"result": [{"type": "rectanglelabels", **SIZE, "value": value}]}


def task(image, *annotations, **more):
    return {"data": {"image": image}, "annotations": annotations, **more}


def test_label_studio_json(tmp_path):
    tasks = [
        task(
            "/data/upload/3/0a1b2c3d-my_photo_1.jpg", choices("cat", "dog"), {**choices("owl"), "was_cancelled": True}
        ),
        task("/data/local-files/?d=pics/b%20b.jpg", {"result": []}),
        task("https://example.org/c.jpg?token=1", predictions=[choices("cat")]),
        task("d.jpg", {**choices("cat"), "was_cancelled": True}),
    ]
    make(tmp_path, "my photo (1).jpg", "b b.jpg", "c.jpg", "d.jpg", files={"export.json": tasks})
    assert tags(tmp_path) == {"my photo (1).jpg": ["cat", "dog"], "b b.jpg": [], "c.jpg": None, "d.jpg": None}
    assert not read_dataset(tmp_path).skipped


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_label_studio_flat_exports(tmp_path, suffix):
    answers = {"a": "cat", "b": {"choices": ["cat", "dog"]}, "c": [{**RECTANGLE, **SIZE, "rectanglelabels": ["cat"]}]}
    rows = [
        {"annotation_id": n, "annotator": 1, "id": n, "image": f"/data/upload/1/0a1b2c3d-{name}.jpg", "pet": answer}
        for n, (name, answer) in enumerate(answers.items(), 1)
    ]
    rows.append({"annotation_id": "", "annotator": "", "id": 4, "image": "d.jpg", "pet": ""})
    text = io.StringIO()
    cells = [[value if isinstance(value, str) else json.dumps(value) for value in row.values()] for row in rows]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([rows[0], *cells])
    content = text.getvalue() if suffix == "csv" else rows
    make(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg", files={f"export.{suffix}": content})
    assert list(tags(tmp_path).values()) == [["cat"], ["cat", "dog"], ["cat"], None]
    assert boxes(tmp_path)["c.jpg"] == [("cat", 10, 5, 30, 35)]


def test_label_studio_regions(tmp_path):
    parts = [{}, {"labels": ["dog"]}, {"choices": ["asleep"]}]
    spread = {"result": [{"id": "r", **SIZE, "value": {**RECTANGLE, **part}} for part in parts]}
    tasks = [task("a.jpg", rectangle()), task("b.jpg", rectangle(x=50, rotation=90)), task("c.jpg", spread)]
    make(tmp_path, "a.jpg", "b.jpg", "c.jpg", files={"export.json": tasks})
    assert list(boxes(tmp_path).values()) == [
        [("cat", 10, 5, 30, 35)],
        [("cat", 20, 5, 50, 25)],
        [("dog", 10, 5, 30, 35)],
    ]
    assert read_dataset(tmp_path).classes == ("cat", "dog")


def test_two_label_studio_annotations_must_agree(tmp_path):
    make(tmp_path, "a.jpg", files={"export.json": [task("a.jpg", choices("cat"), choices("dog"))]})
    assert "annotation 2 (Label Studio) disagree" in refusal(tmp_path)
    make(tmp_path, files={"export.json": [task("a.jpg", choices("cat"), {**choices("dog"), "ground_truth": True})]})
    assert tags(tmp_path) == {"a.jpg": ["dog"]}


def test_cvat_tags_and_shapes(tmp_path):
    xml = """<annotations><meta><job><labels><label><name>owl</name>
      <attributes><attribute><name>difficult</name></attribute></attributes></label></labels></job></meta>
    <image name="a.jpg" width="100" height="50">
      <tag label="dog"/><box label="cat" xtl="10" ytl="5" xbr="30" ybr="35"/></image>
    <image name="b.jpg"><tag label="dog"/></image>
    <image name="c.jpg"/>
    <image name="d.jpg"><polygon label="cat" points="1,2;9,2;5,8"/><ellipse label="cat" cx="9" cy="9" rx="4" ry="2"/>
      <box label="dog" xtl="10" ytl="20" xbr="30" ybr="30" rotation="90">
        <attribute name="difficult">true</attribute></box>
    </image></annotations>"""
    dataset = read_dataset(make(tmp_path, *(f"images/{name}.jpg" for name in "abcd"), files={"annotations.xml": xml}))
    assert dataset.classes == ("cat", "dog", "owl")
    assert [sample.tags for sample in dataset.samples] == [{"cat", "dog"}, {"dog"}, set(), {"cat"}]
    assert [sample.objects is None for sample in dataset.samples] == [False, True, False, False]
    assert boxes(tmp_path)["images/d.jpg"] == [("cat", 1, 2, 9, 8), ("cat", 5, 7, 13, 11), ("dog", 15, 15, 25, 35)]


def test_cvat_subsets_are_splits(tmp_path):
    images = (
        f'<image name="a.jpg" subset="{s}"><tag label="{t}"/></image>' for s, t in (("Train", "x"), ("Validation", "y"))
    )
    files = {"annotations.xml": f"<annotations>{''.join(images)}</annotations>"}
    make(tmp_path, "images/Train/a.jpg", "images/Validation/a.jpg", files=files)
    assert tags(tmp_path, split="val") == {"images/Validation/a.jpg": ["y"]}


def test_cvat_video_is_refused(tmp_path):
    make(tmp_path, "a.jpg", files={"annotations.xml": "<annotations><track/></annotations>"})
    assert "CVAT for images" in refusal(tmp_path)
