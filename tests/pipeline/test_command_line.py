import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from squares import as_options, command, model_bytes, write_squares
from typer.testing import CliRunner

import tag2box
from tag2box import Tag2BoxError
from tag2box.cli import app

ROOT = Path(__file__).parents[2]


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def commands_in(page):
    lines = "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tag2box ")]


def test_json_goes_to_stdout_in_the_documented_shapes(run, new_squares):
    listed = [json.loads(line) for line in invoke("check", new_squares, "--list").splitlines()]
    assert len(listed) == 24
    assert {"image", "width", "height", "tags", "boxes"} <= listed[0].keys()
    found = json.loads(
        invoke("predict", run.folder, new_squares / "000.png", "--min-score", 0.01, "--size", 168, "--json")
    )
    assert found.keys() == {"image", "width", "height", "detections"}
    assert found["detections"][0].keys() == {"label", "score", "box"}
    for metric in ("voc07", "voc", "coco", "corloc"):
        scores = json.loads(invoke("eval", run.folder, new_squares, "--metric", metric, "--json"))
        assert (scores["metric"], set(scores["per_class"])) == (metric, {"red", "blue"})
        assert 0.2 < scores["mean"] <= 1
    assert len(json.loads(invoke("anchors", new_squares, "-k", 3, "--json"))["anchors"]) == 3


def test_demo_trains_scores_and_draws(tmp_path, brief, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tag2box.pipeline.demo.TRAINING_SCENES", 20)
    (tmp_path / "tag2box-demo").mkdir()
    (tmp_path / "tag2box-demo/mine.txt").write_text("mine")
    assert "Box AP on 30 new scenes" in invoke("demo", "--set=segmenter=null", *as_options(brief))
    assert len(list(tmp_path.glob("tag2box-demo-2/predictions/*.jpg"))) == 30
    assert Path(json.loads((tmp_path / "tag2box-demo-2/run.json").read_text())["data"]).is_dir()


def test_the_readmes_examples_run(tmp_path, squares, new_squares, brief, resnet, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(squares)
    Path("new-photos").symlink_to(new_squares)
    Image.open(new_squares / "000.png").save("photo.jpg")
    readme = (ROOT / "README.md").read_text()
    extra = {"train": as_options(brief), "distill": as_options({"backbone": resnet, "side": 64, "grid.steps": 2})}
    lines = commands_in(readme)
    for line in lines:
        invoke(*line, *extra.get(line[0], []))
    assert {line[0] for line in lines} >= {"check", "train", "predict", "label", "distill", "export"}
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert isinstance(names["found"], tag2box.Detections)


def test_the_guides_commands_run(tmp_path, new_squares, small, resnet, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_squares(Path("photos"), 30, seed=4, boxes=False)
    Path("new-photos").symlink_to(new_squares)
    Path("boxed-photos").symlink_to(new_squares)
    extra = {"train": [*as_options(small | {"grid.steps": 40}), "--recipe=quick"]}
    extra["distill"] = as_options({"backbone": resnet, "side": 64, "grid.steps": 2})
    for line in commands_in((ROOT / "docs/guide.md").read_text()):
        invoke(*line, *extra.get(line[0], []))
        if line[0] == "review":
            Path("to-review/annotations.xml").rename("corrected.xml")
    assert json.loads(Path("run-2/metrics.json").read_text())["data"]["boxed"] > 10
    assert Path("scores/report.html").is_file()
    assert len(list(Path("found").iterdir())) == 24


def test_the_methods_example_gives_a_gradient():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/method.md").read_text(), re.DOTALL)[1], names)
    names["loss"].backward()
    assert all(names[name].grad.abs().sum() > 0 for name in ("class_logits", "detection_logits", "branch_logits"))


def test_help_and_reading_import_no_torch(new_squares):
    code = "import sys, tag2box.cli; assert 'numpy' not in sys.modules; "
    code += "tag2box.check(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, new_squares], text=True) == "False\n"


def test_bad_input_gets_one_line_and_no_traceback(tmp_path):
    done = command("train", tmp_path / "nowhere", "--out", tmp_path / "run")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "nowhere" in done.stderr
    assert not (tmp_path / "run").exists()


def test_without_a_network_the_message_names_the_file_and_its_place(tmp_path, squares, vit, brief):
    arguments = ["train", squares, "--out", tmp_path / "run", *as_options(brief | {"backbone": "someone/tiny"})]
    environment = os.environ | {"TAG2BOX_WEIGHTS": str(tmp_path / "weights"), "HF_HOME": str(tmp_path / "hub")}
    done = command(*arguments, env=environment)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert re.search(f"model.safetensors.*{re.escape(str(tmp_path / 'weights/someone/tiny'))}", done.stderr)
    (tmp_path / "weights/someone").mkdir(parents=True)
    (tmp_path / "weights/someone/tiny").symlink_to(vit)
    assert command(*arguments, env=environment).returncode == 0


def test_a_model_file_is_data(tmp_path, run):
    path = tmp_path / "model.safetensors"
    with safe_open(run.folder / path.name, "pt") as file:
        card = file.metadata()["tag2box"]
    changes = {
        "Upgrade tag2box": ('"format": 3', '"format": 4'),
        "not a backbone": ('"vit_small_patch14_reg4_dinov2"', '"hf-hub:someone/code"'),
        "not a backbone that": ('"depth": 1', '"checkpoint_path": "pickle.pt"'),
    }
    for message, (old, new) in changes.items():
        save_file(load_file(run.folder / path.name), path, {"tag2box": card.replace(old, new)})
        with pytest.raises(Tag2BoxError, match=message):
            tag2box.load(path)
    path.write_bytes(model_bytes(run.folder)[:5000])
    with pytest.raises(Tag2BoxError, match="not a whole tag2box model"):
        tag2box.load(path)


def test_an_absent_device_is_named(run):
    with pytest.raises(Tag2BoxError, match=r"no device 'cuda:9'.*cpu"):
        tag2box.load(run.folder, device="cuda:9")
