"""YOLO: a text file for each image, with the class names in data.yaml, classes.txt or obj.names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tag2box.data import splits
from tag2box.data.parsing import MAX_YAML_BYTES, number, parse_yaml, read_bytes, read_lines, read_text
from tag2box.data.records import Entry, Mark, Reading, Record, Unclear, around, class_name, from_centre, known
from tag2box.data.tree import Tree, folder_of, is_under, tidy
from tag2box.errors import Tag2BoxError

SLACK = 0.25  # A value further than this outside 0 to 1 is not a fraction of the image.
LABEL_ROW = re.compile(rb"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")


def is_config(file: str) -> bool:
    name = file.rpartition("/")[2].lower()
    return name.endswith((".yaml", ".yml", ".names")) or name in ("classes.txt", "_darknet.labels")


def read(tree: Tree, file: str, required: bool = False) -> Reading | None:
    path = tree.home / file
    config = _config(path, required or path.stem.lower() in ("data", "dataset"))
    if config is None:
        return None
    reading = Reading("YOLO", str(path), classes=_names(config, path), numbered=True)
    labels = _label_files(tree, file, reading)
    if not labels and not reading.skipped:
        if not required and any(folder.rpartition("/")[2] in reading.classes for folder in tree.folders):
            return None  # It lists the class folders.
        raise Unclear(f"{path} names classes, but there are no label files. Put a labels folder beside images.")
    members = _members(tree, file, config, reading)
    images = _covered(tree, members, labels, reading)
    splits_of = defaultdict(set)
    for split, listed in members.items():
        for image in listed:
            splits_of[image].add(split)
    for image in sorted(images):
        label = tree.home / labels[image] if image in labels else None
        record = partial(_load, label, reading.classes, "kpt_shape" in config) if label else known(Record(marks=[]))
        by_config = image in splits_of or tree.split_of(image) in members
        reading.add(tree, Entry(image, str(label or path), record, frozenset(splits_of[image]) if by_config else None))
    return reading


def stated_root(path: Path) -> Path | None:
    """The folder that a data.yaml without images beside it points to."""
    config = _config(path, required=False) or {}
    base = path.parent / str(config.get("path") or "")
    written = [place for split in splits.SPELLINGS for place in _places(config, split, path)]
    found = [(base / place).resolve() for place in written if (base / place).exists()]
    if not found:
        return None
    shared = next(folder for folder in found[0].parents if all(place.is_relative_to(folder) for place in found))
    return shared.parent if shared.name == "images" else shared


def require_no_stray_labels(tree: Tree) -> None:
    """Label files without class names must not pass for no labels."""
    for file in tree.files:
        if file.lower().endswith(".txt") and tree.partner(file) and LABEL_ROW.match(read_bytes(tree.home / file)):
            raise Tag2BoxError(
                f"{tree.home / file} is a YOLO label file, but nothing names its classes. "
                "Give the folder that holds data.yaml, or add a classes.txt with one name on each line."
            )


def _config(path: Path, required: bool) -> dict[str, Any] | None:
    text = read_text(path, MAX_YAML_BYTES)
    if path.suffix.lower() not in (".yaml", ".yml"):
        lists = {split: f"{split}.txt" for split in splits.SPELLINGS if path.with_name(f"{split}.txt").exists()}
        return {"names": text.rstrip().split("\n"), **lists}
    config = parse_yaml(text, path) if required or re.search(r"^\W*names\b", text, re.MULTILINE) else None
    if not isinstance(config, dict) or "names" not in config:
        if required:
            raise Unclear(f"{path} has no `names`, so the classes are unknown. Add a line such as names: [cat, dog].")
        return None
    if odd := next((name for name in config if ":" in name), None):
        raise Tag2BoxError(f"{path}: {odd!r} is not a key and a value. Put a plain space after the colon.")
    return config


def _names(config: Mapping[str, Any], path: Path) -> list[str]:
    names = config["names"]
    if isinstance(names, dict):
        by_index = {number(index, "an index in `names`", path): name for index, name in names.items()}
        if sorted(by_index) != list(range(len(names))):
            raise Tag2BoxError(f"{path}: the indices of `names` must run from 0 without gaps. Renumber them.")
        names = [by_index[index] for index in range(len(names))]
    if not isinstance(names, list) or not names:
        raise Tag2BoxError(f"{path}: `names` is not a list of classes. Write it as names: [cat, dog].")
    if config.get("nc") and number(config["nc"], "`nc`", path) != len(names):
        raise Tag2BoxError(f"{path}: `nc` is {config['nc']}, but there are {len(names)} names. Correct one of them.")
    return [class_name(name, f"{path}, class {index}") for index, name in enumerate(names)]


def _label_files(tree: Tree, config: str, reading: Reading) -> dict[str, str]:
    """Image -> label file, for the label files below the config's folder, or else anywhere."""
    texts = [file for file in tree.files if file.lower().endswith(".txt") and not is_config(file)]
    labels: dict[str, str] = {}
    for file in [file for file in texts if is_under(file, folder_of(config))] or texts:
        if not (image := tree.partner(file)):
            if LABEL_ROW.match(read_bytes(tree.home / file)):
                reading.skipped[file] = "no image has this name"
        elif labels.setdefault(image, file) != file:
            raise Tag2BoxError(f"{tree.home / file} and {labels[image]} both label {image}. Move one of them away.")
    return labels


