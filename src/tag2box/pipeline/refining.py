"""WSDDN, OICR and OPG over cached features, and the pseudo boxes that come of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tag2box.boxes import LabelledBoxes
from tag2box.compute import fast_dtype, mixed_precision
from tag2box.data.tagged import TaggedPhotos
from tag2box.pipeline.features import FeatureStore
from tag2box.pipeline.loop import Batch, fit
from tag2box.pipeline.run import Run
from tag2box.pipeline.sampling import plan_batches
from tag2box.pipeline.settings import Weak
from tag2box.weak.head import WeakHead, WeakOutput, weak_loss
from tag2box.weak.oicr import PseudoTruth
from tag2box.weak.pooling import WIDTH, ProposalFeatures

STAGE = "refinement"


def pad(arrays: Sequence[np.ndarray], device: torch.device, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """Stack arrays of different lengths, and mark what is real: -> (B, N, ...), (B, N) bool. N is at least 1."""
    filler = np.zeros((max(map(len, arrays)) // multiple * multiple + multiple, *arrays[0].shape[1:]), arrays[0].dtype)
    padded = pad_sequence([torch.from_numpy(array) for array in (*arrays, filler)], batch_first=True)[:-1]
    valid = torch.arange(padded.shape[1]) < torch.tensor([len(array) for array in arrays])[:, None]
    return padded.to(device), valid.to(device)


def as_truth(labels: Sequence[LabelledBoxes], device: torch.device) -> PseudoTruth:
    rows, valid = pad([one.rows()[one.weights > 0] for one in labels], device)
    return PseudoTruth(rows[..., :4], rows[..., 4].long(), rows[..., 5], valid)


def draw_noise(batch: Batch, branches: int, valid: Tensor) -> Tensor:
    """OPG's random draws (branches, B, P), the same for an image whichever process has it."""
    draws = [batch.rng(place).random((valid.shape[1], branches), np.float32) for place in batch.places]
    return torch.from_numpy(np.stack(draws)).permute(2, 0, 1).to(valid.device)


class Refiner(nn.Module):
    def __init__(self, channels: int, classes: int, settings: Weak) -> None:
        super().__init__()
        self.pool, self.head = ProposalFeatures(channels), WeakHead(WIDTH, classes, settings.refinement)

    def forward(self, maps: Sequence[Tensor], proposals: Sequence[np.ndarray]) -> WeakOutput:
        """Per image, its features (rows, columns, D) and its proposals (P, 4) as fractions."""
        device = self.head.detect.weight.device
        shapes = torch.tensor([features.shape for features in maps])
        # Sizes are rounded up, since each new shape costs the processor's maths library a compilation and memory.
        canvas = torch.zeros(
            len(maps), *((shapes.amax(0) + 3) // 4 * 4)[:2].tolist(), maps[0].shape[2], dtype=fast_dtype(device)
        )
        for slot, features in zip(canvas, maps, strict=True):
            slot[: features.shape[0], : features.shape[1]] = features
        boxes, valid = pad(proposals, device, multiple=32)
        with mixed_precision(device):
            pooled = self.pool(canvas.to(device), boxes * shapes[:, None, [1, 0, 1, 0]].to(device))
            return self.head(pooled, boxes, valid)

    def score(self, features: Tensor, proposals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One image's boxes (P, 4) and scores (P, C)."""
        boxes, scores = self([features], [proposals]).detections()
        return boxes[0].cpu().numpy(), scores[0].cpu().numpy()


def train_refiner(
    run: Run,
    store: FeatureStore,
    data: TaggedPhotos,
    proposals: Sequence[np.ndarray],
    chosen: Sequence[LabelledBoxes],
    settings: Weak,
) -> Refiner:
    """Each image has its `proposals` (P, 4) as fractions, and the boxes of its `chosen` masks."""
    device, how = run.team.device, settings.refinement
    with run.seeded(STAGE):
        model = Refiner(store.channels, len(data.classes), settings)

    def loss(batch: Batch) -> dict[str, Tensor]:
        output = model([store.features(data.photos[i]) for i in batch.images], [proposals[i] for i in batch.images])
        tags = torch.from_numpy(data.tags[batch.images]).to(device)
        masks = as_truth([chosen[i] for i in batch.images], device)
        return weak_loss(output, tags, batch.progress, how, masks, draw_noise(batch, how.branches, output.valid))

    fit(run, STAGE, model, plan_batches(data, settings, run.rng(STAGE)), loss, settings)
    return model
