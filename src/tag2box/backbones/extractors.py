"""Feature extractors, which take 8-bit images and report their own strides and channels."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn
from torch.nn import functional as F

from tag2box.backbones.darknet import Darknet19
from tag2box.backbones.pretrained import CONFIG, WEIGHTS, pretrained_file
from tag2box.errors import Tag2BoxError

DARKNET = "darknet19"
# timm's factory also takes arguments that read files or the network. A model file may set only the shape.
SHAPE_ARGUMENTS = {"depth", "embed_dim", "img_size", "mlp_ratio", "num_heads", "patch_size", "channels", "layers"}


@dataclass(frozen=True)
class BackboneSpec:
    """All that is needed to rebuild a backbone without its source."""

    architecture: str
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    arguments: dict[str, Any] = field(default_factory=dict)
    tiles: int = 1  # along each side, for a transformer
    overview: bool = False  # whether the tiles' maps are averaged with that of the whole image, shrunk to one tile


class Backbone(nn.Module):
    """(B, H, W, 3) uint8 RGB -> maps (B, D, H / stride, W / stride), finest first."""

    strides: tuple[int, ...]
    channels: tuple[int, ...]
    network: Any
    mean: Tensor
    gain: Tensor

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / (255 * torch.tensor(spec.std).view(3, 1, 1)), persistent=False)

    def fingerprint(self) -> str:
        """Identifies it by content, since a folder or a hub name can come to hold other weights."""
        stated = {key: value for key, value in asdict(self.spec).items() if value is not False}
        digest = hashlib.sha256(json.dumps(stated, sort_keys=True).encode())
        for weight in self.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def cell_multiple(self) -> int:
        """In pixels: cached maps have an even number of cells along each side, and whole tiles."""
        return self.strides[-1] * math.lcm(2, self.spec.tiles)

    def early_layers(self) -> list[nn.Module]:
        """Those that make the finest map. They see the most pixels, and have the least to learn."""
        return []

    def normalise(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) * self.gain


class PatchBackbone(Backbone):
    """A vision transformer's last layer, at any image size.

    Each tile goes through the transformer alone, so the cost grows with the area and not with its square.
    A tile knows nothing of the scene around it, which the overview makes up for.
    """

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.network = timm.create_model(spec.architecture, num_classes=0, **spec.arguments)
        self.strides, self.channels = (self.network.patch_embed.patch_size[0],), (self.network.embed_dim,)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels, embed, tiles = self.normalise(images), self.network.patch_embed.proj, self.spec.tiles
        maps = self._attend(embed(pixels)) if tiles == 1 else self._attend_in_tiles(embed(pixels))
        if self.spec.overview:
            overview = self._attend(embed(F.avg_pool2d(pixels, tiles)))
            maps = (maps + F.interpolate(overview, size=maps.shape[2:], mode="bilinear")) / 2
        return [maps]

    def _attend_in_tiles(self, patches: Tensor) -> Tensor:
        tiles, (batch, channels, rows, columns) = self.spec.tiles, patches.shape
        rows, columns = rows // tiles, columns // tiles
        cut = patches[:, :, : tiles * rows, : tiles * columns].reshape(batch, channels, tiles, rows, tiles, columns)
        maps = self._attend(cut.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels, rows, columns))
        joined = maps.permute(0, 2, 3, 1).reshape(batch, tiles, tiles, rows, columns, channels).transpose(2, 3)
        return joined.reshape(batch, tiles * rows, tiles * columns, channels).permute(0, 3, 1, 2)

    def _attend(self, patches: Tensor) -> Tensor:
        vit, (batch, channels, rows, columns) = self.network, patches.shape
        # The position embedding is resized here because timm's own resizing does not export at free sizes.
        skip = 0 if vit.no_embed_class else vit.num_prefix_tokens
        positions = vit.pos_embed[:, skip:].reshape(1, *vit.patch_embed.grid_size, channels).permute(0, 3, 1, 2)
        positions = F.interpolate(positions, size=(rows, columns), mode="bicubic")
        tokens = (patches + positions).flatten(2).transpose(1, 2)
        if vit.num_prefix_tokens:
            prefix = torch.cat([token for token in (vit.cls_token, vit.reg_token) if token is not None], 1)
            prefix = prefix + vit.pos_embed[:, :skip] if skip else prefix
            tokens = torch.cat([prefix.expand(batch, -1, -1), tokens], 1)
        tokens = vit.norm(vit.blocks(vit.norm_pre(tokens)))[:, vit.num_prefix_tokens :]
        return tokens.reshape(batch, rows, columns, channels).permute(0, 3, 1, 2)


class ConvBackbone(Backbone):
    """A convolutional network's maps at strides 8, 16 and 32."""

    strides = (8, 16, 32)

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        if spec.architecture == DARKNET:
            self.network, self.channels = Darknet19(), Darknet19.channels
            return
        self.network = timm.create_model(
            spec.architecture, features_only=True, out_indices=(-3, -2, -1), **spec.arguments
        )
        if tuple(self.network.feature_info.reduction()) != self.strides:
            raise Tag2BoxError(f"{spec.architecture} does not end in maps at strides 8, 16 and 32. Choose another.")
        self.channels = tuple(self.network.feature_info.channels())
        if isinstance(self.network, MobileNetV3Features):
            self._drop_expansion()

    def _drop_expansion(self) -> None:
        """A MobileNet ends by widening its last map for the classifier, which a neck would only narrow again."""
        last = [layer for layer in self.network.blocks[-1].modules() if isinstance(layer, nn.Conv2d)]
        if len(last) == 1 and last[0].kernel_size == last[0].stride == (1, 1):
            self.network.blocks[-1] = nn.Identity()
            self.channels = (*self.channels[:-1], last[0].in_channels)

    def early_layers(self) -> list[nn.Module]:
        if self.spec.architecture == DARKNET:  # which has no pretrained weights to keep
            return []
        named = [(name.replace("_", "."), layer) for name, layer in self.network.named_modules()]
        finest = self.network.feature_info.module_name()[0].replace("_", ".")
        last = max(index for index, (name, _) in enumerate(named) if f"{name}.".startswith(f"{finest}."))
        return [layer for _, layer in named[: last + 1] if list(layer.parameters(recurse=False))]

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.network(self.normalise(images)))


