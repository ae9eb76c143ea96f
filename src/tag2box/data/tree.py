"""The images below a data set's root, and which of them a name in an annotation file means."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from tag2box.data import splits
from tag2box.data.images import Header, UnreadableImage, is_image_name, load_image, read_header
from tag2box.errors import Tag2BoxError

IMAGE_FOLDERS = {"images", "image", "img", "imgs", "jpegimages", "photos", "pictures"}
ANNOTATION_FOLDERS = {"annotations", "annotation", "annots", "labels", "label", "xml", "xmls", "meta", "metadata"}
MASK_FOLDERS = ("SegmentationClass/", "SegmentationObject/")


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def is_under(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(folder + "/")


def tidy(name: str) -> str:
    """A path as another machine may have written it, in the form that names have here."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))


def shared_parts(paths: Iterable[Sequence[str]]) -> int:
    """How many parts all these paths start with."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


class Tree:
    """Images are named by their paths below `root`, and annotation files by theirs below `home`."""

    def __init__(self, root: Path, names: Iterable[str], home: Path, files: Sequence[str], is_second: bool) -> None:
        self.root, self.home = root, home
        self.is_second = is_second  # The files speak for only some of the images.
        self.images = [name for name in names if is_image_name(name) and not any(m in name for m in MASK_FOLDERS)]
        self.files = [name for name in files if not is_image_name(name)]
        self.folders = {folder_of(name) for name in self.images}
        self.split_depth = splits.locate(self.folders)
        self._splits = {f: splits.of_folder(f.split("/")[depth]) for f, depth in self.split_depth.items()}
        self._plain_folders = {_plain(folder) for folder in self.folders}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in self.images:
            self._by_stem[_stem(tidy(name))].append(name)
        self._headers: dict[str, Header] = {}

    def split_of(self, image: str) -> str | None:
        return self._splits.get(folder_of(image))

    def header(self, image: str) -> Header:
        """Raises UnreadableImage. A file that does not end as its format should is decoded, to see if it is whole."""
        if image not in self._headers:
            header = read_header(self.root / image)
            if not header.ends_properly:
                try:
                    load_image(self.root / image, lambda _: (1, 1))
                except UnreadableImage as error:
                    raise UnreadableImage(self.root / image, "it is truncated") from error
            self._headers[image] = header
        return self._headers[image]

    def namesakes(self, name: str) -> list[str]:
        """The images, in any folder, whose file name this could be."""
        last = tidy(name).rpartition("/")[2]
        whole = self._by_stem.get(last.lower(), [])
        return (self._by_stem.get(_stem(last)) or whole) if is_image_name(last) else whole

    def match(self, places: Mapping[str, str], file: str) -> dict[str, str]:
        """The image for each name written in `file`. `places` says where each stands; absent images are left out."""
        near = folder_of(file) if self.home == self.root else ""
        while near and not any(is_under(folder, near) for folder in self.folders):
            near = folder_of(near)
        split = splits.of_file(file)
        claims = defaultdict(list)
        for name, where in places.items():
            if image := self._find(self._unflattened(tidy(name)), near, split, where):
                claims[image].append(name)
        return {name: image for image, names in claims.items() for name in _rightful(names, image, places)}

    def partner(self, file: str) -> str | None:
        """The image that a file of its own describes: beside it, or at the same place in a sibling folder."""
        folder, stem = folder_of(file), self._unflattened(file.rpartition(".")[0])
        found = self.namesakes(stem)
        if self.home == self.root and folder in self.folders:
            beside = [image for image in found if folder_of(image) == folder]
            found = beside if beside or folder else found
        elif not self.is_second and (plain := _plain(folder)):
            # A label whose own image is missing must not pass to a namesake in another folder.
            if plain in self._plain_folders:
                found = [image for image in found if _plain(folder_of(image)) == plain]
            elif split := next(filter(None, map(splits.of_folder, plain)), None):
                found = [image for image in found if self.split_of(image) in (split, None)]
        if len(found) > 1:
            found = _best(found, [(_plain(folder_of(i)) == _plain(folder), *_likeness(stem, i)) for i in found])
        return _only(found, stem.rpartition("/")[2], self.home / file)

    def _unflattened(self, name: str) -> str:
        """The writers save `a/1.jpg` as `a__1.jpg` where names collide, and corrections come back under that name."""
        return name.rpartition("/")[2].replace("__", "/") if self.is_second and not self.namesakes(name) else name

    def _find(self, name: str, near: str, split: str | None, where: str) -> str | None:
        found = self.namesakes(name)
        for path in (posixpath.normpath(posixpath.join(near, name)), name):
            exact = [image for image in found if tidy(folder_of(image)) == tidy(folder_of(path))]
            if exact or ("/" in name and folder_of(path) in self.folders):
                return _only(_best(exact, [_likeness(name, image) for image in exact]), name, where)
        found = [image for image in found if is_under(image, near) or name.startswith("..")]
        if len(found) > 1:
            in_split = [bool(split) and self.split_of(i) == split for i in found]
            beside = [_plain(folder_of(i)) == _plain(folder_of(name)) for i in found]
            found = _best(
                found, [(*_likeness(name, i), *ties) for i, *ties in zip(found, in_split, beside, strict=True)]
            )
        return _only(found, name, where)


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0].lower()


def _plain(folder: str) -> tuple[str, ...]:
    """A folder's path without the parts that only say what kind of file is in it."""
    kinds = IMAGE_FOLDERS | ANNOTATION_FOLDERS
    return tuple(part for part in folder.split("/") if part and part.lower() not in kinds)


def _likeness(name: str, image: str) -> tuple[int, bool, bool]:
    """How many folders the two paths share at their ends, and how exactly the file names agree."""
    (*ours, written), (*theirs, actual) = tidy(name).split("/"), tidy(image).split("/")
    shared = shared_parts([ours[::-1], theirs[::-1]])
    return shared, written in (actual, actual.rpartition(".")[0]), written.lower() == actual.lower()


def _best(candidates: list[str], scores: Sequence[tuple[int, ...]]) -> list[str]:
    top = max(scores, default=None)
    return [candidate for candidate, score in zip(candidates, scores, strict=True) if score == top]


def _only(images: list[str], name: str, where: object) -> str | None:
    if len(images) > 1:
        raise Tag2BoxError(
            f"{where}: {name!r} could be {images[0]} or {images[1]}. "
            "Name the image by its folder and extension too, or choose the folder with --images."
        )
    return images[0] if images else None


def _rightful(names: list[str], image: str, places: Mapping[str, str]) -> list[str]:
    """Of several names that lead to one image, those that mean it. `b/1.jpg` must not label `a/1.jpg`."""
    if len(names) == 1:
        return names
    path = "/" + tidy(image)
    endings = [name for name in names if any(p.endswith("/" + tidy(name)) for p in (path, path.rpartition(".")[0]))]
    best = endings or _best(names, [_likeness(name, image) for name in names])
    if not endings and len({tidy(name) for name in best}) > 1:
        raise Tag2BoxError(
            f"{places[best[1]]}: both {best[0]!r} and {best[1]!r} lead to {image}. "
            "Put the images in the folders that the names give, or remove one of the two."
        )
    return best
