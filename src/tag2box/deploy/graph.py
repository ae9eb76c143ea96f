"""From a grid model in PyTorch to an ONNX graph with free batch, height and width."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from tag2box.deploy.runtime import INPUT, OUTPUTS
from tag2box.grid.model import GridModel

OPSET = 20  # the first with Gelu as one operator
BACKBONE, NECK, HEAD = "backbone", "neck", "head"


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser talk through warnings, logging and print, about nothing a user can act on."""
    level, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers  # `logging.warning` installs one


def trace(model: GridModel) -> onnx.ModelProto:
    """Each node's name starts with the part that it came from: `backbone`, `neck` or `head`."""
    model = _fold_gain(deepcopy(model).eval().requires_grad_(False))
    stride = model.backbone.strides[-1]
    # No two sizes are equal or small enough to be taken for a constant.
    example = torch.zeros(2, 6 * stride + 3, 10 * stride + 5, 3, dtype=torch.uint8)
    with quietly():
        program = torch.onnx.export(
            model,
            (example,),
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_shapes=(dict.fromkeys(range(3), torch.export.Dim.DYNAMIC),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    _separate_resizing(proto.graph)
    _name_nodes(proto.graph)
    _name_axes(proto.graph, model.shape.classes)
    _forget_origin(proto.graph)
    return proto


def _fold_gain(model: GridModel) -> GridModel:
    """Move the pixels' scaling into the first convolution. The mean has to stay, because padding comes after it."""
    backbone = model.backbone
    first = [layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d) and layer.in_channels == 3]
    if len(first) == 1 and type(first[0]) is nn.Conv2d:

        def centre(images: Tensor) -> Tensor:
            return images.permute(0, 3, 1, 2).float() - backbone.mean

        first[0].weight.mul_(backbone.gain)
        backbone.normalise = centre  # type: ignore[method-assign]
    return model


def _separate_resizing(graph: onnx.GraphProto) -> None:
    """Resize a transformer's position embedding by a matrix on either side, each a resized identity matrix.

    The values are the same, and ONNX Runtime's bicubic resizing of all its channels takes a tenth of the model's time.
    """
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.value_info}
    nodes = []
    for node in graph.node:
        shape = shapes.get(node.input[0], []) if node.op_type == "Resize" and len(node.input) == 4 else []
        is_fixed = len(shape) == 4 and all(shape)  # a free axis has the value 0
        if not is_fixed or any(attribute.name == "axes" for attribute in node.attribute):
            nodes.append(node)
            continue
        name = node.output[0]
        for axis in (2, 3):
            prefix, side, free = f"{name}_{axis}_", shape[axis], np.arange(4) == axis
            constants = {
                "identity": np.eye(side, dtype=np.float32)[None, None],
                "free": free.astype(np.int64),
                "fixed": np.array([1, 1, side, side], np.int64) * ~free,
            }
            graph.initializer.extend(numpy_helper.from_array(value, prefix + key) for key, value in constants.items())
            resize = helper.make_node("Resize", [prefix + "identity", "", "", prefix + "size"], [prefix + "matrix"])
            resize.attribute.extend(node.attribute)
            nodes.append(helper.make_node("Mul", [node.input[3], prefix + "free"], [prefix + "side"]))
            nodes += [helper.make_node("Add", [prefix + "side", prefix + "fixed"], [prefix + "size"]), resize]
        nodes.append(helper.make_node("MatMul", [node.input[0], f"{name}_3_matrix"], [f"{name}_across"]))
        nodes.append(helper.make_node("MatMul", [f"{name}_2_matrix", f"{name}_across"], [name]))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _name_nodes(graph: onnx.GraphProto) -> None:
    """A node that the exporter's optimiser made has no module on record, and goes with the one before it."""
    part = BACKBONE
    for index, node in enumerate(graph.node):
        scopes = next((entry.value for entry in node.metadata_props if entry.key.endswith("name_scopes")), "")
        marks = {BACKBONE: "'backbone", NECK: "'top.neck", HEAD: "'top.head"}
        part = next((name for name, mark in marks.items() if mark in scopes), part)
        node.name = f"{part}/{node.op_type}_{index}"


def _name_axes(graph: onnx.GraphProto, classes: int) -> None:
    shapes: list[tuple[str | int, ...]] = [
        ("batch", "height", "width", 3),
        ("batch", "candidates", 4),
        ("batch", "candidates", classes),
    ]
    for value, shape in zip([*graph.input, *graph.output], shapes, strict=True):
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    del graph.value_info[:]  # its sizes are formulas in the tracer's own symbols


def _forget_origin(graph: onnx.GraphProto) -> None:
    """The exporter records stack traces, with this machine's paths in them."""
    holders: list[Any] = [graph, *graph.node, *graph.initializer, *graph.input, *graph.output]
    for holder in holders:
        holder.ClearField("metadata_props")
        holder.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget_origin(attribute.g)
