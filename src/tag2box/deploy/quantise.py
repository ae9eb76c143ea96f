"""Making an exported graph compute in 8-bit integers."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static

from tag2box.deploy.equalise import equalise
from tag2box.deploy.graph import BACKBONE, HEAD, quietly
from tag2box.deploy.runtime import INPUT

WEIGHTS = {"weight_type": QuantType.QInt8, "per_channel": True}
EQUALISED_ON = 32  # images
INTEGER_OPERATORS = ("Conv", "Relu", "Clip", "LeakyRelu", "Add", "MaxPool", "Concat")


class _Feed(CalibrationDataReader):
    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.feeds = ({INPUT: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantise_convolutions(model: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Static: each activation's range is fixed, at its mean extremes over `images`, each (H, W, 3) uint8.

    The head stays in float, since one range cannot serve positions, sizes and confidences. So does a neck with
    attention, whose distances span too many orders of magnitude, and the first convolution, which is faster so.
    """
    model = equalise(model, images[:EQUALISED_ON])
    second = [index for index, node in enumerate(model.graph.node) if node.op_type == "Conv"][1]
    attends = any(node.op_type == "Softmax" and not node.name.startswith(HEAD) for node in model.graph.node)
    chosen = [
        node.name
        for node in model.graph.node[second:]
        if node.op_type in INTEGER_OPERATORS
        and (node.name.startswith(BACKBONE) if attends else not node.name.startswith(HEAD))
    ]
    with TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantize_static(
            source,
            target,
            _Feed(images),
            activation_type=QuantType.QUInt8,
            op_types_to_quantize=list(INTEGER_OPERATORS),
            nodes_to_quantize=chosen,
            extra_options={"CalibMovingAverage": True},
            **WEIGHTS,
        )
        return onnx.load(target)


def quantise_transformer(model: onnx.ModelProto) -> onnx.ModelProto:
    """Dynamic: the backbone's linear layers take their input's range from each image as it runs.

    A few tokens of a transformer have values far above the rest, so attention, norms and residuals stay in float.
    """
    weights = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    linear = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    chosen = [node.name for node in linear if node.name.startswith(BACKBONE)]
    with TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], nodes_to_quantize=chosen, **WEIGHTS)
        return onnx.load(target)
