import shutil

import pytest
from small_data import make, photo, refusal, tags

from tag2box.data.read import read_dataset


@pytest.mark.parametrize(
    "pattern",
    ["{}/a.jpg", "pets/{}/a.jpg", "train/{}/a.jpg", "{}/train/a.jpg", "train/images/{}/a.jpg", "{}/day 1/a.jpg"],
)
def test_the_folder_is_the_class(tmp_path, pattern):
    make(tmp_path, pattern.format("cat"), pattern.format("dog"))
    assert tags(tmp_path) == {pattern.format("cat"): ["cat"], pattern.format("dog"): ["dog"]}


@pytest.mark.parametrize("name", ["cat/a.jpg", "train/cat/a.jpg", "images/cat/a.jpg"])
def test_a_single_class(tmp_path, name):
    assert tags(make(tmp_path, name)) == {name: ["cat"]}


@pytest.mark.parametrize(
    "names",
    [["a.jpg"], ["images/a.jpg"], ["train/a.jpg", "test/b.jpg"], ["set/train/images/a.jpg", "set/val/images/b.jpg"]],
)
def test_images_without_labels_are_unlabelled(tmp_path, names):
    assert tags(make(tmp_path, *names)) == dict.fromkeys(names)


def test_a_split_may_lack_a_class(tmp_path):
    make(tmp_path, "train/cat/a.jpg", "train/dog/b.jpg", "valid/dog/c.jpg", "test/d.jpg")
    assert read_dataset(tmp_path, split="val").classes == ("cat", "dog")
    assert tags(tmp_path, split="validation") == {"valid/dog/c.jpg": ["dog"]}
    assert tags(tmp_path, split="test") == {"test/d.jpg": None}
    assert list(tags(tmp_path, default_splits=("test", "val"))) == ["valid/dog/c.jpg"]


def test_trains_and_test_tubes_are_classes(tmp_path):
    make(tmp_path / "a", "train/a.jpg", "bus/b.jpg", "test tube/c.jpg")
    assert read_dataset(tmp_path / "a", default_splits=["train"]).classes == ("bus", "test tube", "train")
    make(tmp_path / "b", "train/train/a.jpg", "val/train/b.jpg", "train/bus/c.jpg")
    assert tags(tmp_path / "b", split="val") == {"val/train/b.jpg": ["train"]}


def test_the_same_file_in_two_folders_is_one_image(tmp_path):
    make(tmp_path, "cat/1.jpg", "cat/2.jpg", "dog/2.jpg")
    shutil.copy(tmp_path / "cat/1.jpg", tmp_path / "dog/1.jpg")
    assert tags(tmp_path) == {"cat/1.jpg": ["cat", "dog"], "cat/2.jpg": ["cat"], "dog/2.jpg": ["dog"]}
    assert sum(read_dataset(tmp_path).repairs.values()) == 1


@pytest.mark.parametrize("name", ["background", "Negative", "none", "no_label", "empty", "blank"])
def test_names_that_mean_no_objects(tmp_path, name):
    make(tmp_path / "folders", "cat/a.jpg", f"{name}/b.jpg")
    make(tmp_path / "table", "a.jpg", "b.jpg", files={"tags.csv": f"image,tags\na.jpg,cat\nb.jpg,{name}\n"})
    for data in ("folders", "table"):
        dataset = read_dataset(tmp_path / data)
        assert dataset.classes == ("cat",)
        assert sorted(sorted(sample.tags) for sample in dataset.samples) == [[], ["cat"]]
        assert f"{name!r} is read as: no objects." in dataset.notes


def test_options_decide_what_is_a_class(tmp_path):
    make(tmp_path, "empty/a.jpg", "full/b.jpg", "unlabeled/c.jpg")
    assert list(tags(tmp_path, classes=["empty"]).values()) == [["empty"], [], None]
    assert list(tags(tmp_path, background=["full"]).values()) == [[], [], None]
    assert "'empty', 'full'" in refusal(tmp_path, classes=["ful"])
    assert "The labels have no 'ful'" in " ".join(read_dataset(tmp_path, classes=["empty", "ful"]).notes)


def test_an_image_cannot_be_both_empty_and_not(tmp_path):
    make(tmp_path, "cat/a.jpg", "empty/b.jpg")
    shutil.copy(tmp_path / "cat/a.jpg", tmp_path / "empty/a.jpg")
    assert "means no objects, and also 'cat'" in refusal(tmp_path)


def xmp(*words):
    items = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">'
        "<dc:creator><rdf:Seq><rdf:li>Ann</rdf:li></rdf:Seq></dc:creator>"
        f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
        '<?xpacket end="w"?>'
    ).encode()


def test_photo_keywords(tmp_path):
    photo(tmp_path / "a.jpg", xmp=xmp("fox", "holiday"))
    photo(tmp_path / "b.jpg", xmp=xmp("old"))
    make(tmp_path, "c.jpg", "d.jpg", files={"b.xmp": xmp("holiday"), "c.jpg.xmp": xmp("owl")})
    assert tags(tmp_path) == {"a.jpg": ["fox", "holiday"], "b.jpg": ["holiday"], "c.jpg": ["owl"], "d.jpg": None}
    assert tags(tmp_path, classes=["fox", "owl"]) == {"a.jpg": ["fox"], "b.jpg": [], "c.jpg": ["owl"], "d.jpg": None}


def test_keywords_against_folders(tmp_path):
    photo(tmp_path / "2020/a.jpg", xmp=xmp("fox"))
    photo(tmp_path / "2021/b.jpg", xmp=xmp("owl"))
    assert "class folders and the photo keywords" in refusal(tmp_path)
    assert list(tags(tmp_path, classes=["fox"]).values()) == [["fox"], []]
    assert list(tags(tmp_path, classes=["2021"]).values()) == [[], ["2021"]]
    make(tmp_path, "2020/c.jpg", "2020/d.jpg", "2021/e.jpg")
    assert read_dataset(tmp_path).classes == ("2020", "2021")
