import csv
from xml.etree import ElementTree

from PIL import Image

from tag2box.data.scenes import write_scenes


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_training_scenes_have_only_tags_and_test_scenes_have_boxes(tmp_path):
    write_scenes(tmp_path, train=24, test=8, seed=0)
    rows = list(csv.DictReader((tmp_path / "train/tags.csv").read_text().splitlines()))
    assert {path.name for path in (tmp_path / "train").iterdir()} == {"tags.csv", *(row["image"] for row in rows)}
    assert {tag for row in rows for tag in row["tags"].split(";")} == {"apple", "fish", "gift", ""}
    boxes = 0
    for path in (tmp_path / "test").glob("*.jpg"):
        with Image.open(path) as image:
            for box in ElementTree.parse(path.with_suffix(".xml")).iter("bndbox"):
                x1, y1, x2, y2 = (int(edge.text) for edge in box)
                assert 0 < x1 < x2 <= image.width and 0 < y1 < y2 <= image.height
                assert 55 <= max(x2 - x1, y2 - y1) <= 200
                boxes += 1
    assert boxes >= 8


def test_the_seed_decides_the_scenes(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        write_scenes(tmp_path / name, train=1, test=1, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert len(set(contents(tmp_path / "a").values())) == 4
