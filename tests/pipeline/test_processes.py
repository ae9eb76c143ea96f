import json
import socket
import subprocess
import sys

import pytest
from squares import as_options, write_squares

import tag2box

# The command line, with each process also noting the weights that it ends with.
NOTING = """
import hashlib, os, pathlib, sys
from tag2box import cli
from tag2box.pipeline import grid_stage

def train_grid(run, model, *others, real=grid_stage.train_grid):
    real(run, model, *others)
    weights = b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())
    pathlib.Path(f"rank-{os.environ['RANK']}").write_text(hashlib.sha256(weights).hexdigest())

grid_stage.train_grid = train_grid
cli.main()
"""


def in_two_processes(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launch, *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_predict_and_label_as_one(tmp_path, run):
    photos = write_squares(tmp_path / "photos", 135, seed=2, boxes=False)
    (photos / "003.png").write_bytes((photos / "003.png").read_bytes()[:200])
    done = in_two_processes(tmp_path, "-m", "tag2box", "predict", run.folder, photos, "--json", "--csv=counts.csv")
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        p.to_json() for p in tag2box.predict(run, photos)
    ]
    assert done.stderr.count("003.png cannot be read") == 1
    assert len((tmp_path / "counts.csv").read_text().splitlines()) == 136
    done = in_two_processes(tmp_path, "-m", "tag2box", "label", run.folder, photos, "--format=cvat", "--out=two")
    assert done.stdout.count("Wrote") == 1
    tag2box.label(run, photos, format="cvat", out=tmp_path / "one")
    assert (tmp_path / "two/annotations.xml").read_bytes() == (tmp_path / "one/annotations.xml").read_bytes()


def test_two_processes_hold_identical_weights_and_score_as_one(tmp_path, run, squares, new_squares, small):
    (tmp_path / "noting.py").write_text(NOTING)
    train = ["train", squares, "--out=run", "--cache=cache", "--recipe=quick", "--labels=tags", *as_options(small)]
    done = in_two_processes(tmp_path, "noting.py", *train)
    assert done.stdout.count("The model is in") == 1
    assert (tmp_path / "rank-0").read_text() == (tmp_path / "rank-1").read_text()
    alone = tag2box.eval(run.folder, new_squares).mean
    assert tag2box.eval(tmp_path / "run", new_squares).mean == pytest.approx(alone, abs=0.02)
