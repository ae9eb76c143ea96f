"""Reading and writing video a frame at a time, with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from tag2box.data.images import UnreadableImage
from tag2box.errors import Tag2BoxError
from tag2box.files import replacing
from tag2box.progress import track

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".3gp")
TICK = Fraction(1, 360_000)  # divides the frame times of 24, 25, 30 and 60 fps, and of their 1000/1001 forms
BT709 = 1  # FFmpeg's number for it, as a matrix, primaries and transfer curve alike


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image.Image  # upright, with square pixels
    number: int  # from 0
    time: Fraction  # seconds since the first frame
    duration: Fraction


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def require_av(path: Path) -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise Tag2BoxError(f"{path} is a video, which needs the extra [video]: pip install av") from error
    return av


def read_frames(path: Path) -> Iterator[Frame]:
    """Stream the frames as a player shows them. Raises `UnreadableImage` at the point where decoding fails."""
    av = require_av(path)
    try:
        # Given as a string, a name such as `12:30.mp4` would be read as a protocol.
        with av.open(path, options={"protocol_whitelist": "file"}) as container:
            if (stream := container.streams.best("video")) is None:
                raise UnreadableImage(path, "it has no video track")
            yield from track(_decode(container, stream), path.name, stream.frames or None)
    except av.FFmpegError as error:
        raise UnreadableImage(path, "it is not a video in a known format, or it is damaged") from error


def _decode(container: Any, stream: Any) -> Iterator[Frame]:
    usual_duration = 1 / Fraction(stream.guessed_rate or 25)
    start, clock = None, Fraction(0)
    for number, frame in enumerate(container.decode(stream)):
        if frame.pts is not None:
            clock = frame.pts * stream.time_base
        start = clock if start is None else start
        duration = frame.duration * stream.time_base or usual_duration
        image = frame.to_image(width=round(frame.width * (stream.sample_aspect_ratio or 1)), height=frame.height)
        yield Frame(image.rotate(frame.rotation, expand=True), number, clock - start, duration)
        clock += duration


class VideoWriter:
    """Encodes frames at their own times, so that fractional and variable frame rates survive."""

    def __init__(self, container: Any, first: Frame) -> None:
        self.container = container
        rate = (1 / first.duration).limit_denominator(1001)
        self.stream = container.add_stream("libx264", rate=rate, options={"crf": "20", "preset": "veryfast"})
        codec = self.stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in first.image.size)  # yuv420p needs even
        codec.pix_fmt = "yuv420p"
        codec.time_base = self.stream.time_base = TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.max_b_frames = 0  # With reordered frames, an MP4 of variable rate gets a wrong length.
        self.last_tick = -1
        self.durations: dict[int, int] = {}  # of the frames still in the encoder, which does not pass them on

    def write(self, frame: Frame) -> None:
        from av import VideoFrame

        size = {"width": self.stream.codec_context.width, "height": self.stream.codec_context.height}
        picture = VideoFrame.from_image(frame.image).reformat(**size, format="yuv420p", dst_colorspace="ITU709")
        picture.time_base = TICK
        picture.pts = self.last_tick = max(round(frame.time / TICK), self.last_tick + 1)
        self.durations[self.last_tick] = round(frame.duration / TICK)
        self._mux(self.stream.encode(picture))

    def finish(self) -> None:
        self._mux(self.stream.encode())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self.durations.pop(packet.pts)
            self.container.mux(packet)


@contextmanager
def writing_video(path: Path, first: Frame) -> Iterator[VideoWriter]:
    """An H.264 MP4, sized for `first`, with its index at the front so that a browser starts it while it downloads."""
    with (
        replacing(path) as partial,
        require_av(path).open(partial, "w", "mp4", options={"movflags": "+faststart"}) as container,
    ):
        writer = VideoWriter(container, first)
        yield writer
        writer.finish()
