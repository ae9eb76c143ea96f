"""Where results may be written: never in the user's data, never outside the output folder, never over each other."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path, PurePosixPath

from tag2box.errors import Tag2BoxError

UNPORTABLE = re.compile(r'[\x00-\x1f\ud800-\udfff<>:"|?*]')


def require_outside(target: Path, data: Path, option: str = "--out") -> None:
    """Refuse a `target` in the folder `data`, however either is spelled or linked."""
    resolved = target.resolve()
    if data.is_dir() and any(place.exists() and place.samefile(data) for place in (resolved, *resolved.parents)):
        raise Tag2BoxError(
            f"{target} is inside {data}, and nothing is ever written into your data. Put {option} outside it."
        )


def contained(name: str) -> PurePosixPath:
    """`name` as a relative path that cannot leave a folder, is not hidden, and has no letter that a system forbids."""
    parts = (UNPORTABLE.sub("_", part).lstrip(". ") for part in re.split(r"[/\\]", name))
    return PurePosixPath("/".join(filter(None, parts)) or "image")


def distinct(names: Iterable[PurePosixPath], *, by_stem: bool = False) -> list[PurePosixPath]:
    """Number the repeats as `a-2.jpg`, `a-3.jpg`. Case never tells names apart, nor does the suffix if `by_stem`."""

    def key(name: PurePosixPath) -> str:
        return str(name.with_suffix("") if by_stem else name).casefold()

    result = list(names)
    reserved, repeats = {key(name) for name in result}, Counter[str]()
    for index, name in enumerate(result):
        repeats[key(name)] += 1
        if repeats[key(name)] > 1:
            numbered = (name.with_stem(f"{name.stem}-{number}") for number in count(repeats[key(name)]))
            result[index] = next(candidate for candidate in numbered if key(candidate) not in reserved)
            reserved.add(key(result[index]))
    return result
