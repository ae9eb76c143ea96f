"""An exported model equals its PyTorch original, stands alone, and is refused when it is not sound."""

import json
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import tag2box
from tag2box.backbones.extractors import BackboneSpec, build_backbone
from tag2box.deploy import export as exporting
from tag2box.deploy.equalise import equalise
from tag2box.deploy.export import export
from tag2box.deploy.runtime import OnnxDetector, open_session
from tag2box.errors import Tag2BoxError
from tag2box.grid.head import Coding
from tag2box.grid.model import GridModel, GridShape
from tag2box.pipeline.models import make_detector, read_model, save_model
from tag2box.sizing import Sizing
from tag2box.stored import Card

SMALL_VIT = {"depth": 1, "embed_dim": 32, "num_heads": 2, "img_size": 70}
MODELS = {
    "pyramid": (BackboneSpec("mobilenetv4_conv_small"), 128, Coding(reach=0.5)),
    "context": (BackboneSpec("vit_small_patch14_reg4_dinov2", arguments=SMALL_VIT), 24, Coding(reach=0.5)),
    "passthrough": (BackboneSpec("darknet19"), 16, Coding(classes="sigmoid")),
    "plain": (BackboneSpec("resnet18", arguments={"channels": (8, 8, 16, 16)}), 16, Coding("roots", "softmax", True)),
}


def pixels(*shape):
    return np.random.default_rng(1).integers(256, size=(*shape, 3), dtype=np.uint8)


def run(content, images):
    return open_session(content, "cpu").run(None, {"images": images})


def save_random_model(path, neck):
    """Its batch norms have seen images, or else its outputs would hardly depend on them."""
    torch.manual_seed(0)
    spec, width, coding = MODELS[neck]
    model = GridModel(build_backbone(spec), GridShape(neck, width, 2, 2, 2, coding), torch.tensor([[30, 40], [70, 50]]))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.train()(torch.from_numpy(pixels(4, 96, 96)))
        if neck == "context":
            for parameter in model.backbone.parameters():  # timm starts a block at nearly no effect
                parameter.add_(0.2 * torch.randn_like(parameter))
        model.top.head.locate.weight.normal_(std=0.1 / model.top.neck.channels**0.5)
    sizing = Sizing(96, model.backbone.strides[-1])
    save_model(path, Card(("cat", "chèvre"), (0.002, 0.003), sizing, 0.5, False, model.describe()), model)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """neck -> the model file and its export, each made once."""
    folder = tmp_path_factory.mktemp("exports")

    def get(neck):
        source, out = folder / f"{neck}.safetensors", folder / f"{neck}.onnx"
        if not out.exists():
            save_random_model(source, neck)
            assert str(out) in export(source, out, calibration=None).text()
        return source, out

    return get


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(4)]
    for path, image in zip(paths, pixels(4, 96, 96), strict=True):
        Image.fromarray(image).save(path)
    return paths


@pytest.mark.parametrize("neck", MODELS)
def test_onnx_equals_pytorch_and_export_is_quiet(exported, neck, capfd):
    source, out = exported(neck)
    assert capfd.readouterr() in [("", ""), ("", f"Exporting {source}\n")]
    model, content = read_model(source)[1].requires_grad_(False), out.read_bytes()
    for shape in [(1, 64, 64), (3, 75, 131), (1, 190, 33)]:
        found, wanted = run(content, pixels(*shape)), model(torch.from_numpy(pixels(*shape)))
        np.testing.assert_allclose(found[0], wanted[0], atol=0.02)
        np.testing.assert_allclose(found[1], wanted[1], rtol=2e-3)
        assert np.abs(found[0] - run(content, 255 - pixels(*shape))[0]).max() > 0.2
    onnx.checker.check_model(content, full_check=True)
    for trace in (Path(tag2box.__file__).parent, Path(torch.__file__).parent, source.parent, "stack_trace", '.py"'):
        assert str(trace).encode() not in content


def test_the_file_describes_itself_and_predicts_as_pytorch_does(exported):
    source, out = exported("plain")
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(out).metadata_props}
    assert (metadata["classes"], metadata["thresholds"]) == (["cat", "chèvre"], [0.002, 0.003])
    card, model = read_model(source)
    detector, image = OnnxDetector(out), pixels(150, 333)
    assert detector.card == card
    found, wanted = (
        detector.predict(image),
        make_detector(card, model.requires_grad_(False), torch.device("cpu")).predict(image),
    )
    assert [one.label for one in found] == [one.label for one in wanted] != []
    np.testing.assert_allclose([one.box for one in found], [one.box for one in wanted], atol=0.1)


