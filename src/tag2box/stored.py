"""What every saved model says about itself, in a safetensors file and in an ONNX file alike."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tag2box.errors import Tag2BoxError
from tag2box.sizing import Sizing

MODEL_FORMAT = 3
MODEL_FILE, REPORT_FILE = "model.safetensors", "report.html"
METADATA_KEY = "tag2box"


def require_format(path: Path, found: int, known: int) -> None:
    if found not in range(1, known + 1):
        raise Tag2BoxError(f"{path} has format {found}, and this tag2box reads up to format {known}. Upgrade tag2box.")


@dataclass(frozen=True)
class Card:
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    sizing: Sizing
    nms_iou: float
    vote: bool  # whether a kept box is averaged with those it suppressed
    network: dict[str, Any]  # how to rebuild it; `kind` names the family

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format": MODEL_FORMAT} | asdict(self))}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, path: Path) -> Card:
        try:
            fields = json.loads((metadata or {})[METADATA_KEY])
            require_format(path, fields.pop("format"), MODEL_FORMAT)
            typed = {key: tuple(fields[key]) for key in ("classes", "thresholds")}
            return cls(**fields | typed | {"sizing": Sizing(**fields["sizing"])})
        except (KeyError, TypeError, ValueError) as error:
            raise Tag2BoxError(
                f"{path} was not made by tag2box. Give a run folder, its model, or an export."
            ) from error
