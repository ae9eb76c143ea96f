import pickle

import pytest
from small_data import boxes, coco, make, oriented, photo, refusal, tags, voc

from tag2box.data.read import read_dataset

CAT = ("cat", 10, 5, 30, 35)
VOC_CAT = ("cat", 11, 6, 30, 35)
YOLO_CAT = "0 0.2 0.4 0.2 0.6\n"
DIFFICULT = "<difficult>1</difficult>"


@pytest.mark.parametrize(
    ("image", "xml"),
    [
        ("a.jpg", "a.xml"),
        ("JPEGImages/a.jpg", "Annotations/a.xml"),
        ("pics/a.v2.PNG", "drawn/a.v2.XML"),
        ("images/train/a.jpg", "annotations/train/a.xml"),
    ],
)
def test_voc_pairs_by_stem_and_moves_only_the_minima(tmp_path, image, xml):
    make(tmp_path, image, files={xml: voc(VOC_CAT)})
    assert boxes(tmp_path) == {image: [CAT]}


def test_voc_as_other_tools_write_it(tmp_path):
    xml = """<annotation><object>
        <part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>
        <bndbox><ymax>35.5</ymax><xmax>30</xmax><ymin>0</ymin><xmin> 11.25 </xmin></bndbox><name> cat </name>
        </object><size><width>0</width><height>0</height></size></annotation>"""
    make(tmp_path, "a.jpg", "b.jpg", "c.jpg", files={"a.xml": xml, "b.xml": voc(), "gone.xml": voc(VOC_CAT)})
    assert boxes(tmp_path)["a.jpg"] == [("cat", 10.25, 0, 30, 35.5)]
    assert tags(tmp_path) == {"a.jpg": ["cat"], "b.jpg": [], "c.jpg": None}
    assert list(read_dataset(tmp_path).skipped) == ["gone"]


def test_a_class_with_only_difficult_objects_is_unknown(tmp_path):
    make(tmp_path, "a.jpg", files={"a.xml": voc(VOC_CAT, (*VOC_CAT, DIFFICULT), ("dog", 1, 1, 9, 9, DIFFICULT))})
    (sample,) = read_dataset(tmp_path).samples
    assert (sample.tags, sample.unknown, sample.objects.difficult.tolist()) == ({"cat"}, {"dog"}, [False, True, True])
    assert read_dataset(tmp_path, classes=["dog"]).samples[0].objects.labels == ("dog",)


