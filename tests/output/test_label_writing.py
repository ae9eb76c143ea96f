import json
import shutil
from dataclasses import replace
from pathlib import PurePosixPath
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image

from tag2box.data.images import load_image
from tag2box.data.read import read_dataset
from tag2box.data.samples import Dataset, Objects, Sample
from tag2box.data.writers import FORMATS, write_labels
from tag2box.detections import Detections
from tag2box.detector import Detector
from tag2box.errors import Tag2BoxError
from tag2box.labelling import label, label_dataset
from tag2box.outputs import distinct

WHOLE = (0, 0, 100, 50)


def objects(*rows):
    """Rows of (label, box) or (label, box, "difficult" | "crowd")."""
    flags = [np.array([kind in row[2:] for row in rows], bool) for kind in ("difficult", "crowd")]
    return Objects(np.array([row[1] for row in rows], np.float32).reshape(-1, 4), tuple(r[0] for r in rows), *flags)


@pytest.fixture
def sample(tmp_path):
    def make(name, *rows, size=(100, 50), **fields):
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (len(list(tmp_path.rglob("*"))) * 9 % 256, 0, 0)).save(path)
        return replace(Sample(name, path, *size, frozenset(row[0] for row in rows), objects=objects(*rows)), **fields)

    return make


@pytest.fixture
def dataset(tmp_path):
    return lambda *samples, classes=("cat", "dog"): Dataset(tmp_path / "data", "test", classes, samples)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_box_of_the_whole_image_in_each_format(sample, dataset, out):
    data = dataset(sample("a.jpg", ("dog", WHOLE)), sample("b.jpg"), classes=("no", "dog", "010"))
    for format in FORMATS:
        write_labels(data, format, out / format)
    coco = json.loads((out / "coco/annotations/instances_default.json").read_text())
    box = {"bbox": [0, 0, 100, 50], "area": 5000, "iscrowd": 0, "segmentation": []}
    assert coco["annotations"] == [{"id": 1, "image_id": 1, "category_id": 2, **box}]
    assert "info" in coco and len(coco["images"]) == 2
    assert [e.text for e in ElementTree.parse(out / "voc/Annotations/a.xml").find("*/bndbox")] == [
        "1",
        "1",
        "100",
        "50",
    ]
    assert np.loadtxt(out / "yolo/labels/val/a.txt").tolist() == [1, 0.5, 0.5, 1, 1]
    assert (out / "yolo/labels/train/b.txt").read_text() == ""
    config = yaml.safe_load((out / "yolo/data.yaml").read_text())
    assert config == {"train": "images/train", "val": "images/val", "nc": 3, "names": ["no", "dog", "010"]}
    [prediction] = json.loads((out / "label-studio/tasks.json").read_text())[0]["predictions"]
    assert [prediction["result"][0]["value"][key] for key in ("x", "y", "width", "height")] == [0, 0, 100, 100]


