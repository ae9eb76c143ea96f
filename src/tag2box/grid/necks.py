"""What lies between a backbone's maps and the one map that the grid head reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tag2box.backbones.darknet import darknet_conv
from tag2box.grid.head import cell_centres

HEADS = 4
SHARPNESS = 6.0  # of attention: the logit between two cells that are alike


class Neck(nn.Module):
    """A list of maps (B, D, rows, columns), finest first -> one map with `channels` channels at `stride`."""

    channels: int
    stride: int


class Passthrough(Neck):
    """YOLOv2's: the finer map is folded into the coarse one, space to depth. Without the tap it is YOLOv1's."""

    def __init__(self, channels: tuple[int, ...], strides: tuple[int, ...], width: int, tap: bool) -> None:
        super().__init__()
        self.channels, self.stride = width, strides[-1]
        self.deep = nn.Sequential(darknet_conv(channels[-1], width, 3), darknet_conv(width, width, 3))
        self.tap = darknet_conv(channels[-2], 64, 1) if tap else None
        self.join = darknet_conv(width + 256 * tap, width, 3)

    def forward(self, maps: list[Tensor]) -> Tensor:
        deep = self.deep(maps[-1])
        if self.tap is not None:
            batch, _, rows, columns = deep.shape
            fine = F.pad(self.tap(maps[-2]), (0, 1, 0, 1))[:, :, : 2 * rows, : 2 * columns]
            folded = fine.reshape(batch, 64, rows, 2, columns, 2).permute(0, 1, 3, 5, 2, 4)
            deep = torch.cat([deep, folded.reshape(batch, 256, rows, columns)], 1)
        return self.join(deep)


class _Gather(nn.Module):
    """Self-attention that also tells each cell where the cells like it lie and how far they spread.

    That is nearly a box already, and it depends on relative positions only, so it holds at any image size.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.locality = nn.Parameter(torch.linspace(-0.5, -3, HEADS).view(HEADS, 1, 1))
        self.from_values, self.from_extent = nn.Linear(width, width), nn.Linear(4 * HEADS, width)

    def forward(self, cells: Tensor, places: Tensor, distances: Tensor) -> Tensor:
        key, value = self.project(self.norm(cells)).unflatten(2, (2, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        # Keys are their own queries, so that like attends to like from the first step.
        key = key * (SHARPNESS / (key * key).sum(-1, keepdim=True).clamp(min=1e-4)).sqrt().to(key.dtype)
        logits = key @ key.mT.contiguous()
        weights = (logits.float() - self.locality.exp() * distances).softmax(-1)
        with torch.autocast(cells.device.type, enabled=False):
            moments = weights @ torch.cat([places, places * places], 1)
        spread = (moments[..., 2:] - moments[..., :2] * moments[..., :2]).clamp(min=0)
        extent = torch.cat([(moments[..., :2] - places) / 2, (spread + 0.25).log() / 2], -1)
        values = weights.to(value.dtype) @ value
        return self.from_values(values.transpose(1, 2).flatten(2)) + self.from_extent(extent.transpose(1, 2).flatten(2))


class _Mix(nn.Module):
    """A depthwise convolution and an MLP, on (B, rows, columns, D)."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, cells: Tensor) -> Tensor:
        return self.mlp(cells + self.spatial(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Context(Neck):
    """For frozen features: finds the extent of things at half resolution, then restores the detail."""

    def __init__(self, channels: tuple[int, ...], strides: tuple[int, ...], width: int, depth: int) -> None:
        super().__init__()
        self.channels, self.stride = width * 2 // 3, strides[-1]
        self.fine = nn.Linear(channels[-1], self.channels)
        self.down, self.up = nn.Conv2d(self.channels, width, 2, stride=2), nn.Linear(width, self.channels)
        self.gathers = nn.ModuleList(_Gather(width) for _ in range((depth + 1) // 2))
        self.mixes = nn.ModuleList(_Mix(width, 5) for _ in range(depth))
        self.detail, self.norm = _Mix(self.channels, 3), nn.LayerNorm(self.channels)

    def forward(self, maps: list[Tensor]) -> Tensor:
        fine = self.fine(maps[-1].permute(0, 2, 3, 1))
        cells = self.down(F.pad(fine, (0, 0, 0, 1, 0, 1)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        batch, rows, columns, width = cells.shape
        places = cell_centres(rows, columns, 1, cells.device)
        distances = (places[:, None] - places).square().sum(2).sqrt()
        for index, mix in enumerate(self.mixes):
            if index % 2 == 0:
                gathered = self.gathers[index // 2](cells.flatten(1, 2), places, distances)
                cells = cells + gathered.reshape(batch, rows, columns, width)
            cells = cells + mix(cells)
        coarse = F.interpolate(self.up(cells).permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear")
        fine = fine + coarse.permute(0, 2, 3, 1)[:, : fine.shape[1], : fine.shape[2]]
        return self.norm(fine + self.detail(fine)).permute(0, 3, 1, 2)


def _convolution(inputs: int, outputs: int, kernel: int = 1, groups: int = 1, relu: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * relu)


def _adapter(inputs: int, outputs: int) -> nn.Module:
    """A map that has the right width already is only normalised."""
    return nn.BatchNorm2d(outputs) if inputs == outputs else _convolution(inputs, outputs, relu=False)


class _Inverted(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        last = _convolution(2 * width, width, relu=False)
        nn.init.constant_(last.get_parameter("1.weight"), 0.1)
        self.layers = nn.Sequential(
            _convolution(width, width, kernel, width, False), _convolution(width, 2 * width), last
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class Pyramid(Neck):
    """For the small model: plain convolutions, which every runtime is fast at and can quantise."""

    def __init__(self, channels: tuple[int, ...], strides: tuple[int, ...], width: int, depth: int) -> None:
        super().__init__()
        # Two thirds of the width, rounded up to the blocks of 16 channels that vector units work on.
        self.channels, self.stride = 16 * -(-width // 24), strides[-2]
        self.narrow, self.scene = _adapter(channels[-1], width), nn.Conv2d(width, width, 1)
        self.deep = nn.Sequential(
            *(_Inverted(width, 5) for _ in range(depth)), _convolution(width, self.channels, relu=False)
        )
        self.lateral = _adapter(channels[-2], self.channels)
        self.detail = _Inverted(self.channels, 3)

    def forward(self, maps: list[Tensor]) -> Tensor:
        deep = self.narrow(maps[-1])
        deep = self.deep(deep + self.scene(deep.mean((2, 3), keepdim=True)))
        return self.detail(self.lateral(maps[-2]) + F.interpolate(deep, size=maps[-2].shape[2:]))
