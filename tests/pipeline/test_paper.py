import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from squares import write_squares

import tag2box
from tag2box import Tag2BoxError
from tag2box.backbones.vgg import load_vgg
from tag2box.boxes import iou, mirror, pairwise_iou
from tag2box.pipeline.optimisers import rate_at
from tag2box.pipeline.recipes import resolve
from tag2box.proposals.selective_search import selective_search
from tag2box.weak import opg
from tag2box.weak.head import Refinement
from tag2box.weak.networks import PaperNetwork, View


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    """timm's own VGG16, made narrow."""
    folder = tmp_path_factory.mktemp("vgg")
    torch.manual_seed(0)
    layout = [8, 8, "M", 8, 8, "M", 16, 16, 16, "M", 16, 16, 16, "M", 16, 16, 16, "M"]
    weights = timm.models.VGG(layout, num_classes=0, mlp_ratio=1 / 128).state_dict()
    weights |= {"pre_logits.fc2.weight": torch.randn(32, 32, 1, 1) / 4, "pre_logits.fc2.bias": torch.zeros(32)}
    save_file({key: value.contiguous() for key, value in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "vgg16"}))
    return str(folder)


def test_the_recipe_has_the_papers_schedule():
    weak = resolve("opg-paper").weak
    assert (weak.count_steps(5011), weak.batch, weak.refinement) == (95_000, 2, Refinement())
    assert [rate_at(weak, step, 95_000) for step in (0, 39_999, 40_000, 94_999)] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-4]
    )
    assert View(1200, False).size((500, 200)) == (2000, 800)


def test_vgg16_has_stride_8_and_a_dilated_last_block(vgg):
    network = load_vgg(vgg)
    assert network(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))[0].shape == (1, 16, 8, 12)
    convolutions = [layer for layer in network.features if isinstance(layer, torch.nn.Conv2d)]
    assert [layer.dilation[0] for layer in convolutions] == [1] * 10 + [2] * 3


def test_a_flipped_view_is_the_mirrored_image(vgg):
    model = PaperNetwork(load_vgg(vgg), 2, Refinement(regress=True)).eval().requires_grad_(False)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8))
    boxes = np.float32([[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 0.75]])
    flipped = model.score(image, [View(64, True)], boxes)
    mirrored = model.score(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), [View(64, False)], mirror(boxes))
    np.testing.assert_allclose(flipped[0], mirror(mirrored[0]), atol=1e-6)
    np.testing.assert_array_equal(flipped[1], mirrored[1])


def test_selective_search_finds_the_objects_and_repeats_itself(squares):
    sample = next(s for s in tag2box.api.read(squares).samples if len(s.tags) == 2)
    found = selective_search(sample.path)
    pixels = found * [sample.width, sample.height, sample.width, sample.height]
    assert (pairwise_iou(sample.objects.xyxy, pixels).max(1) > 0.8).all()
    assert (pixels[:, 2:] - pixels[:, :2]).min() > 19.9
    np.testing.assert_array_equal(found, selective_search(sample.path))


def test_the_ratio_sample_has_a_fixed_size_and_share():
    overlap = torch.tensor([[0.9] * 20 + [0.3] * 30 + [0.0] * 50, [0.9] * 2 + [0.3] * 8 + [0.0] * 90])
    valid = torch.ones_like(overlap, dtype=torch.bool)
    active = opg.ratio_set(overlap, valid, torch.tensor([24, 24]), positive_share=0.25)
    assert torch.stack([(part & active).sum(1) for part in opg.partition(overlap, valid)]).T.tolist() == [
        [6, 18, 0],
        [2, 8, 14],
    ]


@pytest.mark.parametrize("changes", [{}, {"weak.refinement.branches": 0}, {"two_step": True}])
def test_the_papers_recipe_trains_saves_and_predicts(tmp_path, vgg, changes):
    data = write_squares(tmp_path / "data", 6, seed=0)
    settings = {
        "backbone": vgg,
        "weak.steps": 3,
        "paper.scales": [64, 96],
        "paper.test_scales": [64],
        "paper.proposals": 20,
    }
    done = tag2box.train(data, tmp_path / "run", recipe="opg-paper", set=settings | changes)
    assert len(done.metrics["curves"]) == 1 + ("two_step" in changes)
    detector = tag2box.load(done.folder)
    trained, start = detector.model.backbone, load_vgg(vgg)
    assert torch.equal(trained.features[0].weight, start.features[0].weight)
    assert not torch.equal(trained.features[10].weight, start.features[10].weight)
    assert 0 < len(detector.predict(data / "000.png", min_score=0, size=80)) <= 100
    with pytest.raises(Tag2BoxError, match="only a grid exports"):
        tag2box.export(done.folder, tmp_path / "model.onnx")


def test_one_step_on_frozen_features_learns_and_its_active_set_shrinks(tmp_path, squares, new_squares, small):
    done = tag2box.train(squares, tmp_path / "run", recipe="opg-frozen", set=small | {"weak.steps": 150})
    active = done.metrics["curves"]["refinement"]["active"]
    assert active[0] > 60
    assert active[-1] == 40
    detector, touched = tag2box.load(done.folder), []
    for sample in tag2box.api.read(new_squares).samples:
        found = detector.predict(sample.path, min_score=0)
        for box, label in zip(sample.objects.xyxy, sample.objects.labels, strict=True):
            touched.append(iou(box, found.xyxy[found.labels.index(label)]) > 0)  # a plain square's parts are all alike
    assert np.mean(touched) > 0.9
