"""The verbs. Each imports what it needs when it is called, so that an ONNX model runs without torch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from tag2box.errors import Tag2BoxError
from tag2box.progress import is_under_torchrun

if TYPE_CHECKING:
    from tag2box.anchoring import Anchors
    from tag2box.data.samples import Dataset
    from tag2box.data.summary import Summary
    from tag2box.data.writers import Written
    from tag2box.deploy.export import Exported
    from tag2box.detector import Detector
    from tag2box.evaluation.judging import Evaluation
    from tag2box.journal import Journal
    from tag2box.pipeline.cache import Usage
    from tag2box.pipeline.run import Finished
    from tag2box.predicting import Prediction

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
Overrides = Mapping[str, Any] | Sequence[str]

TRAINING_SPLITS, SCORING_SPLITS = ("train",), ("test", "val")


class Reading(TypedDict, total=False):
    """How to read DATA, where its files do not make that plain. Every verb that takes DATA takes these."""

    split: str | None
    classes: Names | None
    background: Names | None
    images: PathLike | None
    image_column: str | None
    tag_column: str | None
    boxes: PathLike | None
    group_by: str | None


def _path(given: PathLike) -> Path:
    return Path(given).expanduser()


def _optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else _path(given)


def _plain(reading: Reading) -> dict[str, Any]:
    """The options that were given, as absolute paths and lists of names, fit to be stored in a run."""
    if unknown := reading.keys() - Reading.__annotations__.keys():
        raise TypeError(f"unexpected argument '{min(unknown)}'")
    plain: dict[str, Any] = {key: value for key, value in reading.items() if value}
    for key in plain.keys() & {"images", "boxes"}:
        plain[key] = str(_path(plain[key]).absolute())
    for key in plain.keys() & {"classes", "background"}:
        given = [plain[key]] if isinstance(plain[key], str) else plain[key]
        plain[key] = [name.strip() for names in given for name in names.split(",") if name.strip()]
    return plain


def read(data: PathLike, default_splits: Sequence[str] = (), **reading: Unpack[Reading]) -> Dataset:
    from tag2box.data.read import read_dataset

    options = {key: Path(value) if key in ("images", "boxes") else value for key, value in _plain(reading).items()}
    return read_dataset(_path(data), default_splits=default_splits, **options)  # type: ignore[arg-type]


def _origin(record: Mapping[str, Any], data: PathLike | None, reading: Reading) -> dict[str, Any]:
    """Where the data is and how to read it: as given, or else as in the `record` of a run."""
    options = _plain(reading) if data else record["reading"] | _plain(reading)
    return {"data": str(_path(data or record["data"]).absolute()), "reading": options}


def _model_file(model: PathLike) -> Path:
    from tag2box.stored import MODEL_FILE

    path = _path(model)
    if path.is_dir() and not (path / MODEL_FILE).is_file():
        raise Tag2BoxError(f"{path} holds no {MODEL_FILE}. If its training was cut short, repeat it with --resume.")
    if not path.exists():
        raise Tag2BoxError(f"{path} does not exist. Give a run folder, a model file or an ONNX file.")
    return path / MODEL_FILE if path.is_dir() else path


def load(model: PathLike | Detector, *, device: str | None = None) -> Detector:
    """Open a run folder, a model file or an ONNX file."""
    if not isinstance(model, str | os.PathLike):
        return model
    path = _model_file(model)
    if path.suffix.lower() == ".onnx":
        from tag2box.deploy.runtime import OnnxDetector

        return OnnxDetector(path, device)
    from tag2box.pipeline.models import open_detector

    return open_detector(path, device)


def _journal(model: PathLike | Detector, resume: bool) -> Journal:
    from tag2box.journal import Journal

    if resume and not isinstance(model, str | os.PathLike):
        raise Tag2BoxError("Only work that began from a model's path can be resumed. Give that path.")
    return Journal(_model_file(model) if isinstance(model, str | os.PathLike) else None, resume)


def _shared(model: PathLike | Detector, device: str | None) -> AbstractContextManager[Detector | None]:
    """The model. Under torchrun, all processes work for the first one's, and the others get None."""
    if not is_under_torchrun():
        return nullcontext(load(model, device=device))
    from tag2box.pipeline.sharing import sharing

    return sharing(lambda own: load(model, device=own), device)


