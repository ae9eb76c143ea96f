"""Opening annotation files within stated limits. Nothing here can run code from a file."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from tag2box.errors import Tag2BoxError

MAX_BYTES = 1024 * 2**20
MAX_YAML_BYTES = 2 * 2**20
MAX_DEPTH = 64
MAX_YAML_ALIASES = 100


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    limit = limit or MAX_BYTES
    try:
        if path.stat().st_size > limit:
            raise Tag2BoxError(f"{path} is larger than the limit of {limit // 2**20:,} MB. Split it or cut it down.")
        return path.read_bytes()
    except OSError as error:
        raise Tag2BoxError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error


def read_text(path: Path, limit: int | None = None) -> str:
    """The text, with every kind of line end turned into a newline."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Tag2BoxError(
            f"{path}, line {line}: the text is not UTF-8. Save it again as UTF-8 (in Excel: CSV UTF-8)."
        ) from None


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that is not blank, after its place for use in messages."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in lines if line.strip()]


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    except ValueError as error:
        cause = error if text.strip() else "it is empty"
        raise Tag2BoxError(f"{where} is not valid JSON ({cause}). Correct it, or export it again.") from None


def parse_xml(content: bytes, where: object) -> Element:
    try:
        root = ElementTree.fromstring(content.strip(b" \t\r\n") if content[:1].isspace() else content)
    except DefusedXmlException:
        raise Tag2BoxError(f"{where} declares XML entities, which are not allowed. Remove its DOCTYPE.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise Tag2BoxError(f"{where} is not valid XML ({error}). Correct it, or export it again as UTF-8.") from None
    level = [root]
    for _ in range(MAX_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    raise _too_deep(where)


def parse_yaml(text: str, where: object) -> Any:
    """Every value is text, so `no` and `010` stay as they were typed, and tags construct nothing."""
    try:
        depth = aliases = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_DEPTH:
                raise _too_deep(where)
            if aliases > MAX_YAML_ALIASES:
                raise Tag2BoxError(f"{where} has more than the limit of {MAX_YAML_ALIASES} aliases. Write values out.")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{where}, line {mark.line + 1}" if mark else where
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise Tag2BoxError(f"{place}: this is not valid YAML ({cause}). Correct it.") from None


def _too_deep(where: object) -> Tag2BoxError:
    return Tag2BoxError(f"{where} is nested too deeply to be an annotation file. Export it again, or move it away.")


def number(value: Any, what: str, where: object) -> float:
    """A finite number, from a number or from text."""
    try:
        if math.isfinite(result := float(value)):
            return result
    except TypeError, ValueError, OverflowError:
        pass
    shown = "missing" if value is None or value == "" else f"{value!r:.60}"
    raise Tag2BoxError(f"{where}: {what} is {shown}, where a number such as 12.5 is needed. Correct it.")


def flag(value: Any, what: str, where: object) -> bool:
    """A yes or no that may be left out."""
    text = "" if value is None else str(value).strip().lower()
    if text in ("", "false", "no", "unspecified"):
        return False
    return text in ("true", "yes") or number(value, what, where) > 0


@contextmanager
def expecting(form: str, where: object) -> Iterator[None]:
    """Report JSON of the wrong shape, which shows as a missing key or a value of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise Tag2BoxError(f"{where}: {error} is missing, which {form} needs. Add it, or export again.") from None
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        raise Tag2BoxError(f"{where}: this is not laid out as {form} ({error}). Export it again.") from error
