import socket
import subprocess
import sys

import pytest
from squares import as_options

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


def test_two_processes_hold_identical_weights_and_score_as_one(tmp_path, run, squares, new_squares, small):
    (tmp_path / "noting.py").write_text(NOTING)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    train = ["train", squares, "--out=run", "--cache=cache", "--recipe=quick", "--labels=tags", *as_options(small)]
    done = subprocess.run(
        [sys.executable, *launch, "noting.py", *train], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The model is in") == 1
    assert (tmp_path / "rank-0").read_text() == (tmp_path / "rank-1").read_text()
    alone = tag2box.eval(run.folder, new_squares).mean
    assert tag2box.eval(tmp_path / "run", new_squares).mean == pytest.approx(alone, abs=0.02)
