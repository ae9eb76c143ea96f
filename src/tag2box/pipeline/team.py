"""The processes that `torchrun` started. Without it, the team is this process alone."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from tag2box.compute import choose_device, map_images
from tag2box.errors import Tag2BoxError
from tag2box.progress import is_under_torchrun, track


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader reads and writes the run folder."""
        return self.rank == 0

    def from_leader[R](self, work: Callable[[], R]) -> R:
        """Run `work` in the leader, and give everyone its result or its complaint."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except Tag2BoxError as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Tag2BoxError):
            raise outcome[0]
        return outcome[0]

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T], description: str | None = None) -> list[R]:
        """Share the items out among processes and cores. Everyone gets every result, in order."""
        mine = items[self.rank :: self.size]
        results = map_images(work, mine, self.device)
        shares = [list(track(results, description, len(mine)) if description else results)] * self.size
        if self.size > 1:
            distributed.all_gather_object(shares, shares[0])
        return [shares[index % self.size][index // self.size] for index in range(len(items))]


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    device = choose_device(device_name)
    if not is_under_torchrun():
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    elif device.type == "mps":  # which has no collective operations
        device = torch.device("cpu")
    # A 1 x 1 kernel's gradient has two equal memory layouts, which DistributedDataParallel takes for different ones.
    warnings.filterwarnings("ignore", "Grad strides do not match")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
