import json

import pytest
import timm
import torch
from safetensors.torch import save_file
from squares import write_squares

import tag2box

TINY_VIT = {"depth": 1, "embed_dim": 48, "num_heads": 2, "img_size": 112}
TINY_RESNET = {"channels": [8, 16, 32, 48], "layers": [1, 1, 1, 1]}


def write_backbone(folder, architecture, arguments, seed=0):
    folder.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    save_file(timm.create_model(architecture, num_classes=0, **arguments).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "model_args": arguments}))
    return str(folder)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test here reads the user's cache or the network."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAG2BOX_CACHE", str(home / "cache"))
        patch.setenv("TAG2BOX_WEIGHTS", str(home / "weights"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """Random weights keep colours apart, which is all that the squares need."""
    return write_backbone(tmp_path_factory.mktemp("vit"), "vit_small_patch14_reg4_dinov2", TINY_VIT)


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("resnet"), "resnet18", TINY_RESNET)


@pytest.fixture(scope="session")
def sam(tmp_path_factory):
    from transformers import Sam2Config, Sam2Model

    widths = [8, 16, 32, 64]
    hiera = {"hidden_size": 8, "embed_dim_per_stage": widths, "blocks_per_stage": [1, 1, 1, 1]}
    hiera["model_type"] = "sam2_hiera_det_model"
    hiera |= {"num_attention_heads_per_stage": [1, 1, 1, 1], "global_attention_blocks": []}
    config = Sam2Config(
        vision_config={"backbone_config": hiera, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 32},
        prompt_encoder_config={"hidden_size": 32},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "iou_head_hidden_dim": 16, "num_attention_heads": 2},
    )
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("sam")
    Sam2Model(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def small(vit):
    """Settings that learn the squares in seconds."""
    steps = {"class_maps.steps": 120, "weak.steps": 80, "grid.steps": 150}
    return steps | {"backbone": vit, "side": 140, "class_maps.rate": 0.03, "grid.width": 48, "grid.depth": 2}


@pytest.fixture(scope="session")
def brief(small):
    """Settings that only pass through every stage."""
    return small | {"class_maps.steps": 4, "weak.steps": 4, "grid.steps": 4, "grid.width": 72}


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("data") / "squares", 80, seed=0)


@pytest.fixture(scope="session")
def new_squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("data") / "new", 24, seed=1)


@pytest.fixture(scope="session")
def run(tmp_path_factory, squares, small):
    return tag2box.train(squares, tmp_path_factory.mktemp("runs") / "run", recipe="quick", labels="tags", set=small)