def build_backbone(spec: BackboneSpec, seed: int = 0) -> Backbone:
    """With random weights."""
    known = spec.architecture == DARKNET or spec.architecture in timm.list_models()
    if not known or set(spec.arguments) - SHAPE_ARGUMENTS:
        raise Tag2BoxError(f"'{spec.architecture}' with {spec.arguments} is not a backbone that timm can build.")
    is_transformer = spec.architecture in timm.list_models(module="vision_transformer")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return PatchBackbone(spec) if is_transformer else ConvBackbone(spec)


def _read_spec(name: str) -> BackboneSpec:
    """`name` is a timm model on the hub or in a folder."""
    path = pretrained_file(name, CONFIG)
    try:
        config = json.loads(path.read_bytes())
        colours = config.get("pretrained_cfg", {})
        stated: dict[str, Any] = {key: tuple(colours[key]) for key in ("mean", "std") if key in colours}
        return BackboneSpec(config["architecture"], arguments=config.get("model_args", {}), **stated)
    except (KeyError, ValueError) as error:
        raise Tag2BoxError(f"{path} does not describe a timm model. Name one such as timm/resnet18.a1_in1k.") from error


def read_weights(name: str) -> dict[str, Tensor]:
    path = pretrained_file(name, WEIGHTS)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise Tag2BoxError(f"{path} is damaged. Delete it, and download it again.") from error


def load_backbone(name: str, seed: int = 0, tiles: int = 1) -> Backbone:
    """With pretrained weights, but for Darknet-19, which has none."""
    if name == DARKNET:
        return build_backbone(BackboneSpec(DARKNET), seed)
    backbone, weights = build_backbone(replace(_read_spec(name), tiles=tiles, overview=tiles > 1)), read_weights(name)
    # timm's feature wrappers flatten `stages.0` to `stages_0`.
    weights = {key.replace(".", "_", 1): value for key, value in weights.items()} | weights
    try:
        backbone.network.load_state_dict({key: weights[key] for key in backbone.network.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise Tag2BoxError(f"The {WEIGHTS} of {name} does not fit its {CONFIG}. Download both again.") from error
    return backbone
