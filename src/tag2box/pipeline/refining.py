"""Training WSDDN, OICR and OPG, whatever the features and the proposals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tag2box.boxes import LabelledBoxes
from tag2box.data.tagged import TaggedPhotos
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch, fit
from tag2box.pipeline.run import Run
from tag2box.pipeline.sampling import plan_batches
from tag2box.pipeline.settings import Weak
from tag2box.weak.head import WeakOutput, weak_loss
from tag2box.weak.networks import PaperNetwork, Refiner, pad
from tag2box.weak.oicr import PseudoTruth

STAGE = "refinement"


@dataclass(frozen=True, eq=False)
class Given:
    """Each image's fixed boxes, for a first branch that they teach."""

    boxes: Sequence[LabelledBoxes]
    certain: np.ndarray | None = None  # (N,) bool: the images in which they teach every branch
    favoured: np.ndarray | None = None  # (N,) bool: those that are seen more often


def train_weak(
    run: Run,
    stage: str,
    model: Refiner | PaperNetwork,
    forward: Callable[[Batch], WeakOutput],
    data: TaggedPhotos,
    given: Given | None,
    settings: Weak,
) -> None:
    device, how = run.team.device, model.head.refinement

    def loss(batch: Batch) -> dict[str, Tensor]:
        output, truth, certain = forward(batch), None, None
        if given is not None:
            rows, valid = pad([given.boxes[i].rows()[given.boxes[i].weights > 0] for i in batch.images], device)
            truth = PseudoTruth(rows[..., :4], rows[..., 4].long(), rows[..., 5], valid)
            if given.certain is not None and given.certain[batch.images].any():
                certain = torch.from_numpy(given.certain[batch.images]).to(device)
        # OPG's draws are the same for an image, whichever process has it.
        draws = [batch.rng(place).random((output.valid.shape[1], how.branches), np.float32) for place in batch.places]
        noise = torch.from_numpy(np.stack(draws)).permute(2, 0, 1).to(device)
        tags = torch.from_numpy(data.tags[batch.images]).to(device)
        return weak_loss(output, tags, batch.progress, how, truth, noise, certain)

    def rate_factor(name: str) -> float:
        if name.startswith("backbone."):
            return settings.backbone_rate
        return settings.branch_rate if name.startswith("head.branches.") else 1.0

    plan = plan_batches(data, settings, run.rng(stage), settings.balance, given.favoured if given else None)
    fit(run, stage, model, plan, loss, settings, rate_factor)


def train_refiner(
    run: Run,
    store: FeatureStore,
    data: TaggedPhotos,
    proposals: Sequence[np.ndarray],
    given: Given | None,
    settings: Weak,
    stage: str = STAGE,
) -> Refiner:
    """Over cached features. Each image has its `proposals` (P, 4), as fractions."""
    with run.seeded(stage):
        model = Refiner(store.channels, len(data.classes), settings.refinement)

    def forward(batch: Batch) -> WeakOutput:
        return model([store.features(data.photos[i]) for i in batch.images], [proposals[i] for i in batch.images])

    train_weak(run, stage, model, forward, data, given, settings)
    return model
