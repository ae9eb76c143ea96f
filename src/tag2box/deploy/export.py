"""Writing a grid model as one ONNX file, which is checked before it is kept."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from tag2box.backbones.extractors import PatchBackbone
from tag2box.data.images import UnreadableImage, load_image
from tag2box.deploy.agreement import Disagreement, Int8Agreement, Network, compare_float, compare_int8
from tag2box.deploy.graph import trace
from tag2box.deploy.quantise import quantise_convolutions, quantise_transformer
from tag2box.deploy.runtime import INPUT, OUTPUTS, open_session
from tag2box.errors import Tag2BoxError
from tag2box.files import write_bytes
from tag2box.grid.model import GridModel
from tag2box.pipeline.models import read_model
from tag2box.progress import say
from tag2box.sizing import Sizing
from tag2box.stored import Card

MOST_CALIBRATED, MOST_COMPARED = 128, 8


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int  # in bytes
    box_error: float  # of the float32 graph against PyTorch: the largest, in pixels
    score_error: float
    int8: Int8Agreement | None

    def text(self) -> str:
        lines = [
            f"Wrote {self.path} ({'int8' if self.int8 else 'float32'}, {self.size / 1e6:.1f} MB).",
            f"In float32 it matches PyTorch on wide, tall and blank images: boxes within {self.box_error:.2g} px, "
            f"scores within {self.score_error:.2g}.",
        ]
        if self.int8:
            lines.append(
                f"In int8 the strongest boxes keep an IoU of {self.int8.box_iou:.2f} and their scores move by "
                f"{self.int8.score_change:.0%}. `tag2box eval` shows what that costs."
            )
        return "\n".join(lines)


def export(model_file: Path, out: Path, *, calibration: Sequence[Path] | None = None) -> Exported:
    """With `calibration`, which are images like those that the model will meet, the file is in int8."""
    if out.suffix.lower() != ".onnx":
        raise Tag2BoxError(f"{out} does not end in .onnx. Give --out a name such as model.onnx.")
    if model_file.suffix.lower() == ".onnx" or not model_file.is_file():
        raise Tag2BoxError(f"{model_file} is not a trained model. Give a run folder or its model file.")
    _require_free(out)
    card, model = read_model(model_file)
    if not isinstance(model, GridModel):
        raise Tag2BoxError(
            f"{model_file} scores proposals, and only a grid exports. Run `tag2box distill` on it first."
        )
    photos = None if calibration is None else _load_calibration(calibration, card.sizing)
    say(f"Exporting {model_file}")
    proto, int8 = _trace(model, model_file), None
    content = _serialise(proto, card)
    try:
        exact = _in_onnx(content)
        errors = compare_float(_in_torch(model), exact, card.sizing)
    except Disagreement as error:
        raise Tag2BoxError(
            f"The export of {model_file} disagrees with PyTorch, so nothing was written: {error}. "
            "Upgrade torch, onnxscript and onnxruntime, or train with another backbone."
        ) from error
    if photos is not None:
        say(f"Quantising, with {len(photos)} images")
        is_transformer = isinstance(model.backbone, PatchBackbone)
        content = _serialise(
            quantise_transformer(proto) if is_transformer else quantise_convolutions(proto, photos), card
        )
        try:
            compared = photos[:: -(-len(photos) // MOST_COMPARED)]
            int8 = compare_int8(exact, _in_onnx(content), card.sizing, compared)
        except Disagreement as error:
            raise Tag2BoxError(
                f"{model_file} loses too much in int8, so nothing was written: {error}. "
                "Calibrate on images like those it was trained on, or leave out --int8."
            ) from error
    _write(out, content)
    return Exported(out, len(content), *errors, int8)


def _require_free(out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise Tag2BoxError(f"{out} exists already, and nothing is ever overwritten. Choose another --out.")


def _write(out: Path, content: bytes) -> None:
    _require_free(out)  # again, for time has passed
    try:
        write_bytes(out, content)
    except OSError as error:
        raise Tag2BoxError(f"{out} cannot be written: {error.strerror}. Choose another --out.") from error


def _load_calibration(paths: Sequence[Path], sizing: Sizing) -> list[np.ndarray]:
    """A fixed random sample, at the size that the network sees. Unreadable files are passed over."""
    photos = []
    for index in np.random.default_rng(0).permutation(len(paths)):
        try:
            photos.append(np.array(load_image(paths[index], sizing.fit)[0]))
        except UnreadableImage as error:
            say(f"Skipped: {error}")
        if len(photos) == MOST_CALIBRATED:
            break
    if not photos:
        cause = f"none can be read, such as {paths[0]}" if paths else "there are none"
        raise Tag2BoxError(f"--int8 needs calibration images, and {cause}. Give photos like those the model will meet.")
    return photos


def _trace(model: GridModel, model_file: Path) -> onnx.ModelProto:
    try:
        return trace(model)
    except torch.onnx.OnnxExporterError as error:
        raise Tag2BoxError(
            f"{model_file} cannot be exported: PyTorch {torch.__version__} cannot trace its "
            f"{model.backbone.spec.architecture} at free sizes. Upgrade torch, or train with another backbone."
        ) from error


def _serialise(proto: onnx.ModelProto, card: Card) -> bytes:
    """With the card, and beside it what another program needs, each as JSON."""
    plain = {
        "classes": card.classes,
        "thresholds": card.thresholds,
        "nms_iou": card.nms_iou,
        "side": card.sizing.side,
        "multiple": card.sizing.multiple,
    }
    onnx.helper.set_model_props(proto, card.to_metadata() | {key: json.dumps(value) for key, value in plain.items()})
    proto.producer_name, proto.producer_version = "tag2box", ""
    return proto.SerializeToString()


def _in_torch(model: GridModel) -> Network:
    @torch.no_grad()
    def run(images: np.ndarray) -> list[np.ndarray]:
        return [part.numpy() for part in model(torch.from_numpy(images))]

    return run


def _in_onnx(content: bytes) -> Network:
    try:
        session = open_session(content, "cpu")
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise Disagreement(f"ONNX Runtime cannot load it ({str(error).strip()[:200]})") from error
    return lambda images: session.run(OUTPUTS, {INPUT: images})
