import shutil

import pytest
from PIL import Image, ImageEnhance
from squares import write_squares

import tag2box
from tag2box import Tag2BoxError


def held_names(done):
    return {path.stem for path in (done.folder / "examples").iterdir()}


def test_a_column_of_sites_is_held_out_whole_and_is_no_class(tmp_path, brief):
    data = write_squares(tmp_path / "data", 40, seed=0, boxes=False)
    header, *rows = (data / "tags.csv").read_text().splitlines()
    rows = [f"{row}{';rare' * (number == 0)},{number // 8}" for number, row in enumerate(rows)]
    (data / "tags.csv").write_text("\n".join([f"{header},Site ID", *rows]))
    done = tag2box.train(data, tmp_path / "run", recipe="quick", group_by="site id", set=brief)
    sites = {int(name) // 8 for name in held_names(done)}
    assert done.metrics["images"]["held_out"] == 8 * len(sites) > 0
    assert any("'rare' comes only from '0'" in finding for finding in done.metrics["data"]["findings"])
    with pytest.raises(Tag2BoxError, match="--group-by camera does not part"):
        tag2box.check(data, group_by="camera")


def test_class_folders_do_not_part_a_group(tmp_path, squares):
    for number, folder in enumerate(("fox/north", "empty/north", "fox/south/100", "empty/south/100")):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(squares / f"00{number}.png", tmp_path / folder)
    groups = [sample.group for sample in tag2box.api.read(tmp_path, group_by="folder").samples]
    assert groups == ["north", "south/100"] * 2


def test_frames_of_a_burst_stay_together(tmp_path, brief):
    data = write_squares(tmp_path / "data", 24, seed=0, boxes=False)
    header, *rows = (data / "tags.csv").read_text().splitlines()
    for file in list(data.glob("*.png")):
        ImageEnhance.Brightness(Image.open(file)).enhance(1.1).save(file.with_stem(file.stem + "b"))
    (data / "tags.csv").write_text("\n".join([header, *rows, *(row.replace(".png", "b.png") for row in rows)]))
    held = held_names(tag2box.train(data, tmp_path / "run", recipe="quick", set=brief))
    assert held == {name[:3] + ending for name in held for ending in ("", "b")}


def test_a_sample_and_a_target_recall(tmp_path, squares, brief):
    settings = brief | {"hold_out": 0.3, "grid.steps": 30}
    done = tag2box.train(squares, tmp_path / "run", max_images=50, target_recall=0.99, set=settings)
    assert sum(done.metrics["images"].values()) == 50
    assert [row["missed"] for row in done.metrics["held_out_tags"].values()] == [0, 0]
    assert "not assured for blue, red" in done.text()
    with pytest.raises(Tag2BoxError, match=r"--target-recall 95: .* less than or equal to 1"):
        tag2box.train(squares, tmp_path / "other", target_recall=95)
