import csv
import subprocess
import sys
import weakref
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from tag2box.data.images import load_image
from tag2box.detections import Detections
from tag2box.detector import Detector
from tag2box.errors import Tag2BoxError
from tag2box.predicting import predict_sources
from tag2box.report.counts import as_text
from tag2box.report.draw import class_colour


class BrightFinder(Detector):
    """Boxes whatever is bright."""

    classes = ("lamp", "=cmd", "error")
    thresholds = np.full(3, 0.5)

    def predict(self, image, *, min_score=None, size=None):
        self.options = min_score, size
        picture, (width, height) = load_image(image)
        box = picture.convert("L").point(lambda value: 255 * (value > 128)).getbbox()
        xyxy = np.array([box] if box else [], np.float32).reshape(-1, 4)
        return Detections(xyxy, np.full(len(xyxy), 0.75), np.zeros(len(xyxy), int), self.classes, width, height, image)


def scene(size=(96, 64), lamp=(16, 24, 48, 56), dark=(0, 0, 0)):
    image = Image.new("RGB", size, dark)
    image.paste("white", lamp or (0, 0, 0, 0))
    return image


def photo(path, lamp=(16, 24, 48, 56), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    scene(lamp=lamp).save(path, **options)
    return path


def film(path, ticks, time_base=Fraction(1, 25), image=None, rotation=0, aspect=None, **options):
    image = image or scene()
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", rate=1 / time_base, options={"bf": "0"})
        stream.codec_context.width, stream.codec_context.height = image.size
        stream.codec_context.pix_fmt = "yuv444p"
        container.metadata["title"] = "caf\udce9"  # not UTF-8, as from an old camera
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for tick in ticks:
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = tick, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def predict(*sources, **options):
    return list(predict_sources(BrightFinder(), sources, **options))


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_one_photo(tmp_path):
    detector, path = BrightFinder(), photo(tmp_path / "a.png")
    [result] = predict_sources(detector, [path], min_score=0.1, size=320, out=tmp_path / "out")
    assert detector.options == (0.1, 320)
    assert result.text() == f"{path}: 1 lamp"
    found = [{"label": "lamp", "score": 0.75, "box": [16, 24, 48, 56]}]
    assert result.to_json() == {"image": str(path), "width": 96, "height": 64, "detections": found}
    assert load_image(tmp_path / "out/a.png")[0].getpixel((47, 55)) == class_colour(0)


def test_equal_names_do_not_collide(tmp_path):
    names = ["one/day/a.jpg", "one/day/a.bmp", "one/day/sub/a.jpg", "two/day/A.jpg", "three/a.jpg", "four/a.jpg"]
    paths = [photo(tmp_path / name) for name in names]
    sources = tmp_path / "one/day", tmp_path / "two/day", *paths[-2:], paths[0]
    assert len(predict(*sources, out=tmp_path / "out")) == 6
    assert files(tmp_path / "out") == ["a-2.jpg", "a.jpg", "day/A-3.jpg", "day/a-2.jpg", "day/a.jpg", "day/sub/a.jpg"]


def test_csv_has_every_file_and_one_bad_file_is_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:05:06 07:08:09"
    Path("-broken.jpg").write_text("no")
    sources = [Path("-broken.jpg"), photo(Path("猫.jpg"), exif=exif), photo(Path("=1+1.png"), lamp=None)]
    assert len(predict(*sources, film(Path("clip.mp4"), range(3)), csv=Path("counts.csv"))) == 5
    assert "-broken.jpg cannot be read" in capsys.readouterr().err
    assert Path("counts.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(Path("counts.csv").read_text("utf-8-sig").splitlines())) == [
        ["image", "capture_time", "error", "lamp", "'=cmd", "error (count)"],
        ["'-broken.jpg", "", "it is not an image in a known format", "", "", ""],
        ["猫.jpg", "2024-05-06 07:08:09", "", "1", "0", "0"],
        ["'=1+1.png", "", "", "0", "0", "0"],
        ["clip.mp4", "", "", "1", "0", "0"],
    ]


def test_only_cells_that_a_spreadsheet_would_change_are_marked():
    assert all(as_text(cell) == f"'{cell}" for cell in ["007", "1-2", "1e5", "TRUE", "@x", " =x", "+x\ny"])
    assert all(as_text(cell) == cell for cell in ["", "007.jpg", "e", "a=b", "traffic light"])


@pytest.mark.parametrize("names", [["a.jpg"], ["a.mp4"], ["a.jpg", "b.mov"]])
def test_nothing_readable_is_one_error(tmp_path, capsys, names):
    for name in names:
        (tmp_path / name).write_text("no")
    with pytest.raises(Tag2BoxError, match=f"{names[0]} cannot be read"):
        predict(*(tmp_path / name for name in names), out=tmp_path / "out", csv=tmp_path / "counts.csv")
    assert files(tmp_path) == names and not capsys.readouterr().err


def test_refusals_come_before_any_work(tmp_path):
    data = photo(tmp_path / "data/a.jpg").parent
    (tmp_path / "empty").mkdir()
    for sources, options, message in [
        ([data], {"out": tmp_path / "empty/../data/out"}, "inside"),
        ([data], {"csv": data / "counts.csv"}, "inside.*--csv"),
        ([data / "a.jpg"], {"out": data}, "already in use"),
        ([data / "a.jpg"], {"csv": data / "a.jpg"}, "already in use"),
        ([data, tmp_path / "b.jpg"], {}, "b.jpg does not exist"),
        ([tmp_path / "empty"], {}, "no photos or videos"),
        ([data], {"min_score": 50}, "between 0 and 1"),
    ]:
        with pytest.raises(Tag2BoxError, match=message):
            predict_sources(BrightFinder(), sources, **options)
    assert files(tmp_path) == ["data/a.jpg"]


@pytest.mark.parametrize(
    ("rotation", "size", "box"),
    [(0, (96, 64), [16, 24, 48, 56]), (-90, (64, 96), [8, 16, 40, 48]), (180, (96, 64), [48, 8, 80, 40])],
)
def test_phone_rotation(tmp_path, rotation, size, box):
    [result] = predict(film(tmp_path / "a.MOV", [0], rotation=rotation), out=tmp_path / "out")
    assert (result.detections.width, result.detections.height) == size
    assert result.detections.xyxy.tolist() == [box]
    with av.open(tmp_path / "out/a.mp4") as container:
        [frame] = container.decode(video=0)
    assert (frame.width, frame.height, frame.rotation) == (*size, 0)


def test_wide_pixels_are_made_square(tmp_path):
    [result] = predict(film(tmp_path / "a.mp4", [0], aspect=Fraction(2)))
    assert result.detections.xyxy.tolist() == [[32, 24, 96, 56]]


@pytest.mark.parametrize(
    ("ticks", "time_base"), [(range(12), Fraction(1001, 30000)), ([5, 6, 7, 15, 16, 40, 41], Fraction(1, 60))]
)
def test_annotated_video_keeps_times_and_colours_and_suits_a_browser(tmp_path, ticks, time_base):
    source = film(tmp_path / "12:30.mp4", ticks, time_base, scene((97, 65), dark=(200, 30, 30)))
    results = predict(source, out=tmp_path / "out")
    times = [float((tick - ticks[0]) * time_base) for tick in ticks]
    assert [result.to_json()["time"] for result in results] == pytest.approx(times, abs=1e-6)
    assert [result.to_json()["frame"] for result in results] == list(range(len(ticks)))
    [path] = (tmp_path / "out").iterdir()
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with av.open(path) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 98, 66)
        assert stream.duration * stream.time_base == (ticks[-1] + 1 - ticks[0]) * time_base
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert frames[0].to_image().getpixel((80, 50)) == pytest.approx((200, 30, 30), abs=6)


