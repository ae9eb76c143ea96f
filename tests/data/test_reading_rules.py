"""What holds for every format: names, splits, two readings, a second file of boxes, and limits."""

from pathlib import Path

import pytest
from small_data import boxes, coco, make, refusal, tags, voc

from tag2box.data import parsing
from tag2box.data.read import read_dataset


def table(*rows):
    return {"tags.csv": "\n".join(["image,tags", *rows])}


@pytest.mark.parametrize(
    "name", ["x/b/1.jpg", "./x/b/1", "b/1.jpg", "b\\1.JPG", "/other/machine/b/1.jpg", "../b/1.png"]
)
def test_a_name_is_matched_by_its_longest_ending(tmp_path, name):
    make(tmp_path, "x/a/1.jpg", "x/b/1.jpg", files=table(f"{name},cat"))
    assert tags(tmp_path) == {"x/a/1.jpg": None, "x/b/1.jpg": ["cat"]}


@pytest.mark.parametrize(("images", "name"), [(("a/1.jpg", "b/1.jpg"), "1.jpg"), (("1.jpg", "1.png"), "1")])
def test_several_matches_are_an_error(tmp_path, images, name):
    said = refusal(make(tmp_path, *images, files=table(f"{name},cat")))
    assert f"line 2: {name!r} could be {images[0]} or {images[1]}" in said


def test_a_missing_image_is_listed_and_lends_its_tags_to_no_other(tmp_path):
    make(tmp_path, "a/1.jpg", "c/2.jpg", files=table("a/1.jpg,cat", "b/1.jpg,dog", "a/2.jpg,owl", "a/1.png,fox"))
    assert tags(tmp_path) == {"a/1.jpg": ["cat"], "c/2.jpg": None}
    assert list(read_dataset(tmp_path).skipped) == ["b/1.jpg", "a/2.jpg", "a/1.png"]


def test_two_names_cannot_share_an_image(tmp_path):
    assert "both" in refusal(make(tmp_path, "1.jpg", files=table("a/1.jpg,cat", "b/1.jpg,dog")))


def test_names_never_lead_outside_the_data(tmp_path):
    make(tmp_path, "outside.jpg")
    make(tmp_path / "data", "a.jpg", files=table("a.jpg,cat", "../outside.jpg,cat", f"{tmp_path}/outside.jpg,cat"))
    assert list(tags(tmp_path / "data")) == ["a.jpg"]


def test_reading_writes_nothing_and_gives_an_absolute_root(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, "a.jpg", files=table("a.jpg,cat")))
    assert read_dataset(Path("tags.csv")).root == Path.cwd()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "tags.csv"]


def test_choosing_a_split(tmp_path):
    make(tmp_path, "train/cat/a.jpg", "valid/cat/b.jpg", "test/dog/c.jpg")
    counts = {split: len(tags(tmp_path, split=split)) for split in (None, "all", "trainval", "Valid", "test")}
    assert counts == {None: 3, "all": 3, "trainval": 2, "Valid": 1, "test": 1}
    assert "Its splits are test, train, val and all" in refusal(tmp_path, split="dev")
    assert "Using the test split" in read_dataset(tmp_path, default_splits=("test", "val")).notes[0]
    assert len(tags(tmp_path / "train", default_splits=["train"])) == 1


def test_training_takes_trainval_rather_than_everything(tmp_path):
    make(tmp_path, "trainval/cat/a.jpg", "test/cat/b.jpg")
    assert list(tags(tmp_path, default_splits=["train"])) == ["trainval/cat/a.jpg"]


def test_two_readings_that_agree_give_the_richer_one(tmp_path):
    files = {"a.xml": voc(("cat", 11, 6, 30, 35)), "boxes.csv": "image,class,xmin,ymin,xmax,ymax\na.jpg,cat,11,6,30,35"}
    make(tmp_path, "a.jpg", "b.jpg", files={**files, **table("a.jpg,cat", "b.jpg,dog")})
    assert boxes(tmp_path) == {"a.jpg": [("cat", 10, 5, 30, 35)], "b.jpg": []}
    assert tags(tmp_path)["b.jpg"] == ["dog"]
    assert "VOC and CSV of boxes agree" in " ".join(read_dataset(tmp_path).notes)


@pytest.mark.parametrize("other", [table("a.jpg,dog"), {"x.json": coco({"a.jpg": [("cat", 10, 5, 40, 30)]})}])
def test_two_readings_that_disagree_are_both_named(tmp_path, other):
    make(tmp_path, "a.jpg", files={"a.xml": voc(("cat", 11, 6, 30, 35)), **other})
    (name,) = other
    said = refusal(tmp_path)
    assert all(part in said for part in ("a.xml", name, "disagree about a.jpg"))
    assert len(tags(tmp_path / name)) == 1