def test_prediction_needs_no_torch(exported):
    program = """
import pathlib, sys, numpy
from tag2box.deploy.runtime import OnnxDetector
assert len(OnnxDetector(pathlib.Path(sys.argv[1])).predict(numpy.zeros((50, 90, 3), 'uint8')))
assert not {'torch', 'onnx', 'timm'} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, exported("plain")[1]], check=True)


@pytest.mark.parametrize("neck", ["pyramid", "plain"])
def test_equalising_changes_weights_and_no_output(exported, neck):
    model = onnx.load(exported(neck)[1])
    evened = equalise(model, pixels(2, 96, 96))
    assert sum(a != b for a, b in zip(model.graph.initializer, evened.graph.initializer, strict=True)) > 10
    for found, wanted in zip(
        *(run(one.SerializeToString(), pixels(1, 70, 90)) for one in (evened, model)), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3 * wanted.max())


@pytest.mark.parametrize(("neck", "operator"), [("pyramid", "QuantizeLinear"), ("context", "MatMulInteger")])
def test_int8_is_smaller_and_close(exported, neck, operator, photos, tmp_path, monkeypatch, capfd):
    source, exact = exported(neck)
    monkeypatch.setattr(exporting, "trace", lambda _: onnx.load(exact))
    photos[0].write_bytes(b"no image")
    capfd.readouterr()
    result = export(source, tmp_path / "int8.onnx", calibration=photos)
    assert [line.split()[0] for line in "".join(capfd.readouterr()).splitlines()] == [
        "Skipped:",
        "Exporting",
        "Quantising,",
    ]
    assert operator in {node.op_type for node in onnx.load(result.path).graph.node}
    assert result.size < exact.stat().st_size
    assert 0.8 < result.int8.box_iou < 1
    assert len(OnnxDetector(result.path).predict(photos[1]))


def test_an_export_that_disagrees_leaves_no_file(exported, photos, tmp_path, monkeypatch):
    source, out = exported("plain")
    sound, folder = onnx.load(out), tmp_path / "out"
    wrong = deepcopy(sound)
    bias = next(tensor for tensor in wrong.graph.initializer if tensor.name.endswith("locate.bias"))
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 0.5, bias.name))
    monkeypatch.setattr(exporting, "trace", lambda _: wrong)
    with pytest.raises(Tag2BoxError, match="disagrees with PyTorch"):
        export(source, folder / "a.onnx", calibration=None)
    monkeypatch.setattr(exporting, "trace", lambda _: sound)
    monkeypatch.setattr(exporting, "quantise_convolutions", lambda *_: wrong)
    with pytest.raises(Tag2BoxError, match="loses too much in int8"):
        export(source, folder / "a.onnx", calibration=photos)
    assert not folder.exists()


def test_what_export_refuses(exported, tmp_path):
    source, out = exported("plain")
    for model, target, calibration, message in [
        (source, out, None, "overwritten"),
        (source, tmp_path / "a.bin", None, "does not end in .onnx"),
        (out, tmp_path / "a.onnx", None, "not a trained model"),
        (source, tmp_path / "a.onnx", [], "there are none"),
        (source, tmp_path / "a.onnx", [source], "none can be read"),
    ]:
        with pytest.raises(Tag2BoxError, match=message):
            export(model, target, calibration=calibration)


def test_what_the_runtime_refuses(exported, tmp_path):
    out, path = exported("plain")[1], tmp_path / "bad.onnx"
    foreign, external, broken = (onnx.load(out) for _ in range(3))
    del foreign.metadata_props[:]
    onnx.save(external, path, save_as_external_data=True, location="weights.bin")
    del broken.graph.node[5]
    for content, message in [
        (path.read_bytes(), "external data"),
        (foreign.SerializeToString(), "not made by tag2box"),
        (b"", "not made by tag2box"),
        (b"version https://git-lfs", "not an ONNX file"),
        (out.read_bytes()[:20_000], "damaged"),
        (broken.SerializeToString(), "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(Tag2BoxError, match=f"bad.onnx.*{message}"):
            OnnxDetector(path)
    with pytest.raises(Tag2BoxError, match="cannot be read"):
        OnnxDetector(tmp_path / "absent.onnx")
    with pytest.raises(Tag2BoxError, match="no device 'abacus'"):
        OnnxDetector(out, "abacus")