def _covered(tree: Tree, members: Mapping[str, set[str]], labels: Mapping[str, str], reading: Reading) -> set[str]:
    """The images that the labels speak for. Among them, one without a label file holds no objects."""
    if tree.is_second:
        return set(labels)
    folders = {folder_of(image) for image in labels}
    images = {image for image in tree.images if folder_of(image) in folders}
    for split, listed in members.items():
        if not listed.isdisjoint(labels):
            images |= listed
        else:
            reading.notes.append(f"The {split} split has no label files, so its images are unlabelled.")
    if missing := len(images) - len(labels):
        reading.notes.append(f"{missing:,} images have no label file, which in YOLO means no objects.")
    return images


def _places(config: Mapping[str, Any], split: str, path: Path) -> list[str]:
    value = config.get(split) or []
    places = value if isinstance(value, list) else [value]
    if not all(isinstance(place, str) for place in places):
        raise Tag2BoxError(f"{path}: `{split}` is not a path or a list of paths. Correct it.")
    return [tidy(place) for place in places if place not in ("null", "~")]


def _members(tree: Tree, file: str, config: Mapping[str, Any], reading: Reading) -> dict[str, set[str]]:
    """The images of each split that the config names, by folders or by lists of images."""
    path = tree.home / file
    folders = {"/".join(parts[:n]) for f in tree.folders for parts in [f.split("/")] for n in range(len(parts) + 1)}
    members: dict[str, set[str]] = defaultdict(set)
    for spelling, split in splits.SPELLINGS.items():
        for place in _places(config, spelling, path):
            is_list = place.lower().endswith(".txt")
            found = _locate(place, tree.files if is_list else sorted(folders), folder_of(file))
            if found is None:
                reading.notes.append(f"{path.name} has {spelling}: {place}, which is not under {tree.root}.")
            elif is_list:
                places = {name: where for where, name in read_lines(tree.home / found)}
                members[split].update(tree.match(places, found).values())
            else:
                members[split].update(image for image in tree.images if is_under(image, found))
    return dict(members)


def _locate(place: str, known_paths: Sequence[str], near: str) -> str | None:
    """What a path that may start with `..` or with another machine's folders means here."""
    exact = posixpath.normpath(posixpath.join(near, place))
    if (exact := "" if exact == "." else exact) in known_paths:
        return exact
    ending = "/" + re.sub(r"^(\.\./)+", "", place)
    inside = {path: "/" + path.removeprefix(near + "/") for path in known_paths if path and is_under(path, near)}
    inside = inside or {path: "/" + path for path in known_paths if path}
    if found := [path for path, own in inside.items() if ending.endswith(own)]:
        return max(found, key=len)
    found = [path for path, own in inside.items() if own.endswith(ending)]
    return found[0] if len(found) == 1 else None


def _load(path: Path, names: Sequence[str], has_keypoints: bool) -> Record:
    marks = []
    for where, line in read_lines(path):
        index, *values = (number(word, "a value", where) for word in line.split()[: 5 if has_keypoints else None])
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise Tag2BoxError(
                f"{where} has {len(values) + 1} values. A row is a class and then x, y, width and height, "
                "or a class and the points of a polygon. Correct it."
            )
        if not (index.is_integer() and 0 <= index < len(names)):
            raise Tag2BoxError(
                f"{where}: class {index:g} has no name, since the names run from 0 to {len(names) - 1}. "
                "Add the name, or correct the row."
            )
        if not all(-SLACK <= value <= 1 + SLACK for value in values):
            raise Tag2BoxError(f"{where}: the values are far outside 0 to 1. Divide pixels by the image's size.")
        corners = from_centre(*values) if len(values) == 4 else around(zip(values[::2], values[1::2], strict=True))
        marks.append(Mark(names[int(index)], corners, where))
    return Record(marks=marks, relative=True)
