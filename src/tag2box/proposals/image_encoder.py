"""SAM 2's image encoder, run over the layers that transformers loads.

Its own forward pass spends a fifth of its time on attention weights and position codes that no mask depends on.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class _Attention(nn.Module):
    """Within each window (B, rows, columns, D). The first block of a stage pools its queries."""

    def __init__(self, loaded: Any) -> None:
        super().__init__()
        self.qkv, self.proj = loaded.qkv, loaded.proj
        self.heads, self.stride = loaded.num_attention_heads, loaded.query_stride

    def forward(self, hidden_states: Tensor) -> Tensor:
        query, key, value = self.qkv(hidden_states).chunk(3, -1)
        if self.stride:
            query = F.max_pool2d(query.contiguous().permute(0, 3, 1, 2), self.stride).permute(0, 2, 3, 1)
        heads = [part.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (query, key, value)]
        return self.proj(F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(query.shape))


class ImageEncoder:
    def __init__(self, model: Any, side: int) -> None:
        """Takes over the layers of a `Sam2Model`, for images of `side` x `side`."""
        self.model, self.trunk, self.neck = model, model.vision_encoder.backbone, model.vision_encoder.neck
        for block in self.trunk.blocks:
            block.attn = _Attention(block.attn)
        cells, window = side // 4, self.trunk.pos_embed_window
        positions = F.interpolate(self.trunk.pos_embed, (cells, cells), mode="bicubic")
        self.positions = (positions + window.tile([cells // window.shape[2]] * 2)).permute(0, 2, 3, 1).contiguous()

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Normalised (1, 3, side, side) -> the maps (1, D, rows, columns) at strides 4, 8 and 16 that prompts read."""
        cells, stages = self.trunk.patch_embed(pixels) + self.positions, []
        for index, block in enumerate(self.trunk.blocks):
            cells = block(cells)
            if index in self.trunk.stage_ends:
                stages.append(cells.permute(0, 3, 1, 2))
        maps = [convolution(stage) for convolution, stage in zip(reversed(self.neck.convs), stages, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            if level in self.neck.fpn_top_down_levels:
                maps[level] = maps[level] + F.interpolate(maps[level + 1], scale_factor=2.0)
        decoder, still = self.model.mask_decoder, self.model.no_memory_embedding.view(-1, 1, 1)
        return [decoder.conv_s0(maps[0]), decoder.conv_s1(maps[1]), maps[2] + still]
