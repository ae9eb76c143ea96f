"""Evening out the ranges of a map's channels, which in int8 all share one scale. Float outputs do not change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from tag2box.deploy.runtime import INPUT, open_session

SCALE_FREE = ("Relu", "LeakyRelu", "MaxPool", "Add")  # a positive scale on their inputs comes out unchanged
WEAKEST = 0.02  # a channel is taken to span at least this share of the widest, since it may only be idle here
# How much of the unevenness is removed. A depthwise reader undoes any scale for free, and a dense one pays for it
# with the precision of its weights.
DENSE_SHARE = 0.5


@dataclass(frozen=True)
class _Stream:
    """Maps that have to share their channels' scales, such as those along a chain of residual blocks."""

    maps: list[str]
    writers: list[NodeProto]
    readers: list[NodeProto]


def equalise(model: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Divide each channel in the convolutions that write it, and multiply it back in the layers that read it."""
    model = deepcopy(model)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}

    def multiply(name: str, factors: np.ndarray, axis: int = 0) -> None:
        values = numpy_helper.to_array(tensors[name])
        shape = [-1 if index == axis else 1 for index in range(values.ndim)]
        tensors[name].CopyFrom(numpy_helper.from_array(values * factors.reshape(shape), name))

    streams = list(_streams(model.graph))
    measured = _spans(model, [name for stream in streams for name in stream.maps], images)
    for stream in streams:
        spans = np.max([measured[name] for name in stream.maps], 0)
        shapes = [tensors[node.input[1]].dims for node in stream.readers]
        dense = [len(shape) > 1 and shape[1] > 1 for shape in shapes]
        is_grouped = any(shape[int(wide)] != len(spans) for shape, wide in zip(shapes, dense, strict=True))
        if is_grouped or not spans.max() > 0:
            continue
        scales = (spans / spans.max()).clip(min=WEAKEST) ** (DENSE_SHARE if any(dense) else 1)
        for node in stream.writers:
            for name in node.input[1:]:
                multiply(name, 1 / scales)
        for node, wide in zip(stream.readers, dense, strict=True):
            multiply(node.input[1], scales, int(wide))
            if node.op_type == "BatchNormalization":
                multiply(node.input[3], 1 / scales)  # its mean
    return model


def _streams(graph: onnx.GraphProto) -> Iterator[_Stream]:
    """Those that only convolutions write, and only convolutions and batch norms read, all with weights of their own."""
    writer, readers = {name: node for node in graph.node for name in node.output}, defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    own = {tensor.name for tensor in graph.initializer if len(readers[tensor.name]) == 1}
    seen: set[str] = set()
    for start in (node.output[0] for node in graph.node if node.op_type == "Conv" and node.output[0] not in seen):
        maps = [start]
        for name in maps:  # it grows as it is walked
            touching = [node for node in (writer.get(name), *readers[name]) if node and node.op_type in SCALE_FREE]
            joined = dict.fromkeys(other for node in touching for other in (*node.input, *node.output) if other)
            maps += [other for other in joined if other not in maps]
        seen.update(maps)
        writers = [writer[name] for name in maps if name in writer and writer[name].op_type not in SCALE_FREE]
        ends = [node for name in maps for node in readers[name] if node.op_type not in (*SCALE_FREE, "Shape")]
        if (
            all(name in writer for name in maps)
            and all(node.op_type == "Conv" for node in writers)
            and all(node.op_type in ("Conv", "BatchNormalization") for node in ends)
            and all(own.issuperset(node.input[1:]) for node in writers + ends)
        ):
            yield _Stream(maps, writers, ends)


def _spans(model: onnx.ModelProto, names: list[str], images: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """For each named map (1, D, rows, columns), each channel's largest magnitude, averaged over the images: (D,)."""
    if not names:
        return {}
    tapped = deepcopy(model)
    tapped.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    session = open_session(tapped.SerializeToString(), "cpu")
    rows = [[np.abs(part).max((0, 2, 3)) for part in session.run(names, {INPUT: image[None]})] for image in images]
    return {name: np.mean(column, 0) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
