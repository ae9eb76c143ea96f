import json
import shutil

import pytest
from small_data import make, voc

from tag2box.data.read import read_dataset
from tag2box.data.summary import listing, require_teachable, summarise
from tag2box.errors import Tag2BoxError


def tagged(folder, *cells, **options):
    rows = "".join(f"{n}.jpg,{cell}\n" for n, cell in enumerate(cells))
    make(folder, *(f"{n}.jpg" for n in range(len(cells))), files={"tags.csv": "image,tags\n" + rows})
    return read_dataset(folder, **options)


def test_the_summary_and_the_listing(tmp_path):
    objects = ("cat", 11, 6, 30, 35), ("cat", 91, 1, 104, 9), ("dog", 1, 1, 9, 9, "<difficult>1</difficult>")
    files = {"train/a.xml": voc(*objects), "train/b.xml": voc(), "val/d.jpg": ""}
    dataset = read_dataset(make(tmp_path, "train/a.jpg", "train/b.jpg", "val/c.jpg", files=files))
    summary = summarise(dataset)
    assert (summary.images, summary.boxed, summary.empty, summary.unlabelled, summary.ignored_boxes) == (3, 1, 1, 1, 1)
    assert (summary.images_per_class, summary.boxes_per_class) == ({"cat": 1, "dog": 0}, {"cat": 2, "dog": 0})
    assert json.loads(json.dumps(summary.to_json())) == summary.to_json()
    for part in ("VOC", "train 2, val 1", "1 empty, 1 unlabelled", "clipped to the image: 1", "val/d.jpg: it is not"):
        assert part in summary.text()
    first, _, last = listing(dataset)
    assert first["boxes"][0] == {"label": "cat", "box": [10, 5, 30, 35]}
    assert first["boxes"][2]["difficult"]
    assert last == {"image": "val/c.jpg", "width": 100, "height": 50, "tags": None, "boxes": []}


def test_findings_do_not_stop_training(tmp_path):
    dataset = tagged(tmp_path, *["sky;cup;saucer"] * 10, "sky;owl")
    everywhere, together, rare = summarise(dataset).findings
    assert "'sky' is on every image" in everywhere
    assert "'cup', 'saucer' always occur together" in together
    assert "'owl' (1)" in rare
    require_teachable(dataset, classes_given=False)


def test_one_class_and_images_without_it_can_teach(tmp_path):
    dataset = tagged(tmp_path, *["cat"] * 10, "")
    assert not summarise(dataset).findings
    require_teachable(dataset, classes_given=False)


def test_identical_images_in_training_and_test(tmp_path):
    make(tmp_path, "train/cat/a.jpg", "test/cat/a.jpg")
    assert not any("identical" in finding for finding in summarise(read_dataset(tmp_path)).findings)
    shutil.copy(tmp_path / "train/cat/a.jpg", tmp_path / "test/cat/b.jpg")
    assert "test/cat/b.jpg and train/cat/a.jpg" in summarise(read_dataset(tmp_path)).findings[-1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["cat", "cat"], "Add images without it"), (["", ""], "any of the classes"), (["OK", "dent"], "--background OK")],
)
def test_training_stops(tmp_path, cells, message):
    with pytest.raises(Tag2BoxError, match=message):
        require_teachable(tagged(tmp_path, *cells), classes_given=False)


def test_either_option_settles_ok(tmp_path):
    require_teachable(tagged(tmp_path, "good", "dent", background=["good"]), classes_given=False)
    require_teachable(tagged(tmp_path, "good", "dent", classes=["good", "dent"]), classes_given=True)


def test_unlabelled_images_are_not_negatives(tmp_path):
    with pytest.raises(Tag2BoxError, match="have no labels"):
        require_teachable(read_dataset(make(tmp_path, "extra.jpg")), classes_given=False)
    with pytest.raises(Tag2BoxError, match="Add images without it"):
        require_teachable(tagged(tmp_path, "cat"), classes_given=False)


def test_boxes_teach_a_class_that_is_on_every_image(tmp_path):
    make(tmp_path, "a.jpg", files={"a.xml": voc(("cat", 11, 6, 30, 35))})
    require_teachable(read_dataset(tmp_path), classes_given=False)