def check(data: PathLike, **reading: Unpack[Reading]) -> Summary:
    """Say how the data is read, and what in it cannot teach."""
    from tag2box.data.summary import summarise

    return summarise(read(data, **reading))


def train(
    data: PathLike,
    out: PathLike,
    *,
    recipe: str = "default",
    labels: str = "all",
    seed: int = 0,
    device: str | None = None,
    cache: PathLike | None = None,
    resume: bool = False,
    target_recall: float | None = None,
    max_images: int | None = None,
    missing_tags: str | None = None,
    set: Overrides = (),
    **reading: Unpack[Reading],
) -> Finished:
    """Train a detector into the new folder `out`. `labels` is "tags", "boxes" or "all" that the data has."""
    dataset = read(data, TRAINING_SPLITS, **reading)
    from tag2box.pipeline.recipes import resolve
    from tag2box.pipeline.training import Job, train_run

    origin = {"data": str(_path(data).absolute()), "reading": _plain(reading)}
    settings = resolve(recipe, set, target_recall=target_recall, max_images=max_images, missing_tags=missing_tags)
    job = Job(_path(out), recipe, settings, labels, seed, device, _optional_path(cache), resume, origin)
    return train_run(dataset, job)


def distill(
    run: PathLike,
    data: PathLike | None = None,
    *,
    out: PathLike,
    seed: int = 0,
    device: str | None = None,
    cache: PathLike | None = None,
    resume: bool = False,
    target_recall: float | None = None,
    max_images: int | None = None,
    set: Overrides = (),
    **reading: Unpack[Reading],
) -> Finished:
    """Teach a small convolutional detector with the run's own. `data` defaults to the run's, and may be untagged."""
    from tag2box.pipeline.distilling import distill_run
    from tag2box.pipeline.recipes import STUDENT, resolve
    from tag2box.pipeline.run import read_record
    from tag2box.pipeline.training import Job

    record, teacher = read_record(_path(run)), _model_file(run)
    origin, target_recall = _origin(record, data, reading), target_recall or record["settings"]["target_recall"]
    missing_tags = record["settings"].get("missing_tags")
    settings = resolve(STUDENT, set, target_recall=target_recall, max_images=max_images, missing_tags=missing_tags)
    job = Job(_path(out), STUDENT, settings, record["labels"], seed, device, _optional_path(cache), resume, origin)
    return distill_run(teacher, read(origin["data"], TRAINING_SPLITS, **origin["reading"]), job)


def demo(out: PathLike | None = None, *, device: str | None = None, set: Overrides = ()) -> Finished:
    """Generate tagged scenes, train on them, score the result and draw it into `out`/predictions."""
    from tag2box.pipeline.demo import run_demo

    return run_demo(_optional_path(out), device, set)


def stream(
    model: PathLike | Detector,
    source: PathLike | Sequence[PathLike],
    *,
    min_score: float | None = None,
    size: int | None = None,
    out: PathLike | None = None,
    csv: PathLike | None = None,
    device: str | None = None,
    resume: bool = False,
) -> Iterator[Prediction]:
    """As `predict`, one result at a time. Files are written as the results are taken."""
    from tag2box.predicting import predict_sources

    sources = [_path(one) for one in ([source] if isinstance(source, str | os.PathLike) else source)]
    files, journal = {"out": _optional_path(out), "csv": _optional_path(csv)}, _journal(model, resume)

    def run(detector: Detector) -> Iterator[Prediction]:
        return predict_sources(detector, sources, min_score=min_score, size=size, journal=journal, **files)

    def in_team() -> Iterator[Prediction]:
        with _shared(model, device) as detector:
            yield from run(detector) if detector else ()

    return in_team() if is_under_torchrun() else run(load(model, device=device))


