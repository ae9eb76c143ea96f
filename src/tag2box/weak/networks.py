"""Whole networks that score proposals. They share one head, and differ in features and proposals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tag2box.backbones.vgg import DilatedVgg16
from tag2box.boxes import mirror
from tag2box.compute import fast_dtype, mixed_precision
from tag2box.data.images import Size
from tag2box.weak.head import Refinement, WeakHead, WeakOutput
from tag2box.weak.pooling import WIDTH, ProposalFeatures, evidence

LONGEST_SIDE = 2000


def pad(arrays: Sequence[np.ndarray], device: torch.device, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """Stack arrays of different lengths, and mark what is real: -> (B, N, ...), (B, N) bool. N is at least 1."""
    filler = np.zeros(((max(map(len, arrays)) // multiple + 1) * multiple, *arrays[0].shape[1:]), arrays[0].dtype)
    padded = pad_sequence([torch.from_numpy(array) for array in (*arrays, filler)], batch_first=True)[:-1]
    valid = torch.arange(padded.shape[1]) < torch.tensor([len(array) for array in arrays])[:, None]
    return padded.to(device), valid.to(device)


class Refiner(nn.Module):
    """Over a frozen feature map."""

    def __init__(self, channels: int, classes: int, refinement: Refinement) -> None:
        super().__init__()
        self.searches = refinement.teacher != "masks"  # otherwise WSDDN's loss only shapes the shared features
        self.pool = ProposalFeatures(channels)
        self.head = WeakHead(WIDTH, classes, refinement, channels if self.searches else None)

    def forward(self, maps: Sequence[Tensor], proposals: Sequence[np.ndarray]) -> WeakOutput:
        """Per image, its features (rows, columns, D) and its proposals (P, 4) as fractions."""
        device = self.head.detect.weight.device
        shapes = torch.tensor([features.shape for features in maps])
        # Sizes are rounded up, since each new shape costs the processor's maths library a compilation and memory.
        rows, columns = ((shapes.amax(0)[:2] + 3) // 4 * 4).tolist()
        canvas = torch.zeros(len(maps), rows, columns, maps[0].shape[2], dtype=fast_dtype(device))
        for slot, features in zip(canvas, maps, strict=True):
            slot[: features.shape[0], : features.shape[1]] = features
        boxes, valid = pad(proposals, device, multiple=32)
        canvas, sizes = canvas.to(device), shapes[:, [1, 0, 1, 0]].to(boxes)
        cells = boxes * sizes[:, None]
        with mixed_precision(device):
            for_wsddn = evidence(canvas, cells, sizes) if self.searches else None
            return self.head(self.pool(canvas, cells), boxes, valid, for_wsddn)

    def score(self, features: Tensor, proposals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One image's boxes (P, 4) and scores (P, C)."""
        boxes, scores = self([features], [proposals]).detections()
        return boxes[0, : len(proposals)].cpu().numpy(), scores[0, : len(proposals)].cpu().numpy()


@dataclass(frozen=True)
class View:
    """One of the paper's ten ways of showing an image."""

    short_side: int
    flip: bool

    def size(self, size: Size) -> Size:
        scale = min(self.short_side / min(size), LONGEST_SIDE / max(size))
        return max(16, math.ceil(size[0] * scale)), max(16, math.ceil(size[1] * scale))


class PaperNetwork(nn.Module):
    """Over pixels, through VGG16."""

    def __init__(self, backbone: DilatedVgg16, classes: int, refinement: Refinement) -> None:
        super().__init__()
        self.backbone, self.head = backbone, WeakHead(backbone.hidden, classes, refinement)

    def forward(
        self, images: Sequence[Image.Image], views: Sequence[View], proposals: Sequence[np.ndarray]
    ) -> WeakOutput:
        """Proposals are (P, 4) fractions of the image as it is given, and so are the output's boxes."""
        device, described = self.head.detect.weight.device, []
        seen = [mirror(boxes) if view.flip else boxes for boxes, view in zip(proposals, views, strict=True)]
        padded, valid = pad(seen, device)
        with mixed_precision(device):
            for image, view, boxes in zip(images, views, seen, strict=True):
                shown = image.resize(view.size(image.size), Image.Resampling.BILINEAR)
                pixels = torch.from_numpy(np.array(shown)).to(device)
                places = torch.from_numpy(boxes * (shown.size * 2)).float().to(device)
                features = self.backbone.describe_boxes(pixels.flip(1) if view.flip else pixels, places)
                described.append(nn.functional.pad(features, (0, 0, 0, valid.shape[1] - len(boxes))))
            output = self.head(torch.stack(described), padded, valid)
        flips = torch.tensor([view.flip for view in views], device=device)[:, None, None]
        first, *others = (torch.where(flips, mirror(boxes), boxes) for boxes in (padded, *output.boxes))
        return replace(output, proposals=first, boxes=others)

    def score(self, image: Image.Image, views: Sequence[View], proposals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One image's boxes (P, 4) and scores (P, C), averaged over the views."""
        boxes, scores = zip(*(self([image], [view], [proposals]).detections() for view in views), strict=True)
        return torch.cat(boxes).mean(0)[:-1].cpu().numpy(), torch.cat(scores).mean(0)[:-1].cpu().numpy()
