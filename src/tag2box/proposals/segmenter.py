"""Masks from SAM 2, which knows where things end but has never been told what they are."""

from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional as F
from transformers import Sam2Config, Sam2Model
from transformers.utils import logging

from tag2box.backbones.pretrained import CONFIG, pretrained_folder
from tag2box.compute import MatrixAttention, fast_dtype, make_fast
from tag2box.data.images import ImageLike, load_image
from tag2box.errors import Tag2BoxError
from tag2box.proposals.image_encoder import ImageEncoder
from tag2box.proposals.masks import Masks, body_boxes

PROMPTS_AT_ONCE = 8


class Segmenter:
    def __init__(self, name: str, side: int, device: torch.device) -> None:
        """`side` is the square that images are stretched to, as in SAM 2's own training."""
        folder = pretrained_folder(name)
        self.side, self.device, self.dtype = side, device, fast_dtype(device)
        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            config: Any = Sam2Config.from_json_file(folder / CONFIG)
            config.prompt_encoder_config.image_size = side
            config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
            with torch.random.fork_rng([]):
                model = Sam2Model.from_pretrained(folder, config=config, use_safetensors=True, dtype=self.dtype)
        except (OSError, RuntimeError, SafetensorError, ValueError) as error:
            raise Tag2BoxError(f"{folder} does not hold a whole SAM 2 model. Download it again.") from error
        finally:
            if bars:
                logging.enable_progress_bar()
        self.model = model.eval().requires_grad_(False).to(device)
        make_fast(self.model.vision_encoder, device)
        self._encode = ImageEncoder(self.model, side)
        self._mean, self._std = (
            255 * torch.tensor(values, device=device) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )

    def embed(self, image: ImageLike) -> list[Tensor]:
        pixels = torch.from_numpy(np.array(load_image(image, lambda _: (self.side, self.side))[0])).to(self.device)
        with MatrixAttention():
            return self._encode(((pixels - self._mean) / self._std).to(self.dtype).permute(2, 0, 1)[None])

    def prompt(self, embedding: list[Tensor], prompts: np.ndarray, grid: tuple[int, int]) -> Masks:
        """Three masks for each prompt, empty ones left out, with their cover on a `grid` of (rows, columns).

        `prompts` is (N, 2) for points or (N, 4) for boxes, as fractions of the image's width and height.
        """
        logits = []
        for chunk in torch.from_numpy(prompts * self.side - 0.5).float().to(self.device).split(PROMPTS_AT_ONCE):
            given = {"input_boxes": chunk[None]} if chunk.shape[1] == 4 else {"input_points": chunk[None, :, None]}
            with MatrixAttention():
                logits.append(self.model(image_embeddings=embedding, multimask_output=True, **given).pred_masks[0])
        return _summarise(torch.cat(logits).flatten(0, 1), grid)


def _summarise(logits: Tensor, grid: tuple[int, int]) -> Masks:
    """(M, S, S). Firmness is the share of a mask that does not hang on the threshold."""
    logits = logits.float().cpu()
    logits = logits[(logits > 0).sum((1, 2)) >= 4]
    pixels, firmness = (logits > 0).float(), (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2))
    boxes = body_boxes(pixels.sum(1).numpy(), pixels.sum(2).numpy())
    cover = F.interpolate(pixels[:, None], grid, mode="area").flatten(1)
    return Masks(boxes, (255 * cover).round().byte().numpy(), firmness.numpy())
