"""Running a detector over photos, folders and videos."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, product
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from tag2box.data.images import UnreadableImage, is_image_name
from tag2box.data.walk import walk
from tag2box.deploy.video import Frame, is_video, read_frames, require_av, writing_video
from tag2box.detections import Detections
from tag2box.detector import Detector
from tag2box.errors import Tag2BoxError
from tag2box.files import is_used, replacing, require_unused
from tag2box.journal import JOURNAL_FILE, NO_JOURNAL, Detect, Journal, Recall, Results
from tag2box.outputs import contained, distinct, require_outside
from tag2box.progress import say, track
from tag2box.report.counts import CountTable


@dataclass(frozen=True, eq=False)
class Prediction:
    """What was found in one photo, or in one frame of a video."""

    path: Path
    detections: Detections
    frame: int | None = None  # from 0
    time: float | None = None  # seconds since the first frame

    def to_json(self) -> dict[str, Any]:
        moment = {} if self.time is None else {"frame": self.frame, "time": round(self.time, 6)}
        return {"image": str(self.path), **moment, **self.detections.to_json()}

    def text(self) -> str:
        moment = "" if self.time is None else f", frame {self.frame} at {self.time:.2f} s"
        return f"{self.path}{moment}: {self.detections.summary()}"


@dataclass(frozen=True)
class _Job:
    path: Path
    annotated: Path | None  # where its picture with boxes goes


def predict_sources(
    detector: Detector,
    sources: Sequence[Path],
    *,
    min_score: float | None = None,
    size: int | None = None,
    out: Path | None = None,
    csv: Path | None = None,
    journal: Journal = NO_JOURNAL,
) -> Iterator[Prediction]:
    """Stream the results in order. The paths are checked at once; files are written as the stream is consumed.

    `out` gets annotated pictures and videos, and `csv` a row per file once the stream ends. An unreadable file is
    reported on stderr and skipped, unless no file at all can be read.
    """
    if not sources:
        raise Tag2BoxError("There is nothing to predict on. Give a photo, a video or a folder of them.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise Tag2BoxError(f"--min-score must be between 0 and 1, not {min_score}.")
    for source, (option, target) in product(sources, [("--out", out), ("--csv", csv)]):
        if target:
            require_outside(target, source, option)
    progress = out / JOURNAL_FILE if out else csv and csv.with_name(f"{JOURNAL_FILE}-{csv.name}")
    if journal.resume and not progress:
        raise Tag2BoxError("Only work for --out or --csv can be resumed. Add the one that it began with.")
    cut_short = bool(progress and progress.is_file())
    if cut_short and not journal.resume and out and is_used(out):
        raise Tag2BoxError(f"{out} holds work that was cut short. Add --resume, or choose another --out.")
    if out and not (cut_short and journal.resume and journal.model):
        require_unused(out)
    if csv and (csv.exists() or csv == out):
        raise Tag2BoxError(f"{csv} is already in use, and nothing is ever overwritten. Choose another --csv.")
    detect = partial(detector.predict_many, min_score=min_score, size=size)
    jobs = _plan(sources, out)

    def results() -> Iterator[Prediction]:
        with journal.open(
            progress, detector.classes, min_score, size, [str(one.resolve()) for one in sources]
        ) as recall:
            yield from _account(_run(detect, recall, jobs), CountTable(detector.classes), csv)

    return results()


def _plan(sources: Sequence[Path], out: Path | None) -> list[_Job]:
    """Each file once. Its annotated copy keeps its path below its source folder, and that folder's name if needed."""
    names: dict[Path, str] = {}
    for source in sources:
        if source.is_dir():
            found = [name for name in walk(source) if is_image_name(name) or is_video(Path(name))]
            if not found:
                raise Tag2BoxError(f"{source} holds no photos or videos. Give a folder that does.")
            prefix = source.resolve().name if len(sources) > 1 else ""
            names.update({source / name: f"{prefix}/{name}" for name in found})
        elif source.exists():
            names.setdefault(source, source.name)
        else:
            raise Tag2BoxError(f"{source} does not exist. Give a photo, a video or a folder of them.")
    for video in filter(is_video, names):
        require_av(video)
    annotated = distinct(_annotated_name(contained(name)) for name in names.values())
    return [_Job(path, out / name if out else None) for path, name in zip(names, annotated, strict=True)]


