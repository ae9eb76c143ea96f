"""Recognising training, validation and test splits in the names of files and folders."""

import re
from collections import defaultdict
from collections.abc import Iterable

SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
FILLER = {"set", "data", "dataset", "images", "image", "img", "imgs", "obj", "seg", "split", "labels", "annotations"}


def canonical(split: str) -> str:
    name = split.strip().lower()
    return SPELLINGS.get(name, name)


def covered_by(split: str) -> frozenset[str]:
    """The splits whose images may belong to this one."""
    return frozenset({"trainval", "train", "val"} if split == "trainval" else {split})


def of_file(name: str) -> str | None:
    """The split in a path such as `instances_val2017.json` or `train/_classes.csv`."""
    *folders, file = name.split("/")
    found = {SPELLINGS[word] for word in _words(file) if word in SPELLINGS}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else next(filter(None, map(of_folder, folders)), None)


def of_folder(name: str) -> str | None:
    """The split in a name such as `val2017` or `train_images`, but not `test tube`."""
    words = [word for word in _words(name) if word not in FILLER]
    return SPELLINGS.get(words[0]) if len(words) == 1 else None


def locate(folders: Iterable[str]) -> dict[str, int]:
    """For each folder of images that lies in a split's folder, which part of its path that is.

    `train` beside `bus` and `car` is a class, if it holds images itself and no other split is beside it.
    """
    paths = {folder: tuple(folder.split("/")) for folder in folders if folder}
    children = defaultdict(set)
    for path in paths.values():
        for depth, part in enumerate(path):
            children[path[:depth]].add(part)

    def is_split(path: tuple[str, ...]) -> bool:
        if not of_folder(path[-1]):
            return False
        siblings = children[path[:-1]]
        return len(siblings) == 1 or "/".join(path) not in paths or sum(bool(of_folder(s)) for s in siblings) > 1

    places = {folder: [i for i in range(len(path)) if is_split(path[: i + 1])] for folder, path in paths.items()}
    return {folder: depths[0] for folder, depths in places.items() if depths}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())
