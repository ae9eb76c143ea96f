"""Writing a data set's boxes, with its images, for other tools.

Each format's `write` takes samples that already have their final, safe names. It writes the annotations and returns
the path at which each sample's image belongs.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

from tag2box.data.images import UnreadableImage
from tag2box.data.samples import Dataset, Objects, Sample
from tag2box.data.writers import coco, cvat, label_studio, voc, yolo
from tag2box.data.writers.parts import boxes_of
from tag2box.data.writers.pictures import Picture, file_names, plan_picture
from tag2box.errors import Tag2BoxError
from tag2box.files import PARTIAL_PREFIX, require_unused, write_bytes
from tag2box.outputs import require_outside
from tag2box.progress import track

LEFT_OUT_FILE = "left_out.log"
NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Format:
    write: Callable[[Sequence[Sample], Sequence[str], Path], list[Path]]
    flat: bool  # its readers pair images with labels by stem, and do not all look in subfolders
    can_ignore: bool  # it can mark a crowd as a region to ignore


FORMATS = {
    "coco": Format(coco.write, flat=False, can_ignore=True),
    "voc": Format(voc.write, flat=True, can_ignore=True),
    "yolo": Format(yolo.write, flat=True, can_ignore=False),
    "cvat": Format(cvat.write, flat=False, can_ignore=True),
    "label-studio": Format(label_studio.write, flat=False, can_ignore=False),
}


@dataclass(frozen=True)
class Written:
    """An account of one call of `write_labels`."""

    out: Path
    format: str
    images: int
    boxes: int
    left_out: dict[str, str]  # image name -> cause

    def text(self) -> str:
        done = f"Wrote {self.boxes} boxes on {self.images} images to {self.out}, as {self.format}."
        return f"{done} Left out {len(self.left_out)}: see {self.out / LEFT_OUT_FILE}." if self.left_out else done


def check_destination(dataset: Dataset, format: str, out: Path) -> None:
    """Raise what `write_labels` would, so that a caller can find out before doing long work."""
    if format not in FORMATS:
        raise Tag2BoxError(f"There is no label format called {format!r}. Choose one of: {', '.join(FORMATS)}.")
    require_outside(out, dataset.root)
    require_unused(out)
    for name in filter(NOT_TEXT.search, dataset.classes):
        raise Tag2BoxError(f"The class {name!r} of {dataset.root} holds a control character. Rename it.")


def write_labels(dataset: Dataset, format: str, out: Path, *, keep_unboxed: bool = False) -> Written:
    """Write the boxes and images into the new folder `out`.

    An image with a tag that has no box would teach "background", so it is left out and listed. `keep_unboxed` keeps
    it, for a person to finish.
    """
    check_destination(dataset, format, out)
    pictures, left_out = _choose(dataset, FORMATS[format], keep_unboxed)
    if not pictures:
        example = "".join(f" ({name}: {cause})" for name, cause in list(left_out.items())[:1])
        raise Tag2BoxError(
            f"No image of {dataset.root} can be written{example}. Check the data, and the model's classes."
        )
    names = file_names(pictures, FORMATS[format].flat)
    samples = [replace(picture.sample, name=str(name)) for picture, name in zip(pictures, names, strict=True)]
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=out) as staging:
        paths = FORMATS[format].write(samples, dataset.classes, Path(staging))
        for picture, path in track(zip(pictures, paths, strict=True), "Copying images", len(paths)):
            picture.save(path)
        if left_out:
            lines = "".join(f"{name}: {cause}\n" for name, cause in sorted(left_out.items()))
            write_bytes(Path(staging, LEFT_OUT_FILE), lines.encode(errors="backslashreplace"))
        for part in sorted(Path(staging).iterdir(), key=Path.is_file):  # the files that announce a data set go last
            part.rename(out / part.name)
    return Written(out, format, len(samples), sum(len(list(boxes_of(sample))) for sample in samples), left_out)


def _choose(dataset: Dataset, format: Format, keep_unboxed: bool) -> tuple[list[Picture], dict[str, str]]:
    pictures, left_out = [], dict(dataset.skipped)
    for sample in track(dataset.samples, "Checking images", len(dataset.samples)):
        sample = sample if format.can_ignore else _without_crowds(sample)
        unboxed = (sample.tags or frozenset()) - {box.label for box in boxes_of(sample)}
        if unboxed and not keep_unboxed:
            left_out[sample.name] = f"no box for its tag {', '.join(sorted(unboxed))}"
        elif sample.tags is None and sample.objects is None and not keep_unboxed:
            left_out[sample.name] = "unlabelled"
        else:
            try:
                pictures.append(plan_picture(sample))
            except UnreadableImage as error:
                left_out[sample.name] = str(error)
    return pictures, left_out


def _without_crowds(sample: Sample) -> Sample:
    if (objects := sample.objects) is None:
        return sample
    keep = ~objects.crowd
    labels = tuple(compress(objects.labels, keep))
    return replace(sample, objects=Objects(objects.xyxy[keep], labels, objects.difficult[keep], objects.crowd[keep]))
