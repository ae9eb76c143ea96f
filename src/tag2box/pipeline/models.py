"""Saving and opening a trained model. A model file is data: opening it runs no code from it."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from tag2box.backbones.extractors import Backbone, BackboneSpec, PatchBackbone, build_backbone
from tag2box.compute import choose_device
from tag2box.errors import Tag2BoxError
from tag2box.files import write_bytes
from tag2box.grid.head import Coding
from tag2box.grid.model import GridModel, GridShape
from tag2box.pipeline.torch_detector import TorchDetector
from tag2box.stored import Card


def make_detector(card: Card, model: nn.Module, device: torch.device) -> TorchDetector:
    if isinstance(model, GridModel):
        return TorchDetector(card, model, device)
    from tag2box.pipeline.proposal_models import PAPER_KIND, PaperDetector, RegionDetector  # numba is slow to import

    return (PaperDetector if card.network["kind"] == PAPER_KIND else RegionDetector)(card, model, device)


def frozen_backbone(card: Card, model: nn.Module) -> tuple[Backbone, int] | None:
    """The model's transformer and its side, if the model reads features as they are cached."""
    backbone = model.backbone
    is_frozen = isinstance(backbone, PatchBackbone) and card.sizing.multiple == backbone.cell_multiple
    return (backbone, card.sizing.side) if is_frozen else None  # type: ignore[return-value]


def open_detector(path: Path, device: str | None) -> TorchDetector:
    return make_detector(*read_model(path), choose_device(device))


def save_model(path: Path, card: Card, model: nn.Module) -> None:
    weights = {name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    write_bytes(path, save(weights, card.to_metadata()))


def _build(card: Card) -> nn.Module:
    if card.network["kind"] != "grid":
        from tag2box.pipeline.proposal_models import build_proposal_model

        return build_proposal_model(card)
    backbone, shape = build_backbone(BackboneSpec(**card.network["backbone"])), card.network["shape"]
    return GridModel(backbone, GridShape(**shape | {"coding": Coding(**shape["coding"])}))


def read_model(path: Path) -> tuple[Card, nn.Module]:
    try:
        with safe_open(path, "pt") as file:
            card = Card.from_metadata(file.metadata(), path)
        with torch.random.fork_rng([]):
            model = _build(card)
        model.load_state_dict(load_file(path))
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise Tag2BoxError(
            f"{path} is not a whole tag2box model. Give a run folder, its model, or an export."
        ) from error
    return card, model.eval()
