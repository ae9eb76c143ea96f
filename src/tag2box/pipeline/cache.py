"""Work that depends only on an image, kept on disk and shared by all runs.

An entry is `<cache>/<kind>-<settings digest>/<xx>/<image digest>.entry`: a CRC-32, then safetensors.
"""

import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors.numpy import load, save

from tag2box.errors import Tag2BoxError
from tag2box.files import write_bytes
from tag2box.progress import say

Arrays = dict[str, np.ndarray]

SHELF_NAME = re.compile(r"[a-z-]+-[0-9a-f]{16}")
SPARE_BYTES = 300_000_000  # for the run folder


def cache_folder(given: Path | None) -> Path:
    return Path(given or os.environ.get("TAG2BOX_CACHE") or user_cache_path("tag2box"))


class Shelf:
    """The entries of one kind under one choice of the settings that affect them."""

    def __init__(self, cache: Path, kind: str, **settings: object) -> None:
        self.key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
        self.folder = cache / f"{kind}-{self.key}"
        self._verified: set[str] = set()

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / f"{digest}.entry"

    def missing(self, digests: Iterable[str]) -> int:
        return sum(not self._path(digest).exists() for digest in set(digests))

    def get(self, digest: str, compute: Callable[[], Arrays]) -> Arrays:
        """The entry, computed first if it is absent or damaged."""
        try:
            with self._path(digest).open("rb", buffering=0) as file:
                checksum, content = file.read(4), file.read()
            if digest in self._verified or (content and checksum == _checksum(content)):
                self._verified.add(digest)
                return load(content)
        except FileNotFoundError:
            pass
        arrays = {name: np.ascontiguousarray(array) for name, array in compute().items()}
        content = save(arrays)
        write_bytes(self._path(digest), _checksum(content) + content)
        return arrays


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")


def require_space(cache: Path, needed: int) -> None:
    """Say what the cache is about to take, and refuse if that is not free."""
    free = shutil.disk_usage(next(p for p in (cache.resolve(), *cache.resolve().parents) if p.exists())).free
    account = f"The cache in {cache} needs {needed / 1e9:.2f} GB more, and {free / 1e9:.1f} GB are free."
    if needed + SPARE_BYTES > free:
        raise Tag2BoxError(f"{account} Free some space, run `tag2box cache --clear`, or give --cache another disk.")
    say(account)


def shelves(cache: Path) -> list[Path]:
    """Only folders that this module made, since --cache may name a folder that holds other things."""
    return sorted(p for p in cache.glob("*") if SHELF_NAME.fullmatch(p.name) and p.is_dir() and not p.is_symlink())


@dataclass(frozen=True)
class Usage:
    folder: Path
    shelves: dict[str, dict[str, int]]  # name -> its "entries" and "bytes"

    def to_json(self) -> dict[str, object]:
        return {"folder": str(self.folder), "shelves": self.shelves}

    def text(self) -> str:
        lines = [
            f"  {name}: {use['entries']} images, {use['bytes'] / 1e9:.2f} GB" for name, use in self.shelves.items()
        ]
        total = sum(use["bytes"] for use in self.shelves.values())
        return "\n".join([f"{self.folder} holds {total / 1e9:.2f} GB.", *lines])


def usage(cache: Path) -> Usage:
    sizes = {shelf.name: [entry.stat().st_size for entry in shelf.glob("*/*.entry")] for shelf in shelves(cache)}
    return Usage(cache, {name: {"entries": len(entries), "bytes": sum(entries)} for name, entries in sizes.items()})


def clear(cache: Path) -> None:
    for shelf in shelves(cache):
        for entry in shelf.glob("*/*.entry"):
            entry.unlink(missing_ok=True)
        if not any(path.is_file() for path in shelf.rglob("*")):
            shutil.rmtree(shelf)
