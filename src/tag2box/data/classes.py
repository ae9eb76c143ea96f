"""Deciding which names are classes, and which mean that there is nothing to find."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tag2box.data.records import tidy_class
from tag2box.data.samples import Objects, Sample
from tag2box.errors import Tag2BoxError

NO_OBJECTS = {"background", "backgrounds", "negative", "negatives", "none", "nolabel", "empty", "blank"}
NOT_LABELLED = {"unlabeled", "unlabelled"}


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def meaningful(tags: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name in tags if _bare(name) not in NO_OBJECTS)


def quoted(names: Iterable[str], most: int = 30) -> str:
    listed = [repr(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def background_names(
    found: Sequence[str], boxed: Collection[str], given: Sequence[str], kept: Sequence[str]
) -> set[str]:
    """The names that mean no objects. A name with boxes, or one asked for as a class, is not assumed to."""
    if both := set(given) & set(kept):
        raise Tag2BoxError(f"{quoted(sorted(both))} is in both --classes and --background. Leave it out of one.")
    assumed = {name for name in found if _bare(name) in NO_OBJECTS and name not in boxed and name not in kept}
    asked = {tidy_class(name).lower() for name in given}
    return assumed | {name for name in found if name.lower() in asked and name not in kept}


def unlabelled_names(found: Sequence[str], boxed: Collection[str], kept: Sequence[str]) -> set[str]:
    return {name for name in found if _bare(name) in NOT_LABELLED and name not in boxed and name not in kept}


def check_choice(found: Sequence[str], kept: Sequence[str], background: Sequence[str], data: Path) -> list[str]:
    """Notes on the names in the options that the labels lack. One split may lack a class, but not all of them."""
    if found and kept and not set(kept) & set(found):
        raise Tag2BoxError(f"{data} has none of the classes {quoted(kept)}. Choose from {quoted(found)}.")
    lower = {name.lower() for name in found}
    lacking = [name for name in kept if name not in found]
    lacking += [name for name in background if tidy_class(name).lower() not in lower]
    return [f"The labels have no {quoted(lacking)}. They have {quoted(found)}."] if found and lacking else []


def require_one_spelling(
    found: Sequence[str], typed: Collection[str], kept: Sequence[str], places: Mapping[str, str], data: Path
) -> None:
    """`Cat` beside `cat` is either a slip or two classes, and only the user knows which."""
    seen: dict[str, str] = {}
    for name in found:
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name and name in typed and (not kept or (name in kept) != (other in kept)):
            raise Tag2BoxError(
                f"{places.get(name, data)}: the class {name!r} is nearly the same as {other!r} "
                f"({places.get(other, data)}). Spell them alike, or name both in --classes if they are two classes."
            )


def require_no_contradiction(sample: Sample, background: Collection[str], where: str) -> None:
    """An image cannot be tagged both `empty` and `cat`."""
    tags = sample.tags or frozenset()
    nothing = {name for name in tags if name in background and _bare(name) in NO_OBJECTS}
    if nothing and (something := tags.difference(background)):
        raise Tag2BoxError(
            f"{where}: {sample.name} is labelled {quoted(sorted(nothing))}, which means no objects, and also "
            f"{quoted(sorted(something))}. Remove one of them, or say which are classes with --classes."
        )


def restricted(sample: Sample, classes: frozenset[str]) -> Sample:
    """The sample with only these classes."""
    if sample.tags is None or classes.issuperset(sample.tags | sample.unknown):
        return sample
    objects = sample.objects
    if objects is not None:
        keep = np.array([label in classes for label in objects.labels], bool)
        labels = tuple(label for label in objects.labels if label in classes)
        objects = Objects(objects.xyxy[keep], labels, objects.difficult[keep], objects.crowd[keep])
    return replace(sample, tags=sample.tags & classes, unknown=sample.unknown & classes, objects=objects)