def test_the_devkit_and_its_parent(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        lists = {"train": "1\n", "val": "2\n", "trainval": "1\n2\n", "test": "3\n", "cat_train": "1  1\n"}
        files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
        files |= {f"Annotations/{n}.xml": voc(VOC_CAT) for n in "123"}
        make(tmp_path / year, *(f"JPEGImages/{n}.jpg" for n in "123"), "SegmentationClass/1.png", files=files)
    assert list(tags(tmp_path, split="val")) == ["VOC2007/JPEGImages/2.jpg", "VOC2012/JPEGImages/2.jpg"]
    expected = [{"train", "trainval"}, {"val", "trainval"}, {"test"}]
    for data in ("VOC2007", "VOC2007/Annotations"):
        assert [sample.splits for sample in read_dataset(tmp_path / data).samples] == expected
    (tmp_path / "VOC2007/Annotations/3.xml").write_text("broken")
    assert len(tags(tmp_path / "VOC2007", split="trainval")) == 2
    assert "3.xml is not valid XML" in refusal(tmp_path / "VOC2007", split="test")


def test_boxes_without_area_are_dropped_and_counted(tmp_path):
    objects = [("cat", 10, 5, 20, 30)] * 10 + [("dog", 5, 5, 0, 9), ("cat", 50, 5, -9, 9), ("cat", 90, 40, 15, 15)]
    dataset = read_dataset(make(tmp_path, "a.jpg", files={"x.json": coco({"a.jpg": objects})}))
    assert dataset.repairs == {"boxes without area dropped": 2, "boxes clipped to the image": 1}
    assert dataset.samples[0].objects.xyxy[-1].tolist() == [90, 40, 100, 50]
    assert (dataset.samples[0].tags, dataset.samples[0].unknown) == ({"cat"}, {"dog"})


def test_the_stated_size_tells_the_frame(tmp_path):
    for name in "ab":
        photo(tmp_path / f"{name}.jpg", exif=oriented(6))
    make(tmp_path, files={"a.xml": voc(VOC_CAT, size=(100, 50)), "b.xml": voc(VOC_CAT, size=(50, 100))})
    assert boxes(tmp_path) == {"a.jpg": [("cat", 15, 10, 45, 30)], "b.jpg": [CAT]}
    make(tmp_path, files={"b.xml": voc(VOC_CAT, size=(200, 400))})
    assert "200 x 400, but b.jpg is 50 x 100" in refusal(tmp_path)


def test_coco_as_other_tools_write_it(tmp_path):
    content = {
        "images": [
            {"id": 0, "file_name": "C:\\Users\\ann\\pics\\a.jpg", "width": 100, "height": 50},
            {"id": "x7", "file_name": "/home/ann/b.jpg"},
            {"id": 40, "file_name": "c.jpg"},
        ],
        "categories": [
            {"id": 0, "name": "pets", "supercategory": "none"},
            {"id": 9, "name": "dog", "supercategory": "pets"},
            {"id": 3, "name": "cat", "supercategory": "pets"},
        ],
        "annotations": [
            {"image_id": "0", "category_id": 3, "bbox": [10, 5, 20, 30]},
            {"image_id": "x7", "category_id": "9", "segmentation": [[1, 2, 9, 2, 5, 8]], "iscrowd": 1},
        ],
    }
    make(tmp_path, "pics/a.jpg", "pics/b.jpg", "pics/c.jpg", files={"annotations/all.json": content})
    for data in (tmp_path, tmp_path / "annotations/all.json"):
        assert boxes(data) == {"pics/a.jpg": [CAT], "pics/b.jpg": [("dog", 1, 2, 9, 8)], "pics/c.jpg": []}
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("dog", "cat")
    assert [sample.tags for sample in dataset.samples] == [{"cat"}, {"dog"}, set()]
    assert dataset.samples[1].objects.crowd.tolist() == [True]


def test_coco_captions_are_not_labels_and_categories_are_needed(tmp_path):
    content = coco({"a.jpg": [("cat", 10, 5, 20, 30)]})
    captions = {"images": content["images"], "annotations": [{"image_id": 0, "caption": "A cat."}]}
    assert boxes(make(tmp_path, "a.jpg", files={"x.json": content, "captions.json": captions})) == {"a.jpg": [CAT]}
    del content["categories"]
    assert "'categories' is missing" in refusal(make(tmp_path, files={"x.json": content}))


def test_coco_files_of_other_splits_are_not_parsed(tmp_path):
    files = {
        "valid/_annotations.coco.json": coco({"a.jpg": [("cat", 10, 5, 20, 30)]}),
        "train/_annotations.coco.json": "{",
    }
    make(tmp_path, "train/a.jpg", "valid/a.jpg", files=files)
    assert boxes(tmp_path, default_splits=("test", "val")) == {"valid/a.jpg": [CAT]}
    assert read_dataset(tmp_path, split="val").classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"category_id": 8}, "annotation 1: its category_id, 8"),
        ("annotations", {"image_id": 8}, "annotation 1: its image_id, 8"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 1: bbox is [1, 2, 3]"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "where a number"),
        ("annotations", {"bbox": [0.1, 0.2, 0.3, 0.4]}, "fractions"),
        ("categories", {"id": 2}, "used twice"),
        ("categories", {"name": None}, "class name is missing"),
        ("images", {"file_name": None}, "file_name"),
    ],
)
def test_broken_coco(tmp_path, part, change, message):
    content = coco({"a.jpg": [("cat", 10, 5, 20, 30)]})
    content[part][0].update(change)
    assert message in refusal(make(tmp_path, "a.jpg", files={"x.json": content}))


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: [no, 010]",
        "path: /gone\ntrain: [train/images]\nval: valid/images\nnames:\n  1: 010\n  0: no",
        "train: C:\\data\\train\\images\nval: /home/ann/valid/images/\ntest: /home/ann/test/images\nnames: [no, 010]",
        "train: train.txt\nval: valid\nnames: [no, '010']",
    ],
)
def test_yolo_configs(tmp_path, config):
    files = {
        "train/labels/a.txt": YOLO_CAT,
        "valid/labels/a.txt": "1" + YOLO_CAT[1:],
        "train.txt": "./train/images/a.jpg",
    }
    make(tmp_path, "train/images/a.jpg", "valid/images/a.jpg", files={"data.yaml": config, **files})
    for data in (tmp_path, tmp_path / "data.yaml"):
        assert boxes(data, split="train") == {"train/images/a.jpg": [("no", *CAT[1:])]}
        assert tags(data, split="val") == {"valid/images/a.jpg": ["010"]}


