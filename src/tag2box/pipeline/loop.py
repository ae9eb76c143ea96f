"""The one training loop. A stage gives it a model, a plan of batches and a loss."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tag2box.compute import reusing_memory
from tag2box.errors import Tag2BoxError
from tag2box.pipeline.optimisers import make_optimisers, rate_at
from tag2box.pipeline.run import Run, Tensors
from tag2box.pipeline.settings import Schedule
from tag2box.progress import track

CHECKPOINT_SECONDS = 30
CURVE_POINTS = 100


@dataclass(frozen=True)
class Batch:
    run: Run
    stage: str
    step: int
    progress: float  # from 0 to 1, by the global step
    whole: np.ndarray  # the images of the global batch
    places: np.ndarray  # this process's places in it

    @property
    def images(self) -> np.ndarray:
        return self.whole[self.places]

    def rng(self, place: int | None = None) -> np.random.Generator:
        """For one place in the batch, or for the whole step. Either is the same in every process."""
        return self.run.rng(self.stage, self.step + 1, 0 if place is None else int(place) + 1)


# Named terms, each a mean over the batch's images. Those that carry no gradient are only recorded.
Loss = Callable[[Batch], dict[str, Tensor]]


class _Objective(nn.Module):
    """Puts the loss inside a module's forward pass, which is what DistributedDataParallel watches."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.loss(batch)


class _State:
    """All that a resumed run needs in order to take the same next step."""

    def __init__(self, model: nn.Module, schedule: Schedule, rate_factor: Callable[[str], float]) -> None:
        self.model, self.step = model, 0
        self.optimisers = make_optimisers(model, schedule, rate_factor)
        floats = {name: value for name, value in model.state_dict().items() if value.is_floating_point()}
        self.live = floats if schedule.average else {}
        self.average = {name: value.clone() for name, value in self.live.items()}
        self.curves: Tensors = {}

    def tensors(self) -> Tensors:
        parts = {"model": self.model.state_dict(), "average": self.average, "curve": self.curves}
        for number, optimiser in enumerate(self.optimisers):
            parts |= {f"optimiser{number}-{index}": values for index, values in optimiser.state_dict()["state"].items()}
        flat = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
        return flat | {"step/step": torch.tensor(self.step)}

    def restore(self, tensors: Tensors, device: torch.device) -> None:
        parts: dict[str, Tensors] = {}
        for key, value in tensors.items():
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = value
        self.model.load_state_dict(parts["model"])
        for number, optimiser in enumerate(self.optimisers):
            moments = {int(part.split("-")[1]): parts[part] for part in parts if part.startswith(f"optimiser{number}-")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        self.average = {name: parts["average"][name].to(device) for name in self.average}
        self.curves = {name: values.to(device) for name, values in parts["curve"].items()}
        self.step = int(parts["step"]["step"])


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """CUDA picks kernels whose sums depend on timing, unless it is asked not to."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    if device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.enable_grad():
            yield
    finally:
        if device.type == "cuda":
            torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def fit(
    run: Run,
    stage: str,
    model: nn.Module,
    plan: np.ndarray,
    loss: Loss,
    schedule: Schedule,
    rate_factor: Callable[[str], float] = lambda name: 1.0,
) -> None:
    """Train `model` in place over `plan` (steps, batch), from the stage's checkpoint if it has one.

    `rate_factor` scales the learning rate of a parameter, by its name. The model ends in evaluation mode.
    """
    team, steps = run.team, len(plan)
    state = _State(model.to(team.device).train(), schedule, rate_factor)
    for layer in model.modules():  # a frozen batch norm keeps its statistics too
        if any(not weight.requires_grad for weight in layer.parameters(recurse=False)):
            layer.eval()
    if (saved := run.load(stage)) is not None:
        state.restore(saved, team.device)
    objective: nn.Module = _Objective(model, loss)
    if team.size > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
    places = np.arange(plan.shape[1])[team.rank :: team.size]
    share = len(places) * team.size / plan.shape[1]  # 0 for a process that the batch is too small to reach
    due = time.monotonic() + CHECKPOINT_SECONDS
    with run.timed(stage), _repeatable(team.device), reusing_memory():
        for step in track(range(state.step, steps), stage.capitalize(), steps - state.step):
            batch = Batch(run, stage, step, step / steps, plan[step], places if share else np.zeros(1, int))
            with run.seeded(stage, step + 1, team.rank):
                terms = objective(batch)
            _descend(state, batch, terms, share, schedule, steps)
            if (now := time.monotonic()) > due or state.step == steps:
                run.save(stage, state.tensors())
                due = now + CHECKPOINT_SECONDS * max(1, time.monotonic() - now)  # a large state is saved less often
    model.load_state_dict(state.average, strict=False)
    model.eval().zero_grad()
    run.curves[stage] = {
        name: [round(float(part.mean()), 4) for part in values.cpu().tensor_split(min(steps, CURVE_POINTS))]
        for name, values in sorted(state.curves.items())
    }


def _descend(
    state: _State, batch: Batch, terms: dict[str, Tensor], share: float, schedule: Schedule, steps: int
) -> None:
    total = torch.stack([term for term in terms.values() if term.requires_grad]).sum()
    state.model.zero_grad()
    (total * share).backward()
    # Gradients are the same in every process, so all of them stop at the same step.
    norm = nn.utils.clip_grad_norm_(state.model.parameters(), schedule.clip or math.inf, foreach=total.is_cpu or None)
    if not (norm + total.detach()).isfinite():
        raise Tag2BoxError(
            f"The loss of the stage '{batch.stage}' stopped being finite at step {batch.step + 1}. The last good state "
            f"is kept in {batch.run.folder}. Start a new run with a lower rate for that stage (see --set)."
        )
    for optimiser in state.optimisers:
        for group in optimiser.param_groups:
            group["lr"] = group["factor"] * rate_at(schedule, batch.step, steps)
        optimiser.step()
    state.step += 1
    if state.average:
        pull = 1 / (1 + schedule.average * batch.step)
        torch._foreach_lerp_(list(state.average.values()), list(state.live.values()), pull)
    for name, term in terms.items():
        if name not in state.curves:
            state.curves[name] = torch.zeros(steps, device=term.device)
        state.curves[name][batch.step] = term.detach()
