"""Finding pretrained weights: in a folder, or by name on the Hugging Face hub."""

import os
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from platformdirs import user_data_path

from tag2box.errors import Tag2BoxError
from tag2box.progress import say

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def weights_home() -> Path:
    return Path(os.environ.get("TAG2BOX_WEIGHTS") or user_data_path("tag2box") / "weights")


def pretrained_file(name: str, file: str) -> Path:
    """A file of the model `name`, which is a folder or a hub name. What is on this machine needs no network."""
    if Path(name).is_dir():
        if not (Path(name) / file).is_file():
            raise Tag2BoxError(f"{Path(name) / file} is missing. A model's folder holds {CONFIG} and {WEIGHTS}.")
        return Path(name) / file
    by_hand = weights_home() / name / file
    if by_hand.is_file():
        return by_hand
    try:
        cached = try_to_load_from_cache(name, file)
        if isinstance(cached, str):
            return Path(cached)
        say(f"Downloading {file} of {name}")
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the hub's client raises its own, its transport's and the system's errors
        raise Tag2BoxError(
            f"{file} of the pretrained model '{name}' is not on this machine and could not be downloaded "
            f"({type(error).__name__}). Check the name and the network, or fetch {CONFIG} and {WEIGHTS} from "
            f"https://huggingface.co/{name}/tree/main elsewhere and put them in {by_hand.parent}"
        ) from error


def pretrained_folder(name: str) -> Path:
    """The folder that holds both files of the model."""
    pretrained_file(name, CONFIG)
    return pretrained_file(name, WEIGHTS).parent
