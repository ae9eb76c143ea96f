import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pytest
from PIL import Image, ImageOps, JpegImagePlugin
from small_data import make, oriented, photo

from tag2box.data.images import UnreadableImage, capture_time, find_images, load_image, read_header
from tag2box.data.read import read_dataset


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(tmp_path, orientation, suffix):
    path = photo(tmp_path / f"a.{suffix}", exif=oriented(orientation))
    with Image.open(path) as stored:
        expected = ImageOps.exif_transpose(stored)
    image, size = load_image(path)
    assert size == read_header(path).size == ((50, 100) if orientation > 4 else (100, 50))
    assert np.array_equal(image, expected)
    assert np.array_equal(load_image(image)[0], expected)
    with Image.open(path) as stored:
        assert np.array_equal(load_image(stored)[0], expected)


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "expected"),
    [
        ("L", 90, "png", (90, 90, 90)),
        ("1", 1, "png", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 0), "png", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 128), "png", (127, 127, 127)),
        ("LA", (20, 0), "png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16", 100 * 257, "pgm", (100, 100, 100)),
        ("I;16B", 100 * 257, "tif", (100, 100, 100)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_modes_look_as_in_a_viewer(tmp_path, mode, value, suffix, expected):
    Image.new(mode, (8, 8), value).save(tmp_path / f"a.{suffix}")
    image, _ = load_image(tmp_path / f"a.{suffix}")
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(expected, abs=1)


def test_a_palette_keeps_its_colours_and_its_transparency(tmp_path):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([0, 0, 0, 10, 200, 30])
    image.save(tmp_path / "a.png", transparency=0)
    assert np.asarray(load_image(tmp_path / "a.png")[0]).tolist() == [[[255, 255, 255], [10, 200, 30]]]


@pytest.mark.parametrize("form", ["PNG", "WEBP", "MPO", "HEIF"])
def test_content_decides_the_decoder(tmp_path, form):
    import pillow_heif

    red = Image.new("RGB", (64, 32), "red")
    if form == "HEIF":
        pillow_heif.from_pillow(red).save(tmp_path / "a.JPG")
    else:
        frames = {"save_all": True, "append_images": [Image.new("RGB", (64, 32), "blue")]} if form == "MPO" else {}
        red.save(tmp_path / "a.JPG", form, **frames)
    image, size = load_image(tmp_path / "a.JPG")
    assert size == (64, 32)
    assert image.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=6)
    assert [sample.name for sample in read_dataset(tmp_path).samples] == ["a.JPG"]


def test_a_rotated_heic_is_upright(tmp_path):
    import pillow_heif

    pillow_heif.register_heif_opener()
    image = Image.new("RGB", (128, 64), "black")
    image.paste("white", (0, 0, 64, 64))
    image.save(tmp_path / "a.heic", exif=oriented(6).tobytes())
    upright, size = load_image(tmp_path / "a.heic")
    assert size == upright.size == read_header(tmp_path / "a.heic").size == (64, 128)
    assert upright.getpixel((32, 10))[0] > 200 > 50 > upright.getpixel((32, 118))[0]


def test_a_large_photo_is_reduced_while_decoding(tmp_path, monkeypatch):
    image = Image.new("RGB", (1603, 801), "black")
    image.paste("white", (0, 0, 800, 801))
    image.save(tmp_path / "a.jpg", exif=oriented(6))
    decoded, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda self: decoded.append(self.size) or load(self))
    small, size = load_image(tmp_path / "a.jpg", lambda size: (size[0] // 10, size[1] // 10))
    assert (small.size, size, decoded[0]) == ((80, 160), (801, 1603), (201, 101))
    assert small.getpixel((40, 76))[0] > 240 > 15 > small.getpixel((40, 83))[0]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif"])
def test_a_truncated_image_is_skipped_and_listed(tmp_path, suffix):
    make(tmp_path, "whole.jpg")
    path = photo(tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableImage, match="cut"):
        load_image(path)
    dataset = read_dataset(tmp_path)
    assert ([sample.name for sample in dataset.samples], list(dataset.skipped)) == (["whole.jpg"], [path.name])


def test_a_photo_with_something_appended_is_whole(tmp_path):
    path = photo(tmp_path / "motion.jpg")
    path.write_bytes(path.read_bytes() + b"a short video")
    assert not read_dataset(tmp_path).skipped


def test_damaged_exif_does_not_lose_the_photo(tmp_path):
    assert load_image(photo(tmp_path / "a.png", exif=b"Exif\0\0nonsense"))[1] == (100, 50)


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"]
)
def test_other_content_is_unreadable(tmp_path, content):
    with pytest.raises(UnreadableImage, match="not an image"):
        load_image(make(tmp_path, files={"a.jpg": content}) / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "allowed"), [((16320, 12240), True), ((20000, 20000), False), ((90000, 90000), False)]
)
def test_the_pixel_limit_is_checked_in_the_header(tmp_path, size, allowed):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    png = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    if allowed:
        assert read_header(tmp_path / "a.png").size == size
    else:
        with pytest.raises(UnreadableImage, match="300,000,000 pixels"):
            load_image(tmp_path / "a.png")


def test_finding_images_skips_clutter_and_survives_a_link_loop(tmp_path):
    wanted = ["a (1).v2.JPG", "b/[x] 写真.PnG"]
    make(tmp_path, *wanted, "._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", files={"Thumbs.db": ""})
    (tmp_path / "b" / "loop").symlink_to(tmp_path, target_is_directory=True)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_capture_time(tmp_path):
    exif = Image.Exif()
    exif[0x0132] = "2024:01:01 00:00:00"
    exif.get_ifd(0x8769)[0x9003] = "2021:06:05 04:03:02"
    assert capture_time(photo(tmp_path / "a.jpg", exif=exif)) == datetime(2021, 6, 5, 4, 3, 2)
    assert capture_time(photo(tmp_path / "b.jpg")) is None
    assert capture_time(tmp_path / "missing.jpg") is None


def test_threads_get_the_same_pixels(tmp_path):
    paths = [photo(tmp_path / f"{n}.jpg", exif=oriented(n)) for n in range(1, 9)] * 4
    with ThreadPoolExecutor(4) as pool:
        images = [image for image, _ in pool.map(load_image, paths)]
    assert all(np.array_equal(image, load_image(path)[0]) for image, path in zip(images, paths, strict=True))


def test_imports_stay_light(tmp_path):
    script = (
        "import sys; from tag2box.data.images import load_image; load_image(sys.argv[1]);"
        "assert not {'pillow_heif', 'yaml', 'torch'} & set(sys.modules);"
        "import tag2box.data.read, tag2box.data.summary; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, photo(tmp_path / "a.jpg")], check=True)
