"""Features of proposals, from a frozen feature map."""

import torch
from torch import Tensor, nn

BINS, MARGIN = 6, 0.3
NARROW, WIDTH = 32, 256


def bin_weights(start: Tensor, stop: Tensor, bins: int, cells: int) -> Tensor:
    """The share of each of `bins` equal parts of [start, stop] in each cell: (B, P) -> (B, P, bins, cells)."""
    step = ((stop - start).clamp(min=1e-3) / bins)[..., None, None]
    low = start[..., None, None] + step * torch.arange(bins, device=start.device)[:, None]
    edges = torch.arange(cells + 1, device=start.device)
    return ((edges - low) / step).clamp(0, 1).diff(dim=-1)


class ProposalFeatures(nn.Module):
    """A proposal is its mean feature, plus a coarse grid that reaches outside it and so shows where an object ends."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, NARROW)
        self.from_mean, self.from_grid = nn.Linear(channels, WIDTH), nn.Linear(BINS * BINS * NARROW, WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.GELU())

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        """(B, rows, columns, D), and (B, P, 4) in cells -> (B, P, WIDTH)."""
        batch, rows, columns, _ = features.shape
        x1, y1, x2, y2 = boxes.unbind(2)
        down, across = bin_weights(y1, y2, 1, rows).to(features), bin_weights(x1, x2, 1, columns).to(features)
        mean = (down.mT * across).flatten(2) @ features.flatten(1, 2)
        dx, dy = MARGIN * (x2 - x1), MARGIN * (y2 - y1)
        down, across = bin_weights(y1 - dy, y2 + dy, BINS, rows), bin_weights(x1 - dx, x2 + dx, BINS, columns)
        narrow = torch.nn.functional.gelu(self.narrow(features))
        # One axis at a time: (B, P * BINS, columns * NARROW), then (B, P, BINS, BINS * NARROW).
        strips = (down.to(narrow).flatten(1, 2) @ narrow.flatten(2)).view(batch, -1, BINS, columns, NARROW)
        grid = across.to(narrow) @ strips.transpose(2, 3).flatten(3)
        return self.mix(self.from_mean(mean) + self.from_grid(grid.flatten(2)))