def accept_predictions(path):
    """What Label Studio exports once a person has accepted every prediction."""
    tasks = json.loads(path.read_text("utf-8"))
    path.write_text(json.dumps([{"data": task["data"], "annotations": task["predictions"]} for task in tasks]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", FORMATS)
def test_round_trip(sample, dataset, out, format, seed):
    rng = np.random.default_rng(seed)
    classes = ("no", "010", "traffic light", 'a<b>&"c": #', "猫")
    names = [
        "a.jpg",
        "x/a.jpg",
        "y/a.jpg",
        "y/A.png",
        "x/b c [1].v2.JPG",
        "写真 100%+#.png",
        "x/images/d.jpg",
        "e.bmp",
    ]
    samples = []
    for index, name in enumerate(names):
        size = (40 + index, int(rng.integers(20, 300)))  # the width tells which image this is
        corners = rng.uniform([[0, 0], [0.55, 0.55]], [[0.45, 0.45], [1, 1]], (rng.integers(4), 2, 2)) * size
        samples.append(sample(name, *[(str(rng.choice(classes)), box.ravel()) for box in corners], size=size))
    write_labels(dataset(*samples, classes=classes), format, out)
    if format == "label-studio":
        accept_predictions(out / "tasks.json")
    back = read_dataset(out)
    assert not back.skipped and not back.repairs
    for before, after in zip(samples, sorted(back.samples, key=lambda s: s.width), strict=True):
        assert (after.width, after.height, after.tags) == (before.width, before.height, before.tags)
        assert after.objects.labels == before.objects.labels
        assert after.objects.xyxy == pytest.approx(before.objects.xyxy, abs=0.501 if format == "voc" else 0.002)


@pytest.mark.parametrize("format", ["coco", "cvat", "label-studio"])
def test_corrected_boxes_find_their_original_images(sample, dataset, tmp_path, out, format):
    names = ["a.jpg", "x/a.jpg", "y/a.jpg", "y/b.bmp"]
    samples = [sample(name, ("cat", (index, 0, 50, 50))) for index, name in enumerate(names)]
    (tmp_path / "data/tags.csv").write_text("image,tags\n" + "".join(f"{name},cat\n" for name in names))
    write_labels(dataset(*samples), format, out)
    file = (
        out
        / {"coco": "annotations/instances_default.json", "cvat": "annotations.xml", "label-studio": "tasks.json"}[
            format
        ]
    )
    if format == "label-studio":
        accept_predictions(file)
    back = read_dataset(tmp_path / "data", boxes=file)
    assert {s.name: round(s.objects.xyxy[0, 0]) for s in back.samples} == {name: i for i, name in enumerate(names)}


@pytest.mark.parametrize(
    ("format", "ignored"), [("coco", [0, 1, 1]), ("voc", [0, 1, 1]), ("cvat", [0, 1, 1]), ("yolo", [0, 0])]
)
def test_difficult_objects_and_crowds(sample, dataset, out, format, ignored):
    rows = ("cat", WHOLE), ("cat", (0, 0, 9, 9), "difficult"), ("cat", (5, 5, 40, 40), "crowd")
    write_labels(dataset(sample("a.jpg", *rows), sample("b.jpg", *rows)), format, out)
    back = read_dataset(out).samples[0].objects
    assert (back.difficult | back.crowd).tolist() == ignored


@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_written_upright_and_never_linked(sample, dataset, out, orientation):
    original = sample("a.jpg", ("cat", (0, 0, 9, 9)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.new("RGB", (100, 50))
    stored.paste("white", (0, 0, 32, 16))
    stored.save(original.path, exif=exif)
    write_labels(dataset(original), "coco", out)
    with Image.open(out / "images/a.jpg") as copy:
        assert copy.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert np.abs(np.array(copy, float) - np.array(load_image(original.path)[0])).mean() < 1
    assert not (out / "images/a.jpg").samefile(original.path)
    assert ((out / "images/a.jpg").read_bytes() == original.path.read_bytes()) == (orientation == 1)


@pytest.mark.parametrize("format", FORMATS)
def test_names_never_lead_outside_the_folder(sample, dataset, tmp_path, out, format):
    original = sample("a.jpg", ("cat", WHOLE), splits=frozenset({"../../../../split"}))
    names = ["../../a.jpg", str(tmp_path / "a.jpg"), "..\\..\\a.jpg", "C:\\a.jpg", "..", "a\0\udcff.jpg", ".a.jpg"]
    assert write_labels(dataset(*(replace(original, name=name) for name in names)), format, out / "in").images == 7
    outside = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_relative_to(out / "in")]
    assert outside == [original.path]
    assert len(list(out.rglob("[!.]*.jpg"))) == 7


def test_numbering_never_takes_another_files_name():
    names = distinct(map(PurePosixPath, ["a.jpg", "A.png", "a-2.jpg", "a.jpg"]), by_stem=True)
    assert [str(name) for name in names] == ["a.jpg", "A-3.png", "a-2.jpg", "a-4.jpg"]


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        (["train", "val", "val", "test"], {"train": 1, "val": 2, "test": 1}),
        (["trainval"] * 20 + ["test"], {"train": 18, "val": 2, "test": 1}),
        (["val"] * 3, {"train": 2, "val": 1}),
        (["test"] * 2, {"train": 1, "val": 1}),
    ],
)
def test_yolo_always_has_train_and_val(sample, dataset, out, splits, expected):
    write_labels(dataset(*(sample(f"{i}.jpg", splits=frozenset({s})) for i, s in enumerate(splits))), "yolo", out)
    assert {folder.name: len(list(folder.iterdir())) for folder in (out / "images").iterdir()} == expected


def test_refusals_write_nothing(sample, dataset, tmp_path, out):
    data = dataset(sample("a.jpg", ("cat", WHOLE)))
    for arguments, message in [
        ((data, "coco", tmp_path / "data/labels"), "nothing is ever written into your data"),
        ((data, "coco", tmp_path), "already in use"),
        ((data, "darknet", out), "coco, voc, yolo, cvat, label-studio"),
        ((data, "yolo", out), "one to validate on"),
        ((replace(data, classes=("c\x01t",)), "voc", out), "control character"),
        ((dataset(replace(data.samples[0], objects=None)), "voc", out), "a.jpg: no box for its tag cat"),
    ]:
        with pytest.raises(Tag2BoxError, match=message):
            write_labels(*arguments)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.jpg"]


def test_a_failed_write_leaves_the_folder_usable(sample, dataset, out, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    data = dataset(sample("a.jpg", ("cat", WHOLE)))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copyfile", full_disk)
        write_labels(data, "coco", out)
    assert write_labels(data, "coco", out).boxes == 1


class Scripted(Detector):
    """Gives the same answer for every image."""

    classes = ("dog", "cat", "fox")
    thresholds = np.array([0.5, 0.5, 0.5])

    def __init__(self, *rows):
        self.rows = rows

    def predict(self, image, *, min_score=None, size=None):
        _, (width, height) = load_image(image)
        ids = np.array([self.classes.index(name) for name, _ in self.rows])
        scores = np.array([score for _, score in self.rows], np.float32)
        xyxy = np.array([(rank, 0, 50, 50) for rank in range(len(ids))], np.float32)
        return Detections(xyxy, scores, ids, self.classes, width, height)[scores >= min_score]


def tagged(*tags, **fields):
    return {"tags": frozenset(tags), "objects": None, **fields}


@pytest.mark.parametrize(
    ("rows", "fields", "expected"),
    [
        ((), tagged("cat"), ("cat",)),
        ((), tagged("dog"), ("dog", "dog")),
        ((), tagged("cat", unknown=frozenset({"dog"})), ("dog", "dog", "cat")),
        ((), tagged(), ()),
        ((), {"tags": None, "objects": None}, ("dog", "dog")),
        ((("dog", WHOLE),), {}, ("dog",)),
        ((("dog", WHOLE),), {"tags": frozenset({"cat", "dog"})}, ("dog", "cat")),
    ],
)
def test_tags_and_true_boxes_guide_the_model(sample, dataset, rows, fields, expected):
    detector = Scripted(("dog", 0.9), ("dog", 0.6), ("dog", 0.4), ("cat", 0.3), ("cat", 0.2))
    [result] = label_dataset(detector, dataset(sample("a.jpg", *rows, **fields))).samples
    assert (result.objects.labels if result.objects else ()) == expected
    assert result.tags == set(expected)
    if rows:
        assert result.objects.xyxy[0].tolist() == list(WHOLE)


def test_classes_that_only_the_model_or_only_the_data_has(sample, dataset):
    samples = sample("a.jpg", **tagged("sunny")), sample("b.jpg", ("owl", WHOLE))
    result = label_dataset(Scripted(("dog", 0.9), ("fox", 0.8)), dataset(*samples, classes=("dog", "owl", "sunny")))
    assert result.classes == ("dog", "cat", "fox", "owl")
    assert [s.objects.labels for s in result.samples] == [("fox",), ("owl",)]
    assert "sunny" in result.notes[-1]


def test_images_that_would_teach_background_are_left_out_and_listed(sample, dataset, out):
    samples = [sample(name, **tagged(*name[:-4].split("+"))) for name in ("cat.jpg", "cat+dog.jpg", "dog.jpg")]
    samples += [sample("empty.jpg", **tagged()), sample("cut.png", **tagged("dog")), sample("cut2.png", ("dog", WHOLE))]
    for cut in samples[-2:]:
        cut.path.write_bytes(cut.path.read_bytes()[:60])
    written = label(Scripted(("dog", 0.9), ("cat", 0.05)), dataset(*samples), "coco", out)
    assert sorted(path.name for path in (out / "images").iterdir()) == ["dog.jpg", "empty.jpg"]
    assert set(written.left_out) == {"cat.jpg", "cat+dog.jpg", "cut.png", "cut2.png"}
    assert "cat+dog.jpg: no box for its tag cat\n" in (out / "left_out.log").read_text()
    assert "Left out 4" in written.text()
    assert write_labels(dataset(*samples[:3]), "cvat", out.with_name("review"), keep_unboxed=True).images == 3
