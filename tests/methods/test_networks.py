"""Where a network's outputs sit, what it is made of, and that it computes what its source does."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tag2box.backbones.darknet import Darknet19
from tag2box.backbones.extractors import BackboneSpec, build_backbone
from tag2box.compute import MatrixAttention
from tag2box.grid.head import Coding
from tag2box.grid.model import GridModel, GridShape
from tag2box.grid.necks import Passthrough

ANCHORS = torch.tensor([[42.0, 55.0], [102.0, 128.0]])


@pytest.fixture(scope="module")
def yolo():
    """YOLOv2 with its box outputs at zero, so that it predicts its anchors at the centres of its cells."""
    model = GridModel(
        build_backbone(BackboneSpec("darknet19")), GridShape("passthrough", 1024, 1, 2, 3, Coding()), ANCHORS
    )
    nn.init.zeros_(model.top.head.locate.weight)
    return model.eval().requires_grad_(False)


def layer_list(module):
    names = []
    for layer in module.modules():
        if isinstance(layer, nn.MaxPool2d):
            assert (layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode) == (2, 2, 0, False)
            names.append("M")
        elif isinstance(layer, nn.Conv2d):
            assert (layer.kernel_size, layer.padding) in [((3, 3), (1, 1)), ((1, 1), (0, 0))]
            names.append(f"{layer.out_channels}{'*' * (layer.kernel_size == (1, 1))}")
    return " ".join(names)


def test_the_layers_of_darknet19_and_the_passthrough(yolo):
    wanted = "32 M 64 M 128 64* 128 M 256 128* 256 M 512 256* 512 256* 512 M 1024 512* 1024 512* 1024"
    assert layer_list(yolo.backbone) == wanted
    assert layer_list(yolo.top.neck) == "1024 1024 64* 1024"
    assert (yolo.top.neck.tap[0].in_channels, yolo.top.neck.join[0].in_channels) == (512, 1024 + 4 * 64)
    leaves = [
        type(layer) for part in (yolo.backbone, yolo.top.neck) for layer in part.modules() if not list(layer.children())
    ]
    assert [kind for kind in leaves if kind is not nn.MaxPool2d] == [nn.Conv2d, nn.BatchNorm2d, nn.LeakyReLU] * 22


@pytest.mark.parametrize("fine", [(4, 6), (5, 7)])
def test_the_passthrough_is_space_to_depth(fine):
    neck = Passthrough((8, 8), (16, 32), 8, tap=True).eval()
    neck.join = nn.Identity()
    maps = [torch.randn(2, 8, *fine), torch.randn(2, 8, 2, 3)]
    torch.testing.assert_close(neck(maps)[:, 8:], F.pixel_unshuffle(neck.tap(maps[0])[..., :4, :6], 2))


@pytest.mark.parametrize(("height", "width"), [(32, 32), (63, 95), (64, 97), (32, 200), (170, 40)])
def test_any_size_adds_cells_by_floor_division_and_anchors_stay_in_pixels(yolo, height, width):
    boxes = yolo(torch.zeros(1, height, width, 3, dtype=torch.uint8))[0][0]
    cells = [(16.0 + 32 * column, 16.0 + 32 * row) for row in range(height // 32) for column in range(width // 32)]
    torch.testing.assert_close((boxes[:, :2] + boxes[:, 2:]) / 2, torch.tensor(cells).repeat_interleave(2, 0))
    torch.testing.assert_close(boxes[:, 2:] - boxes[:, :2], ANCHORS.repeat(len(cells), 1))


def transparent(network):
    """The same kernels, strides and padding, in one channel and linear, so that a gradient shows all an output sees."""
    layers = []
    for layer in network.modules():
        if isinstance(layer, nn.MaxPool2d):
            layers.append(nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode))
        elif isinstance(layer, nn.Conv2d):
            layers.append(nn.Conv2d(1, 1, layer.kernel_size, layer.stride, layer.padding, dilation=layer.dilation))
            nn.init.ones_(layers[-1].weight)
    return nn.Sequential(*layers).double()


@pytest.mark.parametrize(("row", "column"), [(7, 7), (8, 10)])
def test_receptive_fields_are_centred_half_a_stride_into_their_cells(row, column):
    image = torch.zeros(1, 1, 530, 600, dtype=torch.float64, requires_grad=True)
    transparent(Darknet19())(image)[0, 0, row, column].backward()
    for axis, cell in ((1, row), (0, column)):
        influence = image.grad[0, 0].sum(axis)
        seen = influence.nonzero()[:, 0]
        assert 0 < seen[0] < seen[-1] < len(influence) - 1  # the field is whole, and not cut by a border
        assert (seen[0] + seen[-1] + 1) / 2 == 32 * cell + 16
        assert (influence * (torch.arange(len(influence)) + 0.5)).sum() / influence.sum() == pytest.approx(
            32 * cell + 16
        )


def test_moving_the_image_by_a_stride_moves_the_outputs_by_a_cell():
    torch.manual_seed(0)
    network, image = Darknet19().eval().requires_grad_(False), torch.randn(1, 3, 32, 512)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    whole, shorter = network(image)[-1], network(image[..., 32:])[-1]
    torch.testing.assert_close(whole[..., 8:], shorter[..., 7:], atol=1e-4 * whole.abs().max(), rtol=0)
    assert not torch.allclose(whole[..., 7:15], shorter[..., 7:], atol=1e-2 * whole.abs().max(), rtol=0)


@pytest.mark.parametrize(
    "architecture", ["vit_small_patch14_reg4_dinov2", "vit_small_patch14_dinov2", "vit_base_patch16_clip_224"]
)
def test_a_patch_backbone_equals_timm_at_its_native_size(architecture):
    torch.manual_seed(0)
    spec = BackboneSpec(architecture, arguments={"depth": 2, "embed_dim": 32, "num_heads": 2, "img_size": 112})
    backbone, images = build_backbone(spec).eval(), torch.randint(256, (2, 112, 112, 3), dtype=torch.uint8)
    for parameter in backbone.parameters():
        nn.init.normal_(parameter, std=0.2)
    scaled = ((images / 255 - torch.tensor(spec.mean)) / torch.tensor(spec.std)).permute(0, 3, 1, 2)
    wanted = backbone.network.forward_features(scaled)[:, backbone.network.num_prefix_tokens :]
    torch.testing.assert_close(backbone(images)[0].flatten(2).mT, wanted, atol=1e-4, rtol=1e-4)


def test_a_mobilenet_ends_before_its_expansion():
    backbone = build_backbone(BackboneSpec("mobilenetv4_conv_small")).eval()
    maps = backbone(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))
    assert backbone.channels == (64, 96, 128)
    assert [level.shape[1:] for level in maps] == [(64, 8, 12), (96, 4, 6), (128, 2, 3)]


@pytest.mark.parametrize("tokens", [10, 300])
@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}])
def test_matrix_attention_equals_the_fused_kernel(tokens, options):
    torch.manual_seed(0)
    parts = torch.randn(3, 2, 3, tokens, 16).bfloat16()
    with MatrixAttention():
        found = F.scaled_dot_product_attention(*parts, **options)
    wanted = F.scaled_dot_product_attention(*parts.float(), **options)
    torch.testing.assert_close(found.float(), wanted, atol=0.03, rtol=0)
