"""Running an exported model in ONNX Runtime. Needs no torch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime

from tag2box.detector import NetworkDetector
from tag2box.errors import Tag2BoxError
from tag2box.stored import Card

INPUT, OUTPUTS = "images", ("boxes", "scores")
PROVIDERS = {"cuda": "CUDAExecutionProvider", "mps": "CoreMLExecutionProvider", "cpu": "CPUExecutionProvider"}
REMEDY = "Make it again with `tag2box export`."

# Where tensors can be in an ONNX file: message -> field number in onnx.proto -> message.
NESTING = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
METADATA_FIELD, EXTERNAL_DATA_FIELD = 14, 13


class OnnxDetector(NetworkDetector):
    def __init__(self, path: Path, device: str | None = None) -> None:
        self.path = path
        content, card = _read(path)
        super().__init__(card)
        try:
            self.session = open_session(content, device)
        except Tag2BoxError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise Tag2BoxError(
                f"{path} is damaged, or too new for ONNX Runtime {onnxruntime.__version__}: {_cause(error)}. {REMEDY}"
            ) from error
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        if [value.name for value in inputs + outputs] != [INPUT, *OUTPUTS] or not (
            outputs[1].shape[2:] == [len(card.classes)] == [len(card.thresholds)]
        ):
            raise Tag2BoxError(f"{path} has other inputs, outputs or classes than it was exported with. {REMEDY}")

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            boxes, scores = self.session.run(OUTPUTS, {INPUT: pixels[None]})
        except Exception as error:
            raise Tag2BoxError(
                f"{self.path} failed at {pixels.shape[1]}x{pixels.shape[0]} px: {_cause(error)}. "
                "Give another --size, or export it again."
            ) from error
        return boxes[0], scores[0]


def open_session(content: bytes, device: str | None = None, threads: int | None = None) -> onnxruntime.InferenceSession:
    """Without `threads`, OMP_NUM_THREADS decides, as it does for PyTorch, and otherwise every core is used."""
    options, asked = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = threads or (int(asked) if asked.isdecimal() else 0)
    options.log_severity_level = 4  # failures arrive as exceptions
    # Between two runs the cores are needed for decoding images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not _has_vnni():
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(content, options, providers=_providers(device))


def _has_vnni() -> bool:
    """Without these instructions an x86 processor's fast int8 product overflows. The exact one takes twice as long."""
    with suppress(OSError):
        return "vnni" in Path("/proc/cpuinfo").read_text()
    found = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return not {"AVX512_CLX", "AVX512_ICL", "AVX512_SPR"}.isdisjoint(found)


def _providers(device: str | None) -> list[str | tuple[str, dict[str, str]]]:
    """Core ML has to be asked for, since it compiles the model again for each image size."""
    present = [name for name, provider in PROVIDERS.items() if provider in onnxruntime.get_available_providers()]
    kind, _, index = (device or ("cuda" if "cuda" in present else "cpu")).partition(":")
    if kind not in present or (index and not (kind == "cuda" and index.isdecimal())):
        raise Tag2BoxError(
            f"This ONNX Runtime has no device '{device}'. Give --device one of: {', '.join(present)}. "
            "For CUDA, install onnxruntime-gpu in place of onnxruntime."
        )
    first = [] if kind == "cpu" else [(PROVIDERS[kind], {"device_id": index} if index else {})]
    return [*first, PROVIDERS["cpu"]]


def _cause(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(" : ")[-1][:200].rstrip(".")


def _read(path: Path) -> tuple[bytes, Card]:
    """Look the file over before the runtime gets it. This spares a small device the `onnx` package and its import."""
    try:
        content = path.read_bytes()
        entries = [dict(_fields(entry)) for number, entry in _fields(memoryview(content)) if number == METADATA_FIELD]
        metadata = {str(entry.get(1, b""), "utf-8"): str(entry.get(2, b""), "utf-8") for entry in entries}
        external = _has_external_data(memoryview(content), "model")
    except OSError as error:
        raise Tag2BoxError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (IndexError, ValueError, RecursionError) as error:
        raise Tag2BoxError(f"{path} is damaged, or is not an ONNX file. {REMEDY}") from error
    if external:
        raise Tag2BoxError(f"{path} keeps weights in other files (external data), which are never opened. {REMEDY}")
    return content, Card.from_metadata(metadata, path)


def _has_external_data(message: memoryview, kind: str) -> bool:
    if kind == "tensor":
        return any(number == EXTERNAL_DATA_FIELD for number, _ in _fields(message))
    inner = NESTING[kind]
    return any(_has_external_data(part, inner[number]) for number, part in _fields(message) if number in inner)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each string, byte string or inner message in a protocol buffer."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            at = _varint(message, at)[1]
        elif wire_type in (1, 5):
            at += 8 if wire_type == 1 else 4
        else:
            length, at = _varint(message, at)
            if wire_type != 2 or at + length > len(message):
                raise ValueError("not a whole protocol buffer")
            yield number, message[at : at + length]
            at += length


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            return value, at + place + 1
    raise ValueError("a number of more than 64 bits")
