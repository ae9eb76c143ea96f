"""The command line: the verbs of `api`, with results on stdout and everything else on stderr."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tag2box import api
from tag2box.errors import Tag2BoxError

app = typer.Typer(
    help="Train an object detector from image-level tags. Start with `tag2box demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[Path, Argument(help="A folder, or an annotation file.")]
Model = Annotated[Path, Argument(help="A run folder, a model file or an ONNX file.")]
Out = Annotated[Path, Option(help="A new folder for the results.")]
Split = Annotated[str | None, Option(help="Use this split, such as train, val, trainval, test or all.")]
Classes = Annotated[list[str] | None, Option(help="Use only these classes, joined by commas.")]
Background = Annotated[list[str] | None, Option(help="Tags or folders that mean no objects, joined by commas.")]
Images = Annotated[Path | None, Option(help="The folder of images, if the annotations do not lead to it.")]
ImageColumn = Annotated[str | None, Option(help="A table's column of image names.")]
TagColumn = Annotated[str | None, Option(help="A table's column of tags.")]
Boxes = Annotated[Path | None, Option(help="A file of boxes for some of the images. Its names are matched under DATA.")]
GroupBy = Annotated[str | None, Option(help="A table's column, or folder. A group is held out whole or not at all.")]
TargetRecall = Annotated[float | None, Option(help="Set each threshold to catch this share of its tag, such as 0.95.")]
MaxImages = Annotated[int | None, Option(help="Learn from a balanced sample of this many images.")]
MissingTags = Annotated[str | None, Option(help="unknown, if images may lack tags that apply.  [default: absent]")]
Seed = Annotated[int, Option(help="The same seed gives the same result on the same machine.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps.  [default: the best present]")]
Cache = Annotated[Path | None, Option(help="The folder of cached features.  [default: the user's cache folder]")]
Resume = Annotated[bool, Option("--resume", help="Continue work that was cut short.")]
Set = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change a setting, such as grid.epochs=12.")]
Size = Annotated[int | None, Option(metavar="PX", help="The long side given to the network.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _show(result: Any, as_json: bool = False) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result.to_json()) if as_json else result.text(), flush=True)


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments have the names of its verb's. Those that were left out take the verb's defaults."""
    return {key: value for key, value in arguments.items() if value is not None and key not in ("as_json", "as_list")}


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="A new folder for the run.  [default: tag2box-demo]")] = None,
    device: Device = None, set: Set = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Train on generated scenes, then score and draw the result."""
    _show(api.demo(**_options(locals())), as_json)


@app.command()
def check(
    data: Data,
    as_list: Annotated[bool, Option("--list", help="Print a JSON line for each image.")] = False,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None,
    group_by: GroupBy = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Show how the data is read, and what in it cannot teach."""
    options = _options(locals())
    if not as_list:
        return _show(api.check(**options), as_json)
    from tag2box.data.summary import listing

    dataset = api.read(**options)
    for name, cause in dataset.skipped.items():
        print(f"Skipped {name}: {cause}", file=sys.stderr)
    for line in listing(dataset):
        print(json.dumps(line))


