"""Listing the files of a folder, and finding those that are copies of each other."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tag2box.errors import Tag2BoxError

CLUTTER = {"__MACOSX", "Thumbs.db", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def walk(folder: Path) -> list[str]:
    """The sorted paths of the files below `folder`, relative to it and with forward slashes. Links are followed."""
    try:
        return sorted(_walk(str(folder), "", (folder.resolve(),)))
    except OSError as error:
        raise Tag2BoxError(f"{error.filename} cannot be listed: {error.strerror}. Check the path.") from error


def _walk(folder: str, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "~$")) and entry.name not in CLUTTER]
    for entry in entries:
        if entry.is_dir():
            real = Path(entry.path).resolve()
            if not any(parent.is_relative_to(real) for parent in above):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
        elif entry.is_file() or not Path(entry.path).exists():  # A broken link is kept, so that it gets reported.
            yield prefix + entry.name


def identical_files(sides: Mapping[Path, Hashable]) -> list[list[Path]]:
    """Groups of files with the same bytes that lie on more than one side, such as in two splits.

    The tests go from cheap to costly, so that hardly any file is read whole.
    """
    groups = [list(sides)]
    for test in (_size, _last_bytes, _digest):
        groups = [part for group in groups for part in _parted(group, test) if len({sides[path] for path in part}) > 1]
    return groups


def _size(path: Path) -> int:
    return path.stat().st_size


def _last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(_size(path) - 256, 0))
        return file.read()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _parted(paths: Iterable[Path], test: Callable[[Path], Hashable]) -> Iterable[list[Path]]:
    parts = defaultdict(list)
    for path in paths:
        with suppress(OSError):  # The file is reported when it is read as an image.
            parts[test(path)].append(path)
    return parts.values()
