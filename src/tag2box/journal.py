"""The results so far of a long pass over photos, kept on disk so that it can continue after a stop. Needs no torch."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tag2box.data.images import ImageLike, UnreadableImage
from tag2box.detections import Detections
from tag2box.errors import Tag2BoxError
from tag2box.files import PARTIAL_PREFIX, file_digest
from tag2box.progress import say

JOURNAL_FILE = f"{PARTIAL_PREFIX}progress"
COMMIT_SECONDS = 2
SCHEMA = """
    CREATE TABLE IF NOT EXISTS asked (what TEXT);
    CREATE TABLE IF NOT EXISTS found (photo BLOB PRIMARY KEY, width INT, height INT, rows BLOB);
"""

Results = Iterator[Detections | UnreadableImage]
Detect = Callable[[Iterable[ImageLike]], Results]
Recall = Callable[[Detect, Sequence[Path]], Results]  # gives what `detect(paths)` would


def afresh(detect: Detect, paths: Sequence[Path]) -> Results:
    return detect(paths)


@dataclass(frozen=True)
class Journal:
    model: Path | None = None  # its file. A detector in memory cannot be recognised again, and keeps no journal
    resume: bool = False

    @contextmanager
    def open(self, path: Path | None, classes: tuple[str, ...], *options: object) -> Iterator[Recall]:
        """The file at `path` stays only if the block is cut short. `options` are those that change the results."""
        if not (self.model and path):
            yield afresh
            return
        asked, new_folder = repr((file_digest(self.model), options)), not path.parent.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self.resume:
            path.unlink(missing_ok=True)
        resumed = True
        try:
            with _connected(path) as base:
                resumed = _claim(base, asked, path)
                yield partial(_recall, base, classes)
        except Tag2BoxError:
            if not resumed:  # a refusal leaves nothing behind, but for earlier work
                _discard(path, new_folder)
            raise
        except sqlite3.Error as error:
            raise Tag2BoxError(f"{path} cannot be used: {error}. Free some space, or delete it.") from error
        _discard(path, new_folder)


NO_JOURNAL = Journal()


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    """What was noted is kept, however the block ends."""
    with closing(sqlite3.connect(path, check_same_thread=False)) as base:
        base.executescript(SCHEMA)
        try:
            yield base
        finally:
            base.commit()


def _claim(base: sqlite3.Connection, asked: str, path: Path) -> bool:
    """Whether the work that is `asked` had begun already."""
    if (before := base.execute("SELECT what FROM asked").fetchone()) and before != (asked,):
        raise Tag2BoxError(
            f"The work in {path.parent} cannot be resumed, because it began with another model or other options. "
            "Repeat the first command with --resume, or choose another place for the results."
        )
    base.execute("INSERT INTO asked VALUES (?)", (asked,))
    base.commit()
    return bool(before)


def _discard(path: Path, folder_too: bool) -> None:
    path.unlink()
    if folder_too:
        with suppress(OSError):  # which is raised unless it is empty
            path.parent.rmdir()


def _key(path: Path) -> bytes:
    """A photo that was changed is a new one."""
    try:
        state = path.stat()
    except OSError:  # which the detector reports
        return b""
    return os.fsencode(f"{state.st_size} {state.st_mtime_ns} {path.absolute()}")


def _recall(base: sqlite3.Connection, classes: tuple[str, ...], detect: Detect, paths: Sequence[Path]) -> Results:
    keys, known = [*map(_key, paths)], {key for (key,) in base.execute("SELECT photo FROM found")}
    if done := sum(key in known for key in keys):
        say(f"Resuming after {done:,} of {len(paths):,} photos.")
    fresh, due = detect(p for p, key in zip(paths, keys, strict=True) if key not in known), time.monotonic()
    for path, key in zip(paths, keys, strict=True):
        if key in known:
            width, height, saved = base.execute(
                "SELECT width, height, rows FROM found WHERE photo = ?", (key,)
            ).fetchone()
            rows = np.frombuffer(saved, np.float32).reshape(-1, 6).copy()
            yield Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), classes, width, height, path)
            continue
        if isinstance(found := next(fresh), Detections):
            rows = np.column_stack([found.xyxy, found.confidence, found.class_id]).astype(np.float32)
            base.execute("REPLACE INTO found VALUES (?, ?, ?, ?)", (key, found.width, found.height, rows.tobytes()))
        if time.monotonic() >= due:
            base.commit()
            due = time.monotonic() + COMMIT_SECONDS
        yield found
    yield from fresh  # nothing, but it lets the detector end its threads
