import csv
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

import tag2box
from tag2box.backbones.extractors import BackboneSpec, load_backbone


def write_specks(folder, count, seed):
    """A red speck of one cell at `side` 140, on every second image."""
    rng, rows = np.random.default_rng(seed), [["filename", "class", "xmin", "ymin", "xmax", "ymax"]]
    folder.mkdir()
    for number in range(count):
        pixels, (x, y) = rng.integers(110, 140, (280, 280, 3), np.uint8), rng.integers(20, 230, 2)
        if number % 2:
            pixels[y : y + 30, x : x + 30] = 220, 30, 30
        rows.append([f"{number}.png", *(["speck", x, y, x + 30, y + 30] if number % 2 else [""] * 5)])
        Image.fromarray(pixels).save(folder / f"{number}.png")
    with (folder / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


@pytest.mark.parametrize("tiles", [2, 3])
def test_a_tiled_map_is_the_mean_of_each_tiles_own_map_and_the_overview(vit, tiles):
    shrunk = torch.randint(255, (2, 28, 42, 3), dtype=torch.uint8)
    images = shrunk.repeat_interleave(tiles, 1).repeat_interleave(tiles, 2)
    whole, tiled = load_backbone(vit).eval(), load_backbone(vit, tiles=tiles).eval()
    rows = [torch.cat([whole(tile)[0] for tile in row.split(42, 2)], 3) for row in images.split(28, 1)]
    overview = torch.nn.functional.interpolate(whole(shrunk)[0], scale_factor=tiles, mode="bilinear")
    torch.testing.assert_close(tiled(images)[0], (torch.cat(rows, 2) + overview) / 2, atol=1e-4, rtol=1e-4)
    tiled.spec = BackboneSpec(**{key: value for key, value in asdict(tiled.spec).items() if key != "overview"})
    torch.testing.assert_close(tiled(images)[0], torch.cat(rows, 2), atol=1e-4, rtol=1e-4)  # as format 2 has it


def test_small_objects_get_tiles_which_last_through_export_and_distill(tmp_path, small, resnet):
    data, new = write_specks(tmp_path / "data", 60, seed=0), write_specks(tmp_path / "new", 20, seed=1)
    run = tag2box.train(data, tmp_path / "run", recipe="quick", labels="tags", set=small | {"grid.crop": 196})
    assert run.metrics["smallest_object"] == {"pixels": 14, "photo": [280, 280]}
    assert "about 14 px wide in a 280 x 280 photo" in run.text()
    accuracy = tag2box.eval(run, new).mean
    assert accuracy > 0.7
    tag2box.export(run, tmp_path / "model.onnx")
    assert tag2box.eval(tmp_path / "model.onnx", new).mean == pytest.approx(accuracy, abs=0.1)
    student = tag2box.distill(run, out=tmp_path / "student", set={"backbone": resnet, "side": 96, "grid.steps": 2})
    assert tag2box.load(student).card.sizing.side == 192


def test_drawn_boxes_choose_the_tiles_unless_they_are_set(tmp_path, brief):
    data = write_specks(tmp_path / "data", 12, seed=0)
    for changes, side in (({}, 280), ({"tiles": 1}, 140), ({"side": 280}, 280)):
        run = tag2box.train(data, tmp_path / str(len(list(tmp_path.iterdir()))), labels="boxes", set=brief | changes)
        assert tag2box.load(run).card.sizing.side == side
