"""Faster arithmetic for frozen transformers on x86 processors: 8-bit linear layers, and softmax in bfloat16.

NumPy has no bfloat16, so the loops see its bits: the upper half of a float32's.
"""

from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor, nn

LEAST_WIDTH = 192  # in a narrower layer, the rounding takes as long as the product saves
LOG2_E = np.float32(1.4426950408889634)

_kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_kernel
def _widen(bits: np.uint16) -> np.float32:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@_kernel
def _narrow(value: np.float32) -> np.uint16:
    return np.uint16(np.uint32(np.float32(value).view(np.uint32) + 0x8000) >> 16)


@_kernel
def _quantise(inputs: np.ndarray, whole: np.ndarray, steps: np.ndarray) -> None:
    for row in range(len(inputs)):
        largest = np.uint16(0)  # without their signs, the bits are in the order of the sizes
        for column in range(inputs.shape[1]):
            largest = max(largest, np.uint16(inputs[row, column] & 0x7FFF))
        steps[row] = _widen(largest) / np.float32(127)
        scale = np.float32(1) / max(steps[row], np.float32(1e-30))
        for column in range(inputs.shape[1]):
            whole[row, column] = np.int32(np.rint(_widen(inputs[row, column]) * scale))


@_kernel
def _restore(sums: np.ndarray, rows: np.ndarray, columns: np.ndarray, bias: np.ndarray, outputs: np.ndarray) -> None:
    for row in range(len(sums)):
        step = rows[row]
        for column in range(sums.shape[1]):
            outputs[row, column] = _narrow(np.float32(sums[row, column]) * step * columns[column] + bias[column])


@_kernel
def _softmax(logits: np.ndarray) -> None:
    powers = np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        line, top = logits[row], np.int16(-32768)
        for column in range(len(line)):  # with a negative float's other bits flipped, integers have the floats' order
            bits = np.int16(line[column])
            top = max(top, np.int16(bits ^ ((bits >> 15) & 0x7FFF)))
        largest, total = _widen(np.uint16(top ^ ((top >> 15) & 0x7FFF))), np.float32(0)
        for column in range(len(line)):
            exponent = max((_widen(line[column]) - largest) * LOG2_E, np.float32(-100))
            whole = np.floor(exponent)
            part = exponent - whole
            rest = np.float32(1) + part * (np.float32(0.6602) + part * np.float32(0.3398))  # 2 ** part, within 0.3%
            powers[column] = rest * np.int32(np.int32(np.int32(whole) + 127) << 23).view(np.float32)
            total += powers[column]
        scale = np.float32(1) / total
        for column in range(len(line)):
            line[column] = _narrow(powers[column] * scale)


def _bits(values: Tensor) -> np.ndarray:
    return values.view(-1, values.shape[-1]).view(torch.uint16).numpy()


def softmax_(logits: Tensor) -> Tensor:
    """Over the last axis of contiguous bfloat16, in place."""
    _softmax(_bits(logits))
    return logits


def _rounded(linear: nn.Linear, largest: int) -> tuple[Tensor, Tensor, Tensor]:
    """The weights as whole numbers up to `largest`, each output's step, and the bias."""
    weight = linear.weight.detach().float()
    steps = weight.abs().amax(1).clamp(min=1e-30) / largest
    bias = torch.zeros_like(steps) if linear.bias is None else linear.bias.detach().float()
    return (weight / steps[:, None]).round().to(torch.int8), steps, bias


class Int8Linear(nn.Module):
    """A linear layer for bfloat16 tokens. Each token and each output has its own scale, so nothing is calibrated."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        whole, steps, bias = _rounded(linear, 127)
        self.whole, self.steps, self.offsets = whole.T.contiguous(), steps.numpy(), bias.numpy()

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = _bits(tokens.contiguous())
        whole, steps = torch.empty(inputs.shape, dtype=torch.int8), np.empty(len(inputs), np.float32)
        outputs = tokens.new_empty(*tokens.shape[:-1], len(self.steps))
        _quantise(inputs, whole.numpy(), steps)
        _restore(torch._int_mm(whole, self.whole).numpy(), steps, self.steps, self.offsets, _bits(outputs))
        return outputs


class Avx2Linear(nn.Module):
    """The same for float32 tokens. AVX2 adds pairs of products in 16 bits, so the weights get only seven."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        whole, self.steps, self.offsets = _rounded(linear, 63)
        self.packed, self.zeros = torch.ops.onednn.qlinear_prepack(whole, None), torch.zeros(len(whole)).long()

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        steps = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp(min=1e-30) / 127
        whole = (rows / steps).add_(128.5).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, 128, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.offsets, sums, steps, out=sums).unflatten(0, tokens.shape[:-1])


def quantise_linears(network: nn.Module, quantised: Callable[[nn.Linear], nn.Module]) -> None:
    """Replace the wide linear layers in place."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= LEAST_WIDTH:
                setattr(parent, name, quantised(layer))
