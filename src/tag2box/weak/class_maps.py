"""Where each class is, learned from tags by one linear layer over frozen features.

Axes: B images, N cells, D channels, C classes. Column C of the logits is the background.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tag2box.weak.pooling import box_means

CENTRING = 0.4  # the share of an image's mean logit that is taken off, since every cell knows of the whole scene
SIZE_FLOOR = 0.01
FEW_CLASSES, PEAK_CELLS = 4, 6
MEAN_SHARE = 0.05  # of the training, at its start, in which a few classes pool all cells
BORDER_WEIGHT = 1.0
FLOOR_SHARE = 0.75  # of an image's cells lie below its floor
GLOWING, DARK = -2.0, -3.0  # floors, as logits against the background


class ClassMaps(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.zeros(channels, classes + 1)),
            nn.Parameter(torch.zeros(classes + 1)),
        )

    def forward(self, cells: Tensor, scene: Tensor) -> Tensor:
        """Features (B, N, D) and each image's mean feature (B, 1, D) -> logits (B, N, C + 1)."""
        weight = self.weight.to(cells.dtype)
        return (cells @ weight).float() - CENTRING * (scene @ weight).float() + self.bias

    def probabilities(self, features: Tensor, possible: Tensor) -> Tensor:
        """One image's (rows, columns, D) -> (rows, columns, C), where only the `possible` (C,) classes compete."""
        logits = self._whole_image(features).masked_fill(F.pad(~possible, (0, 1)), -torch.inf)
        return logits.softmax(2)[0, :, :-1].unflatten(0, features.shape[:2])

    def tag_logits(self, features: Tensor) -> Tensor:
        """One image's (rows, columns, D) -> (C,)."""
        return image_logits(self._whole_image(features), 1)[0]

    def within(self, features: Tensor, boxes: Tensor) -> Tensor:
        """Each class's mean probability in each box: (B, rows, columns, D), and (B, K, 4) in cells -> (B, K, C)."""
        (batch, rows, columns, _), cells = features.shape, features.flatten(1, 2)
        maps = self(cells, cells.mean(1, keepdim=True)).softmax(2)[..., :-1].reshape(batch, rows, columns, -1)
        return box_means(maps, boxes)

    @torch.no_grad()
    def lower_floor(self, images: Iterable[Tensor], absent: Tensor) -> None:
        """Darken each map that glows all over the images without its class, as that of a faint or tiny object does.

        The whole image would otherwise outweigh the object. `images` are (rows, columns, D), and `absent` is (N, C).
        """
        logits = (self._whole_image(features)[0] for features in images)
        floors = torch.stack([(one[:, :-1] - one[:, -1:]).quantile(FLOOR_SHARE, 0) for one in logits])
        usual = floors.masked_fill(~absent, torch.nan).nanmedian(0).values
        self.bias[:-1] -= torch.where(usual > GLOWING, usual - DARK, 0)

    def _whole_image(self, features: Tensor) -> Tensor:
        cells = features.flatten(0, 1)[None].float()
        return self(cells, cells.mean(1, keepdim=True))


def image_logits(logits: Tensor, sampled_share: float, progress: float = 1) -> Tensor:
    """From the logits of `sampled_share` of each image's cells: -> (B, C).

    Many classes get normalised global weighted pooling with a focal size penalty (Araslanov and Roth, 2020), under
    which they keep each other's maps narrow. A few would spread over their usual surroundings, so only peaks count.
    Early in training (by `progress`) all cells count: through `CENTRING`, peaks that start on the background would
    learn to rise by darkening the object.
    """
    if logits.shape[2] - 1 <= FEW_CLASSES:
        peaks = min(max(1, round(PEAK_CELLS * sampled_share)), logits.shape[1])
        count = logits.shape[1] if progress < MEAN_SHARE else peaks
        return (logits[..., :-1] - logits[..., -1:]).topk(count, 1).values.mean(1)
    by_class = logits.mT.contiguous()
    shares = by_class.softmax(1)[:, :-1]
    pooled = (shares * by_class[:, :-1]).sum(2) / (sampled_share + shares.sum(2))
    size = shares.mean(2)
    return pooled + (1 - size) ** 3 * (SIZE_FLOOR + size).log()


def tag_loss(logits: Tensor, tags: Tensor) -> Tensor:
    """(B, C), (B, C) -> scalar. Unknown tags (-1) cost nothing."""
    return (F.binary_cross_entropy_with_logits(logits, (tags == 1).float(), reduction="none") * (tags >= 0)).mean()


def border_loss(logits: Tensor) -> Tensor:
    """For the logits of cells on the image's border. Sky and water line most of it, and objects seldom do."""
    foreground = 1 - logits.softmax(2)[..., -1]
    return BORDER_WEIGHT * foreground.mean(1).square().mean() / max(logits.shape[2] - 1, 4)
