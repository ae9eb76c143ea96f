"""Writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tag2box.errors import Tag2BoxError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same suffix, that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def is_used(path: Path) -> bool:
    """Whether `path` is a file, or a folder that holds anything but the leftovers of an interrupted write."""
    return path.exists() and (not path.is_dir() or any(not p.name.startswith(PARTIAL_PREFIX) for p in path.iterdir()))


def require_unused(path: Path) -> None:
    if is_used(path):
        raise Tag2BoxError(f"{path} is already in use, and nothing is ever overwritten. Choose another --out.")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