@app.command()
def train(
    data: Data, out: Out,
    recipe: Annotated[str | None, Option(help="default, quick, best, yolov2, yolov1, opg-paper, opg-frozen.")] = None,
    labels: Annotated[str | None, Option(help="Learn from tags, from boxes, or from all that the data has.")] = None,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None,
    group_by: GroupBy = None, target_recall: TargetRecall = None, max_images: MaxImages = None,
    seed: Seed = 0, device: Device = None, cache: Cache = None, resume: Resume = False, set: Set = None,
    missing_tags: MissingTags = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Train a detector."""
    _show(api.train(**_options(locals())), as_json)


@app.command()
def predict(
    model: Model,
    source: Annotated[list[Path], Argument(help="Photos, videos or folders of them.")],
    min_score: Annotated[float | None, Option(help="Replace the model's own thresholds.")] = None,
    size: Size = None,
    out: Annotated[Path | None, Option(help="A new folder for the annotated pictures and videos.")] = None,
    csv: Annotated[Path | None, Option(help="A new file with a row of counts for each photo.")] = None,
    device: Device = None, resume: Resume = False, as_json: Json = False,
) -> None:  # fmt: skip
    """Detect objects in photos and videos."""
    for prediction in api.stream(**_options(locals())):
        _show(prediction, as_json)


@app.command()
def eval(
    model: Model, data: Data,
    metric: Annotated[str | None, Option(help="voc07 (11-point), voc (all-point; default), coco or corloc.")] = None,
    size: Size = None,
    out: Annotated[Path | None, Option(help="A new folder for the scores and a report.")] = None,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None,
    device: Device = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Score a model against true boxes."""
    _show(api.eval(**_options(locals())), as_json)


@app.command()
def label(
    model: Model, data: Data,
    format: Annotated[str, Option(help="coco, voc, yolo, cvat or label-studio.")],
    out: Out,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None, device: Device = None,
    missing_tags: MissingTags = None, resume: Resume = False,
) -> None:  # fmt: skip
    """Write boxes for a whole data set, for other tools."""
    _show(api.label(**_options(locals())))


@app.command()
def review(
    run: Annotated[Path, Argument(help="A run folder.")],
    format: Annotated[str, Option(help="cvat or label-studio; also coco, voc or yolo.")],
    out: Out,
    data: Annotated[Path | None, Argument(help="Photos, tagged or not.  [default: the run's own]")] = None,
    n: Annotated[int | None, Option("-n", help="How many images.  [default: 50]")] = None,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None,
    device: Device = None, cache: Cache = None,
) -> None:  # fmt: skip
    """Choose the images most worth correcting by hand."""
    _show(api.review(**_options(locals())))


@app.command()
def anchors(
    data: Data,
    k: Annotated[int | None, Option("-k", help="How many anchors.  [default: 5]")] = None,
    plot: Annotated[Path | None, Option(help="A new picture file for the plot.")] = None,
    split: Split = None, classes: Classes = None, images: Images = None, seed: Seed = 0, as_json: Json = False,
) -> None:  # fmt: skip
    """Cluster the sizes of the boxes, in pixels."""
    _show(api.anchors(**_options(locals())), as_json)


@app.command()
def distill(
    run: Annotated[Path, Argument(help="The teacher's run folder.")],
    out: Out,
    data: Annotated[Path | None, Argument(help="Photos, tagged or not.  [default: the run's own]")] = None,
    split: Split = None, classes: Classes = None, background: Background = None, boxes: Boxes = None,
    images: Images = None, image_column: ImageColumn = None, tag_column: TagColumn = None,
    group_by: GroupBy = None, target_recall: TargetRecall = None, max_images: MaxImages = None,
    seed: Seed = 0, device: Device = None, cache: Cache = None, resume: Resume = False, set: Set = None,
    as_json: Json = False,
) -> None:  # fmt: skip
    """Teach a small, fast detector with a run's own."""
    _show(api.distill(**_options(locals())), as_json)


@app.command()
def export(
    model: Annotated[Path, Argument(help="A run folder or a model file.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The new file.")],
    int8: Annotated[bool, Option("--int8", help="Quantise to 8 bits.")] = False,
    calibration: Annotated[Path | None, Option(help="A folder of photos for --int8.  [default: the run's]")] = None,
) -> None:
    """Write a model as one ONNX file."""
    _show(api.export(**_options(locals())))


@app.command()
def cache(
    cache: Cache = None, clear: Annotated[bool, Option("--clear", help="Empty it.")] = False, as_json: Json = False
) -> None:
    """Show or empty the cache of features."""
    _show(api.cache(**_options(locals())), as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    try:
        app(prog_name="tag2box")
    except Tag2BoxError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: this needs the package '{error.name}'. Install tag2box with its dependencies.")
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free space. Then continue with --resume.")
