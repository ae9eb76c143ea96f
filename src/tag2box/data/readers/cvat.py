"""CVAT's annotations.xml, in the form "CVAT for images"."""

from functools import partial
from xml.etree.ElementTree import Element

from tag2box.data import splits
from tag2box.data.parsing import flag, number
from tag2box.data.records import (
    Corners,
    Entry,
    Mark,
    Reading,
    Record,
    around,
    around_rotated,
    class_name,
    from_centre,
    from_corner,
    in_split,
)
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

SHAPES = ("box", "polygon", "ellipse", "mask")


def read(tree: Tree, file: str, root: Element) -> Reading | None:
    if root.tag != "annotations":
        return None
    path = tree.home / file
    if root.find("track") is not None:
        raise Tag2BoxError(f"{path} holds video tracks. Export it again as 'CVAT for images'.")
    classes = [class_name(name.text, path) for name in root.iterfind("meta/*/labels/label/name")]
    reading = Reading("CVAT", str(path), classes=classes)
    has_boxes = any(shape.tag in SHAPES for image in root for shape in image)
    entries = []
    for position, image in enumerate(root.findall("image"), 1):
        name, subset = image.get("name", ""), image.get("subset", "")
        where = f"{path}, image {position} ({name})"
        if not name:
            raise Tag2BoxError(f"{path}, image {position} has no name. Add it, or export the file again.")
        # A project's export keeps each subset's images in a folder of its own.
        in_subset = any(found.endswith(f"{subset}/{name}") for found in tree.namesakes(name)) and subset
        split = in_split(subset) if splits.canonical(subset) != "default" else None
        entries.append(
            Entry(f"{subset}/{name}" if in_subset else name, where, partial(_record, image, has_boxes, where), split)
        )
        reading.repairs.update("lines and points read as tags" for shape in image if shape.tag not in (*SHAPES, "tag"))
    return reading.add_named(tree, file, entries)


def _record(image: Element, has_boxes: bool, where: str) -> Record:
    record = Record(
        size=(number(image.get("width") or 0, "width", where), number(image.get("height") or 0, "height", where))
    )
    marks = []
    for shape in image:
        label = class_name(shape.get("label"), where)
        if shape.tag in SHAPES:
            extras = {item.get("name"): item.text for item in shape.findall("attribute")}
            difficult, crowd = (flag(extras.get(name), name, where) for name in ("difficult", "iscrowd"))
            marks.append(Mark(label, _corners(shape, where), where, difficult, crowd))
        else:
            record.tags.add(label)
    record.marks = marks if marks or (has_boxes and not record.tags) else None
    return record


def _corners(shape: Element, where: str) -> Corners:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), name, where) for name in names]

    if shape.tag == "polygon":
        points = (point.partition(",") for point in shape.get("points", "").split(";"))
        return around((number(x, "a point's x", where), number(y, "a point's y", where)) for x, _, y in points)
    if shape.tag == "mask":
        return from_corner(*values("left", "top", "width", "height"))
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        x1, y1, x2, y2 = from_centre(x, y, 2 * across, 2 * down)
    else:
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
    degrees = number(shape.get("rotation") or 0, "rotation", where)
    return around_rotated((x1, y1, x2, y2), degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
