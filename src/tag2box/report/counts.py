"""The spreadsheet of `predict --csv`: a row per file, and a count per class."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tag2box.data.images import capture_time
from tag2box.files import write_bytes

COLUMNS = ("image", "capture_time", "error")
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
NOT_KEPT_AS_TEXT = re.compile(
    r"\s*[=+\-@].*|[\t\r].*|[\d\s.,:/%$()-]+(e[+-]?\d+)?|true|false", re.IGNORECASE | re.DOTALL
)


class CountTable:
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        headings = (f"{name} (count)" if name in COLUMNS else name for name in classes)
        self.rows: list[list[object]] = [[*COLUMNS, *map(as_text, headings)]]

    def add(self, path: Path, counts: Counter[str], error: str = "") -> None:
        """A file that could not be read gets empty counts, since zeros would say that nothing was there."""
        cells = ("" if error else counts[name] for name in self.classes)
        self.rows.append([as_text(str(path)), capture_time(path) or "", as_text(error), *cells])

    def write(self, path: Path) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(self.rows)
        write_bytes(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))  # Excel needs the BOM to see UTF-8


def as_text(cell: str) -> str:
    return f"'{cell}" if NOT_KEPT_AS_TEXT.fullmatch(cell) else cell
