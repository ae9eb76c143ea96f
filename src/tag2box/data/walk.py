"""Listing the files of a folder, and finding those that are copies of each other."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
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


def identical_files(paths: Iterable[Path]) -> list[list[Path]]:
    """Groups of two or more files with the same bytes. Only files of equal size are read."""
    same_size = _groups(paths, lambda path: path.stat().st_size)
    return [group for candidates in same_size for group in _groups(candidates, _digest)]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _groups(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        try:
            groups[key(path)].append(path)
        except OSError:  # It is reported when it is read as an image.
            continue
    return [group for group in groups.values() if len(group) > 1]
