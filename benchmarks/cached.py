"""Training and scoring from cached features, so that many models cost one pass over the images."""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import mean

from tag2box.compute import choose_device, map_images
from tag2box.data.tagged import Photo
from tag2box.evaluation.scores import score
from tag2box.files import write_json
from tag2box.pipeline.cache import cache_folder
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import frozen_backbone, make_detector, read_model
from tag2box.pipeline.recipes import resolve
from tag2box.pipeline.training import Job, train_run
from tag2box.stored import MODEL_FILE


def open_cached(run, cache):
    """The run's detector, and a function from samples to all their detections. A trained backbone reads the pixels."""
    (card, network), device = read_model(run / MODEL_FILE), choose_device(None)
    detector, frozen = make_detector(card, network, device), frozen_backbone(card, network)
    predict = partial(detector.predict_photo, store=frozen and FeatureStore(*frozen, cache_folder(cache), device))
    return detector, lambda samples: list(map_images(predict, map(Photo.of, samples), device))


def training_parser(description):
    """With the options that `train_and_score` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--train", default="train")
    parser.add_argument("--test", default="val")
    parser.add_argument("--metric", default="voc07")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--set", action="append", default=[])
    return parser


def train_and_score(options, data, test, name, labels, seed):
    """With nothing held out. A finished run is not repeated."""
    folder, result = options.out / name, options.out / f"{name}.json"
    if not result.exists():
        settings = resolve(options.recipe, ["hold_out=0", *options.set])
        origin = {"data": options.data, "reading": {"split": options.train}}
        train_run(data, Job(folder, options.recipe, settings, labels, seed, None, options.cache, True, origin))
        detector, detect = open_cached(folder, options.cache)
        found = detect(test)
        scores = score(test, found, data.classes, options.metric).to_json()
        write_json(result, scores | {"count error": count_error(test, found, detector)})
    return json.loads(result.read_bytes())


def count_error(samples, found, detector):
    """The mean absolute error of a class's count in a photo that shows it, and the mean true count."""
    counts = [
        (sample.objects.labels.count(name), one[one.confidence >= detector.thresholds[one.class_id]].labels.count(name))
        for sample, one in zip(samples, found, strict=True)
        for name in set(sample.objects.labels) & set(detector.classes)
    ]
    return [round(mean(abs(true - told) for true, told in counts), 2), round(mean(true for true, _ in counts), 2)]
