"""Load written labels with other people's readers, and train Ultralytics on the YOLO output.

    pip install supervision datumaro label-studio-sdk ultralytics    # in an environment of their own
    python benchmarks/other_readers.py

The set has equal file names in two folders, photos with EXIF rotation, an image without objects and awkward class
names. Every box covers a white patch on black, so each reader's boxes are checked against the pixels that it loads.
"""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import numpy as np
from PIL import ExifTags, Image

from tag2box.data.samples import Dataset, Objects, Sample
from tag2box.data.writers import FORMATS, write_labels
from tag2box.detections import Detections

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

CLASSES = ("no", "010", "traffic light", "猫")
NAMES = ("a/1.jpg", "b/1.jpg", "b/2.png", "b/3 copy.JPG", "4.bmp", "5.v2.jpg", "写真.jpg", "empty.jpg")
Loaded = Iterator[tuple[np.ndarray, list[str], np.ndarray]]  # pixels, labels, xyxy


def make_dataset(root: Path) -> Dataset:
    samples = []
    for index, name in enumerate(NAMES):
        boxes = [] if name == "empty.jpg" else [(8 + index, 16, 48 + index, 40)]
        image, exif = Image.new("RGB", (96, 64)), Image.Exif()
        for box in boxes:
            image.paste("white", box)
        if index in (1, 5):
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, exif=exif)
        labels, plain = (CLASSES[index % len(CLASSES)],) * len(boxes), np.zeros(len(boxes), bool)
        objects = Objects(np.array(boxes, np.float32).reshape(-1, 4), labels, plain, plain)
        samples.append(Sample(name, root / name, 96, 64, frozenset(labels), objects=objects))
    return Dataset(root, "generated", CLASSES, tuple(samples))


def check(reader: str, dataset: Dataset, loaded: Iterable[tuple[np.ndarray, list[str], np.ndarray]]) -> None:
    seen, worst = Counter[tuple[str, ...]](), 0.0
    for pixels, labels, xyxy in loaded:
        seen[tuple(labels)] += 1
        patch = Image.fromarray(pixels.mean(2) > 128).getbbox()
        worst = max(worst, np.abs(np.reshape(xyxy, (-1, 4)) - np.reshape(patch or [], (-1, 4))).max(initial=0))
    expected = Counter(sample.objects.labels for sample in dataset.samples if sample.objects)
    assert seen == expected and worst <= 1, (reader, seen, worst)
    print(f"{reader}: {seen.total()} images, all labels right, edges within {worst:.2f} px")


def with_pycocotools(folder: Path) -> Loaded:
    from pycocotools.coco import COCO

    coco = COCO(folder / "annotations/instances_default.json")
    for number, image in coco.imgs.items():
        found = coco.imgToAnns[number]
        xyxy = np.reshape([box["bbox"] for box in found], (-1, 2, 2)).cumsum(1)
        pixels = np.array(Image.open(folder / "images" / image["file_name"]))
        yield pixels, [coco.cats[box["category_id"]]["name"] for box in found], xyxy


def with_supervision(format: str, folder: Path) -> Loaded:
    from supervision import DetectionDataset

    if format == "coco":
        parts = [DetectionDataset.from_coco(f"{folder}/images", f"{folder}/annotations/instances_default.json")]
    elif format == "voc":
        parts = [DetectionDataset.from_pascal_voc(f"{folder}/JPEGImages", f"{folder}/Annotations")]
    else:
        parts = [
            DetectionDataset.from_yolo(f"{folder}/images/{split}", f"{folder}/labels/{split}", f"{folder}/data.yaml")
            for split in ("train", "val")
        ]
    for part in parts:
        for _, pixels, found in part:
            yield pixels, [part.classes[index] for index in found.class_id] if len(found) else [], found.xyxy


def with_datumaro(format: str, path: Path) -> Loaded:
    import datumaro

    dataset = datumaro.Dataset.import_from(str(path), format)
    names = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        boxes = [box for box in item.annotations if box.type == datumaro.AnnotationType.bbox]
        yield item.media.data, [names[box.label].name for box in boxes], np.array([box.points for box in boxes])


def with_label_studio(folder: Path) -> Loaded:
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface((folder / "label_config.xml").read_text("utf-8"))
    interface.validate()
    for task in json.loads((folder / "tasks.json").read_text("utf-8")):
        [prediction] = task["predictions"]
        # In 2.1.2 `validate_task` raises TypeError on any task with predictions, so the parts are checked apart.
        assert interface.validate_task({"data": task["data"]}) and interface.validate_prediction(prediction), task
        image = Image.open(folder / parse_qs(urlparse(task["data"]["image"]).query)["d"][0])
        values = [region["value"] for region in prediction["result"]]
        centred = np.reshape([convert_annotation_to_yolo(value) for value in values], (-1, 2, 2)) * image.size
        xyxy = np.hstack([centred[:, 0] - centred[:, 1] / 2, centred[:, 0] + centred[:, 1] / 2])
        yield np.array(image), [value["rectanglelabels"][0] for value in values], xyxy


def train_ultralytics(folder: Path, runs: Path) -> None:
    runs.mkdir()
    os.environ["YOLO_CONFIG_DIR"] = str(runs)
    from ultralytics import YOLO

    model = YOLO("yolo26n.yaml")
    quiet = {"plots": False, "amp": False, "pretrained": False, "workers": 0, "device": "cpu", "verbose": False}
    model.train(data=folder / "data.yaml", epochs=1, imgsz=64, batch=8, project=runs, **quiet)
    labels = model.trainer.train_loader.dataset.labels + model.trainer.test_loader.dataset.labels
    assert (len(labels), sum(len(image["cls"]) for image in labels)) == (len(NAMES), len(NAMES) - 1)
    assert tuple(model.names.values()) == CLASSES and model.trainer.last.exists()
    print(f"ultralytics, yolo: trained an epoch, with all {len(labels)} images and their boxes")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary)
        dataset = make_dataset(out / "data")
        for format in FORMATS:
            write_labels(dataset, format, out / format)
        check("pycocotools, coco", dataset, with_pycocotools(out / "coco"))
        for format in ("coco", "voc", "yolo"):
            check(f"supervision, {format}", dataset, with_supervision(format, out / format))
        check("label-studio-sdk, label-studio", dataset, with_label_studio(out / "label-studio"))
        for format, path in [("coco_instances", "coco"), ("voc", "voc"), ("yolo", "yolo"), ("cvat", "cvat")]:
            check(f"datumaro, {path}", dataset, with_datumaro(format, out / path))
        found = Detections(np.array([[1.0, 2, 3, 4]]), np.array([0.5]), np.array([3]), CLASSES, 96, 64)
        assert found.to_supervision()["class_name"].tolist() == ["猫"] and not len(found[:0].to_supervision())
        train_ultralytics(out / "yolo", out / "runs")
    peers = ("pycocotools", "supervision", "datumaro", "label-studio-sdk", "ultralytics")
    print(", ".join(f"{name} {version(name)}" for name in peers))


if __name__ == "__main__":
    main()