def predict(model: PathLike | Detector, source: PathLike | Sequence[PathLike], **options: Any) -> list[Prediction]:
    """Detect objects in photos, folders and videos. The options are those of `stream`."""
    return list(stream(model, source, **options))


def eval(
    model: PathLike | Detector,
    data: PathLike,
    *,
    metric: str = "voc",
    size: int | None = None,
    out: PathLike | None = None,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Score a model against true boxes. `metric` is "voc07", "voc", "coco" or "corloc". `out` gets a report."""
    from tag2box.evaluation.judging import evaluate

    dataset, metrics = read(data, SCORING_SPLITS, **reading), None
    if isinstance(model, str | os.PathLike) and _path(model).is_dir():
        from tag2box.pipeline.run import Finished, is_finished

        metrics = Finished.read(_path(model)).metrics if is_finished(_path(model)) else None
    return evaluate(load(model, device=device), dataset, metric, size, _optional_path(out), metrics)


def label(
    model: PathLike | Detector,
    data: PathLike,
    *,
    format: str,
    out: PathLike,
    device: str | None = None,
    resume: bool = False,
    missing_tags: str = "absent",
    **reading: Unpack[Reading],
) -> Written:
    """Write boxes for a whole data set, as "coco", "voc", "yolo", "cvat" or "label-studio"."""
    from tag2box import labelling
    from tag2box.data.tagged import with_missing_tags
    from tag2box.data.writers import Written

    with _shared(model, device) as detector:
        if not detector:
            return Written(_path(out), format, 0, 0, {})
        dataset = with_missing_tags(read(data, **reading), missing_tags)
        return labelling.label(detector, dataset, format, _path(out), _journal(model, resume))


def review(
    run: PathLike,
    data: PathLike | None = None,
    *,
    n: int = 50,
    format: str,
    out: PathLike,
    device: str | None = None,
    cache: PathLike | None = None,
    **reading: Unpack[Reading],
) -> Written:
    """Write the `n` images whose boxes are most worth correcting, with the model's boxes. `data` as for `distill`."""
    from tag2box.pipeline.reviewing import review_run
    from tag2box.pipeline.run import read_record

    record, model = read_record(_path(run)), _model_file(run)
    origin = _origin(record, data, reading)
    dataset = read(origin["data"], TRAINING_SPLITS, **origin["reading"])
    return review_run(model, record, dataset, n, format, _path(out), device, _optional_path(cache))


def anchors(
    data: PathLike, k: int = 5, *, seed: int = 0, plot: PathLike | None = None, **reading: Unpack[Reading]
) -> Anchors:
    """Cluster the sizes of the data's boxes under IoU."""
    from tag2box import anchoring

    return anchoring.anchors(read(data, TRAINING_SPLITS, **reading), k, seed=seed, plot=_optional_path(plot))


def export(model: PathLike, out: PathLike, *, int8: bool = False, calibration: PathLike | None = None) -> Exported:
    """Write one ONNX file. For `int8`, `calibration` is a folder of photos, by default the run's own data."""
    from tag2box.data.images import find_images
    from tag2box.deploy.export import export as export_onnx
    from tag2box.pipeline.run import RECORD_FILE, read_record

    path, photos = _model_file(model), None
    if calibration and not int8:
        raise Tag2BoxError("--calibration is only used by --int8. Add that, or leave this out.")
    if calibration:
        photos = find_images(_path(calibration))
    elif int8:
        record = read_record(path.parent) if (path.parent / RECORD_FILE).is_file() else None
        if not record or not Path(record["data"]).exists():
            raise Tag2BoxError(
                f"The photos that trained {path} are not at hand. Give --calibration a folder of photos."
            )
        photos = [sample.path for sample in read(record["data"], TRAINING_SPLITS, **record["reading"]).samples]
    return export_onnx(path, _path(out), calibration=photos)


def cache(*, cache: PathLike | None = None, clear: bool = False) -> Usage:
    """What the feature cache holds, after emptying it if `clear`."""
    from tag2box.pipeline import cache as store

    folder = store.cache_folder(_optional_path(cache))
    if clear:
        store.clear(folder)
    return store.usage(folder)