def _annotated_name(name: PurePosixPath) -> PurePosixPath:
    if is_video(Path(name)):
        return name.with_suffix(".mp4")
    return name if name.suffix.lower() in (".jpg", ".jpeg", ".png") else name.with_suffix(".jpg")


def _run(detect: Detect, recall: Recall, jobs: list[_Job]) -> Iterator[tuple[Path, Prediction | UnreadableImage]]:
    for are_videos, group in groupby(jobs, lambda job: is_video(job.path)):
        if are_videos:
            yield from ((job.path, result) for job in group for result in _video(detect, job))
        else:
            yield from _photos(partial(recall, detect), list(group))


def _photos(
    detect: Callable[[list[Path]], Results], jobs: list[_Job]
) -> Iterator[tuple[Path, Prediction | UnreadableImage]]:
    results = zip(jobs, detect([job.path for job in jobs]), strict=True)
    for job, found in track(results, "Predicting", len(jobs)) if len(jobs) > 1 else results:
        if isinstance(found, UnreadableImage):
            yield job.path, found
            continue
        if job.annotated and not _is_drawn(job.path, job.annotated):
            with replacing(job.annotated) as file:
                found.draw(job.path).save(file, quality=90)
        yield job.path, Prediction(job.path, found)


def _is_drawn(photo: Path, annotated: Path) -> bool:
    """By the work that is being resumed."""
    return annotated.exists() and annotated.stat().st_mtime > max(photo.stat().st_mtime, photo.stat().st_ctime)


def _video(detect: Detect, job: _Job) -> Iterator[Prediction | UnreadableImage]:
    """A video that is damaged part of the way gives the frames up to there, and then its error."""
    waiting: deque[Frame] = deque()  # the frames that the detector has taken and not yet answered
    failures: list[UnreadableImage] = []

    def images() -> Iterator[Image.Image]:
        try:
            for frame in read_frames(job.path):
                waiting.append(frame)
                yield frame.image
        except UnreadableImage as error:
            failures.append(error)

    frame = writer = None
    with ExitStack() as stack:
        for found in detect(images()):
            if isinstance(found, UnreadableImage):
                raise found
            frame = waiting.popleft()
            if job.annotated:
                writer = writer or stack.enter_context(writing_video(job.annotated, frame))
                writer.write(replace(frame, image=found.draw(frame.image)))
            # Without its pixels, so that a list of all the results stays small.
            yield Prediction(job.path, replace(found, source=None), frame.number, float(frame.time))
    if failures or frame is None:
        yield failures[0] if failures else UnreadableImage(job.path, "it has no frames")


def _account(
    results: Iterator[tuple[Path, Prediction | UnreadableImage]], table: CountTable, csv: Path | None
) -> Iterator[Prediction]:
    """Pass the predictions on, count them, and report failures once it is known that they are not all there is."""
    unreported: deque[UnreadableImage] = deque()
    any_read = False
    for path, group in groupby(results, lambda result: result[0]):
        most, cause = Counter[str](), ""
        for _, result in group:
            if isinstance(result, UnreadableImage):
                unreported.append(result)
                cause = result.cause or str(result)
            else:
                any_read = True
                most |= Counter(result.detections.labels)
                yield result
            while any_read and unreported:
                say(f"Skipped: {unreported.popleft()}")
        if csv:
            table.add(path, most, cause)
    if not any_read:
        lead = f"None of the {len(unreported)} files can be read. " if len(unreported) > 1 else ""
        raise Tag2BoxError(f"{lead}{unreported[0]}")
    if csv:
        table.write(csv)