def test_a_yolo_config_kept_apart_from_its_data(tmp_path):
    files = {
        "sets/pets/labels/train/a.txt": YOLO_CAT,
        "cfg/pets.yaml": "path: ../sets/pets\ntrain: images/train\nnames: [cat]",
    }
    make(tmp_path, "sets/pets/images/train/a.jpg", files=files)
    assert boxes(tmp_path / "cfg/pets.yaml", split="train") == {"images/train/a.jpg": [CAT]}


@pytest.mark.parametrize("names", ["classes.txt", "obj.names", "labels/classes.txt"])
def test_yolo_rows(tmp_path, names):
    rows = "1.0 0.1 0.1 0.3 0.1 0.2 0.7\n\n0\t0.95 0.5 0.12 1.002\r\n"
    files = {names: "cat\ntraffic light\n\n", "labels/a.txt": rows, "labels/b.txt": ""}
    make(tmp_path, "images/a.jpg", "images/b.jpg", "images/c.jpg", files=files)
    assert boxes(tmp_path)["images/a.jpg"] == [("traffic light", *CAT[1:]), ("cat", 89, 0, 100, 50)]
    assert list(tags(tmp_path).values())[1:] == [[], []]


def test_a_yolo_label_never_passes_to_a_namesake_in_another_split(tmp_path):
    files = {"classes.txt": "cat", "labels/train/a.txt": YOLO_CAT, "labels/val/b.txt": YOLO_CAT}
    make(tmp_path, "images/val/a.jpg", "images/val/b.jpg", "images/test/c.jpg", files=files)
    assert tags(tmp_path) == {"images/val/a.jpg": [], "images/val/b.jpg": ["cat"], "images/test/c.jpg": None}
    assert list(read_dataset(tmp_path).skipped) == ["labels/train/a.txt"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "names: [cat]"}, "no label files"),
        ({"labels/a.txt": YOLO_CAT}, "nothing names its classes"),
        ({"data.yaml": "nc: 1", "labels/a.txt": YOLO_CAT}, "has no `names`"),
        ({"data.yaml": "nc: 2\nnames: [cat]", "labels/a.txt": YOLO_CAT}, "`nc` is 2"),
        ({"data.yaml": "names: {1: cat}", "labels/a.txt": YOLO_CAT}, "from 0"),
        ({"data.yaml": "names: [cat\nnc: 1", "labels/a.txt": YOLO_CAT}, "line 2: this is not valid YAML"),
        ({"classes.txt": "cat", "labels/a.txt": YOLO_CAT + "1 .5 .5 .1 .1"}, "a.txt, line 2: class 1 has no name"),
        ({"classes.txt": "cat", "labels/a.txt": "0 20 20 10 10"}, "far outside"),
        ({"classes.txt": "cat", "labels/a.txt": "0 .5 .5 .1 .1 .9"}, "6 values"),
    ],
)
def test_broken_yolo(tmp_path, files, message):
    assert message in refusal(make(tmp_path, "images/a.jpg", files=files))


def test_loading_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    config = f"names: [cat]\nextra: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']\ndownload: mkdir ran"
    files = {"data.yaml": config, "labels/a.txt": YOLO_CAT, "labels.cache": pickle.dumps(MakesFolder())}
    assert boxes(make(tmp_path, "images/a.jpg", files=files)) == {"images/a.jpg": [CAT]}
    assert not (tmp_path / "ran").exists()