def test_a_batching_detector_holds_only_its_batch_of_frames(tmp_path):
    seen, most_alive = [], 0

    class Batching(BrightFinder):
        def predict_many(self, images, **options):
            while batch := list(islice(images, 4)):
                seen.extend(map(weakref.ref, batch))
                yield from map(self.predict, batch)

    results = []
    for result in predict_sources(Batching(), [film(tmp_path / "a.mkv", range(70))], out=tmp_path / "out"):
        results.append(result)
        most_alive = max(most_alive, sum(image() is not None for image in seen))
    assert [result.frame for result in results] == list(range(70))
    assert most_alive <= 8


def test_a_video_cut_short_gives_its_good_frames_and_is_reported(tmp_path, capsys):
    path = film(tmp_path / "a.mp4", range(40), movflags="+faststart")
    path.write_bytes(path.read_bytes()[:-100])
    assert 20 < len(predict(path, out=tmp_path / "out")) < 40
    assert "a.mp4 cannot be read" in capsys.readouterr().err
    assert files(tmp_path / "out") == ["a.mp4"]


def test_video_without_pyav_says_what_to_install(tmp_path, monkeypatch):
    film(tmp_path / "a.mp4", [0])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(Tag2BoxError, match="pip install av"):
        predict(tmp_path)


def test_imports_are_light():
    heavy = "{'torch', 'av', 'yaml', 'matplotlib', 'scipy', 'pydantic', 'pillow_heif'}"
    code = f"import sys, tag2box.predicting; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
