"""A folder for each class, with or without folders for the splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tag2box.data.classes import meaningful, quoted
from tag2box.data.records import Entry, Reading, Record, class_name, known, tidy_class
from tag2box.data.samples import Sample
from tag2box.data.tree import IMAGE_FOLDERS, Tree, folder_of, shared_parts
from tag2box.data.walk import identical_files
from tag2box.errors import Tag2BoxError


def read(tree: Tree) -> Reading | None:
    paths = _class_paths(tree)
    if not paths:
        return None
    classes = {folder: class_name(path[0], tree.root / folder) for folder, path in paths.items()}
    reading = Reading("class folders", str(tree.root), classes=sorted(set(classes.values())))
    tags = {image: {classes[folder_of(image)]} for image in tree.images if folder_of(image) in classes}
    _merge_copies(tree, tags, reading)
    for image, names in tags.items():
        reading.add(tree, Entry(image, str(tree.root / folder_of(image)), known(Record(names))))
    if nested := [folder for folder, path in paths.items() if len(path) > 1]:
        reading.notes.append(f"Folders inside a class's folder, such as {min(nested)}, are not classes of their own.")
    return reading


def require_agreement(tree: Tree, samples: Sequence[Sample], places: Mapping[str, str]) -> None:
    """Where folders are named after an annotation file's classes, they are a second reading, which must agree."""
    names = {
        folder: tidy_class(path[0])
        for folder, path in _class_paths(tree).items()
        if IMAGE_FOLDERS.isdisjoint(folder.lower().split("/"))
    }
    folders = meaningful(frozenset(names.values()))
    classes = folders & {tag for sample in samples for tag in sample.tags or ()}
    for sample in samples:
        name = names.get(folder_of(sample.name))
        if name is None or sample.tags is None or name in sample.tags | sample.unknown:
            continue
        # The file may never use this folder's name, and put its images in one other folder's class.
        is_moved = len(sample.tags) == 1 and sample.tags <= classes and 2 * len(classes) >= len(folders)
        if name in classes or is_moved:
            raise Tag2BoxError(
                f"{places[sample.name]} and the class folders of {tree.root} disagree about {sample.name}: its tags "
                f"are {quoted(sorted(sample.tags)) or 'none'}, but it is in the folder {name!r}. Give the annotation "
                "file in place of the folder, or move it away to read the class folders."
            )


def _class_paths(tree: Tree) -> dict[str, list[str]]:
    """For each folder that lies in a class's folder, its path from the class down."""
    # Beside split folders, another folder is not a class.
    paths = {folder: folder.split("/") for folder in tree.split_depth or tree.folders - {""}}
    # Folders that all the images share only wrap the data, though a last one may be the only class.
    shared = shared_parts(paths.values())
    if shared and len(paths) == 1 and not tree.split_depth:
        shared -= 1
    for folder, path in paths.items():
        depth = tree.split_depth.get(folder, len(path))
        start = min(shared, depth + 1) if len(paths) == 1 else shared
        paths[folder] = [part for index, part in enumerate(path) if index >= start and index != depth]
    tops = {path[0].lower() for path in paths.values() if path}
    skip = tops <= IMAGE_FOLDERS
    return {folder: path[skip:] for folder, path in paths.items() if path[skip:]}


def _merge_copies(tree: Tree, tags: dict[str, set[str]], reading: Reading) -> None:
    """The same file in two class folders of one split is one image with two tags."""
    for group in identical_files({tree.root / image: min(names) for image, names in tags.items()}):
        by_split = defaultdict(list)
        for path in group:
            image = path.relative_to(tree.root).as_posix()
            by_split[tree.split_of(image)].append(image)
        for first, *copies in by_split.values():
            if any(tags[copy] != tags[first] for copy in copies):
                for copy in copies:
                    tags[first] |= tags.pop(copy)
                    reading.copies[copy] = first
                reading.repairs["images in several class folders, read once with all their tags"] += 1
