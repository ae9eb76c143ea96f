"""Features of proposals, from a frozen feature map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tag2box.boxes import area

BINS, MARGIN = 6, 0.3
CONTRAST, AREA_POWER, USUAL_AREA = 0.5, 0.25, 0.2
NARROW, WIDTH = 32, 256
LEAST_BIN = 0.05  # in cells. A smaller one would be lost in the rounding of its sums


def cell_shares(start: Tensor, stop: Tensor, cells: int) -> Tensor:
    """The share of [start, stop] that lies in each cell: (B, P) -> (B, P, cells)."""
    edges = torch.arange(cells + 1, device=start.device)
    return ((edges - start[..., None]) / (stop - start).clamp(min=1e-3)[..., None]).clamp(0, 1).diff(dim=-1)


def box_shares(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each box that lies in each cell: (B, P, 4) -> (B, P, rows * columns)."""
    x1, y1, x2, y2 = boxes.unbind(2)
    return (cell_shares(y1, y2, rows)[..., None] * cell_shares(x1, x2, columns)[..., None, :]).flatten(2)


def box_means(maps: Tensor, boxes: Tensor) -> Tensor:
    """Of probabilities, in many boxes: (B, rows, columns, C), (B, P, 4) -> (B, P, C), with zeros outside the map."""
    _, rows, columns, _ = maps.shape
    table = F.pad(maps.float().cumsum(1).cumsum(2), (0, 0, 1, 0, 1, 0)).permute(0, 3, 1, 2)
    x1, y1, x2, y2 = boxes.unbind(2)
    x2, y2 = x2.maximum(x1 + 1), y2.maximum(y1 + 1)
    corners = torch.stack([torch.stack([x1, x2, x1, x2], 2) / columns, torch.stack([y1, y1, y2, y2], 2) / rows], 3)
    a, b, c, d = F.grid_sample(table, 2 * corners - 1, padding_mode="border", align_corners=True).unbind(3)
    return ((a - b - c + d).transpose(1, 2) / ((x2 - x1) * (y2 - y1))[..., None]).clamp(0, 1)


def widened(boxes: Tensor) -> Tensor:
    sizes = boxes[..., 2:] - boxes[..., :2]
    return boxes + MARGIN * torch.cat([-sizes, sizes], -1)


def evidence(features: Tensor, boxes: Tensor, sizes: Tensor) -> Tensor:
    """What WSDDN reads when it must find objects by itself: (B, P, D), for maps that fill `sizes` (B, 4) of the canvas.

    Given plain means, it picks the smallest and purest region. So a box gains with its area, and loses by what lies
    just outside it.
    """
    outer, (_, rows, columns, _) = widened(boxes).clamp(min=0).minimum(sizes[:, None]), features.shape
    inside, inner_area, outer_area = box_shares(boxes, rows, columns), area(boxes)[..., None], area(outer)[..., None]
    ring = (box_shares(outer, rows, columns) * outer_area - inside * inner_area) / (outer_area - inner_area).clamp(
        min=1
    )
    gain = (inner_area / (USUAL_AREA * sizes[:, 0] * sizes[:, 1])[:, None, None]) ** AREA_POWER
    return ((inside - CONTRAST * ring) * gain).to(features) @ features.flatten(1, 2)


def bin_means(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """The exact mean over each bin, with zeros outside the map: (B, rows, columns, D), (B, P, 4) -> (B, P, y, x, D).

    The sum above and left of any point is the bilinear interpolation of the summed-area table there.
    """
    batch, rows, columns, depth = features.shape
    device = features.device
    table = F.pad(features.float().cumsum(1).cumsum(2), (0, 0, 1, 0, 1, 0))
    steps = ((boxes[..., 2:] - boxes[..., :2]) / bins).clamp(min=LEAST_BIN)
    edges = boxes[..., :2, None] + steps[..., None] * torch.arange(bins + 1, device=device)
    neighbours, shares = [], []
    for edge, cells in zip(edges.unbind(2), (columns, rows), strict=True):
        edge = edge.clamp(0, cells)
        low = edge.floor().clamp(max=cells - 1)
        neighbours.append(torch.stack([low, low + 1], -1).long())
        shares.append(torch.stack([low + 1 - edge, edge - low], -1))
    (x, y), (across, down) = neighbours, shares
    y = y + (rows + 1) * torch.arange(batch, device=device).view(-1, 1, 1, 1)
    index = y[..., :, None, :, None] * (columns + 1) + x[..., None, :, None, :]
    weights = (down / steps.prod(2)[..., None, None])[..., :, None, :, None] * across[..., None, :, None, :]
    sums = F.embedding_bag(index.view(-1, 4), table.flatten(0, 2), per_sample_weights=weights.view(-1, 4), mode="sum")
    return sums.view(batch, -1, bins + 1, bins + 1, depth).diff(dim=2).diff(dim=3)


class ProposalFeatures(nn.Module):
    """A proposal is its mean feature, plus a coarse grid that reaches outside it and so shows where an object ends."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, NARROW)
        self.from_mean, self.from_grid = nn.Linear(channels, WIDTH), nn.Linear(BINS * BINS * NARROW, WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.GELU())

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        """(B, rows, columns, D), and (B, P, 4) in cells -> (B, P, WIDTH)."""
        mean = box_shares(boxes, *features.shape[1:3]).to(features) @ features.flatten(1, 2)
        grid = bin_means(F.gelu(self.narrow(features)), widened(boxes).float(), BINS)
        return self.mix(self.from_mean(mean) + self.from_grid(grid.flatten(2)))
