"""Finding the annotation files of a data set, and the reader for each."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tag2box.data import splits
from tag2box.data.classes import quoted
from tag2box.data.images import is_image_name
from tag2box.data.parsing import parse_json, parse_xml, read_bytes, read_text
from tag2box.data.readers import box_table, coco, cvat, hugging_face, label_studio, tag_table, voc, yolo
from tag2box.data.records import Reading, Unclear
from tag2box.data.tables import Columns, read_table
from tag2box.data.tree import ANNOTATION_FOLDERS, Tree, is_under
from tag2box.data.walk import walk
from tag2box.errors import Tag2BoxError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xml", ".xlsx", ".xls", ".ods")
NAMED_AS_LABELS = re.compile(r"(^|/)_?(tags|labels|annotations)[^/]*$", re.IGNORECASE)
KNOWN = "a CSV of tags or boxes, COCO or Label Studio JSON, metadata.jsonl, CVAT or VOC XML, or YOLO's data.yaml"


@dataclass
class Source:
    """One file, or one set of files, that is parsed only when it is needed."""

    name: str
    split: str | None
    load: Callable[[], Reading | None]
    tried: bool = False
    reading: Reading | None = None
    doubt: Unclear | None = None

    def read(self) -> Reading | None:
        if not self.tried:
            self.tried = True
            try:
                self.reading = self.load()
            except Unclear as doubt:
                self.doubt = doubt
        return self.reading


class Annotations:
    """The annotation files at a path, which is a folder or one file, and the images that they may name."""

    def __init__(
        self, path: Path, images: Path | None, columns: Columns, without: Path | None = None, is_second: bool = False
    ) -> None:
        if not path.exists():
            raise Tag2BoxError(f"{path} does not exist. Give a folder of images, or an annotation file.")
        if images and not images.is_dir():
            raise Tag2BoxError(f"{images} is not a folder. Give --images the folder that holds the images.")
        self.path, self.columns, self.is_file = path, columns, not path.is_dir()
        self.tree = _survey(path, images, without, is_second)
        self.sources = list(self._of_file() if self.is_file else self._of_folder())

    def readings(self, split: str | None = None) -> list[Reading]:
        """What the files say, leaving out those whose names put them in another split."""
        wanted = [
            source
            for source in self.sources
            if not (split and source.split) or splits.covered_by(split) & splits.covered_by(source.split)
        ]
        return [reading for source in wanted if (reading := source.read())]

    def require_understood(self) -> None:
        """Stop if nothing gave labels although something looks as if it should have."""
        readings = self.readings()
        if any(reading.entries for reading in readings):
            return
        for reading in readings:
            if reading.skipped:
                raise Tag2BoxError(
                    f"{reading.origin} names images, such as {next(iter(reading.skipped))!r}, and none of them is "
                    f"under {self.tree.root}. Give the folder that holds them with --images."
                )
            raise Tag2BoxError(f"{reading.origin} names no images. Add them, or export it again.")
        for source in self.sources:
            if source.doubt:
                raise source.doubt
            if self.is_file or NAMED_AS_LABELS.search(source.name):
                raise Tag2BoxError(f"{self.tree.home / source.name} is not in a known format. Give {KNOWN}.")
        yolo.require_no_stray_labels(self.tree)

    def notes(self) -> list[str]:
        tried = [source for source in self.sources if source.tried and not source.reading]
        other = [source.name for source in tried if not source.doubt]
        notes = [f"Not used: {source.doubt}" for source in tried if source.doubt]
        return notes + ([f"No labels in a known format were found in {quoted(other, 3)}."] if other else [])

    def _of_file(self) -> Iterator[Source]:
        name = Path(os.path.relpath(self.path, self.tree.home)).as_posix()
        if yolo.is_config(name):
            yield Source(name, None, partial(yolo.read, self.tree, name, required=True))
        elif is_image_name(name):
            raise Tag2BoxError(f"{self.path} is one image. Give its folder, or an annotation file.")
        else:
            yield Source(name, None, partial(self._read, name))

    def _of_folder(self) -> Iterator[Source]:
        tree = self.tree
        paired = {file: image for file in tree.files if file.lower().endswith(".xml") and (image := tree.partner(file))}
        if paired:
            yield Source("VOC", None, partial(voc.read, tree, paired))
        for file in tree.files:
            if yolo.is_config(file):
                yield Source(file, None, partial(yolo.read, tree, file))
            elif file.lower().endswith(SUFFIXES) and file not in paired and "sample_submission" not in file.lower():
                yield Source(file, splits.of_file(file), partial(self._read, file))

    def _read(self, file: str) -> Reading | None:
        tree, path = self.tree, self.tree.home / file
        suffix = path.suffix.lower()
        if suffix == ".json":
            content = parse_json(read_text(path), path)
            return coco.read(tree, file, content) or label_studio.read_json(tree, file, content, self.columns)
        if suffix == ".jsonl":
            return hugging_face.read(tree, file, self.columns)
        if suffix == ".xml":
            root = parse_xml(read_bytes(path), path)
            return cvat.read(tree, file, root) or voc.read_one(tree, file, root)
        if suffix in (".csv", ".tsv", ".txt"):
            table = read_table(tree, file, self.columns, required=self.is_file or bool(NAMED_AS_LABELS.search(file)))
            return (label_studio.read_csv(table) or box_table.read(table) or tag_table.read(table)) if table else None
        if suffix in SUFFIXES and (self.is_file or NAMED_AS_LABELS.search(file)):
            raise Unclear(f"{path} is a spreadsheet, which is not read. Save it as CSV UTF-8.")
        return None


def absolute(path: Path) -> Path:
    """Links are kept, since a linked annotation file belongs with the images beside the link."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def _survey(path: Path, images: Path | None, without: Path | None, is_second: bool) -> Tree:
    """List the files. `without` is a second annotation file or folder, which may lie among the data."""
    home = path if path.is_dir() else path.parent
    is_alone = images not in (None, home) and not path.is_dir() and not yolo.is_config(path.name)
    files = names = [path.name] if is_alone else walk(home)
    if images and images != home:
        names = walk(images)
    elif not images and not any(map(is_image_name, files)):
        if home.name.lower() in ANNOTATION_FOLDERS:
            own, home = (f"{home.name}/", voc.LISTS), home.parent
            names = walk(home)
            files = [name for name in names if name.startswith(own)]
        elif yolo.is_config(path.name) and (stated := yolo.stated_root(path)):
            home = stated
            files = names = walk(home)
    root = images or home
    return Tree(root, _leaving_out(without, root, names), home, _leaving_out(without, home, files), is_second)


def _leaving_out(path: Path | None, folder: Path, names: list[str]) -> list[str]:
    if path is None or folder not in path.parents:
        return names
    inside = path.relative_to(folder).as_posix()
    return [name for name in names if not is_under(name, inside)]
