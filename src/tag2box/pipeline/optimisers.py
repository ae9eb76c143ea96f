"""Optimisers and their learning rate."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tag2box.compute import fast_dtype
from tag2box.pipeline.settings import Schedule

MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_TERMS = 4, (3.4445, -4.775, 2.0315)
LEAST_MATRIX_SIDE = 33


class Muon(Optimizer):
    """Momentum with each matrix's update made orthogonal, at AdamW's scale (Jordan et al., 2024).

    PyTorch's own takes no convolutions, and always works in bfloat16, which most processors only emulate.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonal(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * 0.2 * math.sqrt(max(update.shape)))


def _orthogonal(matrix: Tensor) -> Tensor:
    tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], NEWTON_SCHULZ_TERMS
    wide = matrix.T if tall else matrix
    wide = (wide / wide.norm().clamp(min=1e-7)).to(fast_dtype(matrix.device))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if tall else wide


OPTIMISERS: dict[str, Callable[..., Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, betas=(MOMENTUM, 0.99), fused=True),
    "muon": Muon,
    "sgd": partial(torch.optim.SGD, momentum=MOMENTUM, fused=True),
}


def make_optimisers(model: nn.Module, schedule: Schedule, rate_factor: Callable[[str], float]) -> list[Optimizer]:
    """Muon takes only the hidden matrices, and leaves the rest to AdamW. Biases and norms never decay."""
    groups: dict[tuple[str, float, bool], list[Tensor]] = {}
    weights = dict(model.named_parameters())
    for name, weight in weights.items():
        # A convolution without a bias feeds a batch norm, so it is no output layer.
        matrix = weight.ndim == 2 or (weight.ndim == 4 and name.replace(".weight", ".bias") not in weights)
        hidden = matrix and min(weight.flatten(1).shape) >= LEAST_MATRIX_SIDE
        kind: str = "adamw" if schedule.optimiser == "muon" and not hidden else schedule.optimiser
        if weight.requires_grad:
            groups.setdefault((kind, rate_factor(name), weight.ndim > 1), []).append(weight)
    options: dict[str, list[dict[str, Any]]] = {}
    for (kind, factor, decays), members in groups.items():
        options.setdefault(kind, []).append(
            {"params": members, "factor": factor, "weight_decay": schedule.decay * decays}
        )
    return [OPTIMISERS[kind](some) for kind, some in options.items()]


def rate_at(schedule: Schedule, step: int, steps: int) -> float:
    if schedule.drop_at is not None:
        return schedule.rate * (0.1 if step >= schedule.drop_at * steps else 1)
    warm = min(1, (step + 1) / (1 + 0.05 * steps))
    return schedule.rate * warm * (0.51 + 0.49 * math.cos(math.pi * step / steps))
