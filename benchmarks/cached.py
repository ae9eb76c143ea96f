"""Predicting with a run's model from cached features, so that many models cost one pass over the images."""

from functools import partial

from tag2box.compute import choose_device, map_images
from tag2box.data.tagged import Photo
from tag2box.pipeline.cache import cache_folder
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.models import frozen_backbone, make_detector, read_model
from tag2box.stored import MODEL_FILE


def open_cached(run, cache):
    """The run's detector, and a function from samples to all their detections. A trained backbone reads the pixels."""
    (card, network), device = read_model(run / MODEL_FILE), choose_device(None)
    detector, frozen = make_detector(card, network, device), frozen_backbone(card, network)
    predict = partial(detector.predict_photo, store=frozen and FeatureStore(*frozen, cache_folder(cache), device))
    return detector, lambda samples: list(map_images(predict, map(Photo.of, samples), device))