def test_class_folders_are_a_reading_too(tmp_path):
    make(tmp_path, "cat/a.jpg", "dog/b.jpg", "both/c.jpg", files=table("a.jpg,cat;dog", "b.jpg,dog", "c.jpg,cat;dog"))
    assert tags(tmp_path) == {"cat/a.jpg": ["cat", "dog"], "dog/b.jpg": ["dog"], "both/c.jpg": ["cat", "dog"]}


@pytest.mark.parametrize("second", ["b.jpg,cat", "b.jpg,dog"])
def test_class_folders_that_disagree_with_a_table(tmp_path, second):
    make(tmp_path, "cat/a.jpg", "dog/b.jpg", files=table("a.jpg,dog", second))
    assert "tags.csv, line 2 and the class folders" in refusal(tmp_path)
    assert tags(tmp_path / "tags.csv")["cat/a.jpg"] == ["dog"]


def test_files_about_other_things_are_passed_over(tmp_path):
    files = {
        "results.csv": "epoch,loss\n1,2",
        "about.json": {"by": "Ann"},
        "env.yml": "a: [",
        "classes.txt": "cat\ndog",
    }
    dataset = read_dataset(make(tmp_path, "cat/a.jpg", "dog/b.jpg", files=files))
    assert dataset.format == "class folders"
    assert "'about.json'" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("labels.json", "not in a known format"), ("tags.xlsx", "Save it as CSV"), ("annotations.xml", "not valid XML")],
)
def test_labels_that_cannot_be_read_do_not_pass_for_none(tmp_path, name, message):
    assert message in refusal(make(tmp_path, "a.jpg", files={name: {"a.jpg": "cat"}}))


def test_paths_without_data(tmp_path):
    assert "does not exist" in refusal(tmp_path / "gone")
    assert "holds no images" in refusal(tmp_path)
    assert "No image" in refusal(make(tmp_path, files={"a.jpg": ""}))
    assert "is one image" in refusal(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["data/fixed.json", "review/fixed.json"])
def test_a_second_file_replaces_the_labels_of_its_images(tmp_path, name):
    make(tmp_path / "data", "train/cat/a.jpg", "train/cat/b.jpg", "train/cat/c.jpg", "val/cat/d.jpg")
    make(tmp_path, files={name: coco({"images/a.jpg": [("dog", 10, 5, 20, 30)], "b.jpg": [], "d.jpg": []})})
    dataset = read_dataset(tmp_path / "data", split="train", boxes=tmp_path / name)
    assert [sample.tags for sample in dataset.samples] == [{"dog"}, set(), {"cat"}]
    assert [sample.objects and sample.objects.labels for sample in dataset.samples] == [("dog",), (), None]
    assert {sample.splits for sample in dataset.samples} == {frozenset({"train"})}


def test_second_yolo_labels_speak_only_for_their_own_images(tmp_path):
    make(tmp_path / "data", "train/cat/a.jpg", "train/cat/b.jpg")
    make(tmp_path / "fixed", files={"data.yaml": "val: images/val\nnames: [dog]", "labels/val/a.txt": "0 .5 .5 .2 .2"})
    for second in ("fixed", "fixed/data.yaml"):
        assert list(tags(tmp_path / "data", boxes=tmp_path / second).values()) == [["dog"], ["cat"]]


def test_corrections_come_back_under_flattened_names(tmp_path):
    make(tmp_path, "data/cat/1.jpg", "data/dog/1.jpg", files={"fixed/dog__1.xml": voc(("owl", 1, 1, 9, 9))})
    make(tmp_path, files={"fixed.json": coco({"images/dog__1.jpg": [("owl", 1, 1, 9, 9)]}, names=["owl"])})
    for second in ("fixed", "fixed.json"):
        assert list(tags(tmp_path / "data", boxes=tmp_path / second).values()) == [["cat"], ["owl"]]


def test_a_second_file_without_boxes_is_refused(tmp_path):
    make(tmp_path, "data/cat/a.jpg", files=table("a.jpg,dog"))
    assert "no boxes" in refusal(tmp_path / "data", boxes=tmp_path / "tags.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY c "cat">]><annotation>&c;</annotation>', "entities"),
        ("a.xml", "<annotation>" * 100 + "</annotation>" * 100, "nested too deeply"),
        ("x.json", "[" * 200_000 + "]" * 200_000, "nested too deeply"),
        ("data.yaml", "names: " + "[" * 100 + "]" * 100, "nested too deeply"),
        ("data.yaml", "a: &a cat\nnames: [" + "*a, " * 101 + "]", "100 aliases"),
        ("data.yaml", "names: [cat]" + " " * 3_000_000, "limit of 2 MB"),
    ],
    ids=["entities", "deep XML", "deep JSON", "deep YAML", "aliases", "large YAML"],
)
def test_limits(tmp_path, name, content, message):
    said = refusal(make(tmp_path, "a.jpg", files={name: content}))
    assert name in said
    assert message in said


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_BYTES", 2**20)
    assert "limit of 1 MB" in refusal(make(tmp_path, "a.jpg", files={"x.json": " " * 2**21}))
