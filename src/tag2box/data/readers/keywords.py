"""Photo keywords: XMP's dc:subject, in the photo or in a sidecar named `photo.xmp` or `photo.jpg.xmp`."""

from tag2box.data.classes import quoted
from tag2box.data.images import UnreadableImage
from tag2box.data.parsing import parse_xml, read_bytes
from tag2box.data.records import Entry, Reading, Record, class_name, known
from tag2box.data.tree import Tree
from tag2box.errors import Tag2BoxError

SUBJECT = "{http://purl.org/dc/elements/1.1/}subject"
ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"


def read(tree: Tree) -> Reading | None:
    """A sidecar overrules the photo, as editors write their changes there. A photo without keywords is unlabelled."""
    reading = Reading("photo keywords", str(tree.root))
    sidecars = {file[: -len(".xmp")]: file for file in tree.files if file.lower().endswith(".xmp")}
    for image in tree.images:
        sidecar = sidecars.get(image) or sidecars.get(image.rpartition(".")[0])
        where = str(tree.home / sidecar if sidecar else tree.root / image)
        tags = _keywords(read_bytes(tree.home / sidecar), where) if sidecar else set()
        if tags := tags or _embedded(tree, image, reading):
            reading.add(tree, Entry(image, where, known(Record(tags))))
            reading.classes += tags
    reading.notes.append("Every keyword is a class, unless --classes picks some.")
    return reading if reading.entries else None


def choose(by_keyword: Reading, by_folder: Reading) -> Reading:
    """Between keywords and folder names, where the photos have both."""
    if len(by_folder.classes) == 1:
        return by_keyword
    folders = {entry.image: record.tags for entry in by_folder.entries if (record := entry.read())}
    keywords = {entry.image: record.tags for entry in by_keyword.entries if (record := entry.read())}
    odd = [image for image, tags in keywords.items() if not folders.get(image, set()) <= tags]
    # Photos from the web often bring a stranger's keywords with them.
    if not odd or 2 * len(keywords) < len(folders):
        by_folder.notes.append(f"{len(keywords):,} photos have keywords too. To read those, name them in --classes.")
        return by_folder
    raise Tag2BoxError(
        f"The class folders and the photo keywords of {by_folder.origin} disagree: {odd[0]} has the keywords "
        f"{quoted(sorted(keywords[odd[0]]))}. Name either the folders or the keywords that are classes in --classes."
    )


def _embedded(tree: Tree, image: str, reading: Reading) -> set[str]:
    try:
        packet = tree.header(image).xmp
        return _keywords(packet.rstrip(b"\0"), image) if b"subject" in packet else set()
    except UnreadableImage:  # It is listed with the other unreadable images.
        return set()
    except Tag2BoxError:
        reading.notes.append(f"The keywords in {image} are damaged, so it is unlabelled.")
        return set()


def _keywords(packet: bytes, where: str) -> set[str]:
    items = (item.text or "" for subject in parse_xml(packet, where).iter(SUBJECT) for item in subject.iter(ITEM))
    return {class_name(text, where) for text in items if text.strip()}
