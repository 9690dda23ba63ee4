"""Reads the scenes of one split, and says why if it has no labels."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_pipeline.dataset.label_files import is_image, list_files, name_key, named_split
from data_pipeline.dataset.layouts import UNSPLIT, Layout
from data_pipeline.errors import InputError
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.foreign import foreign_format
from data_pipeline.labels.formats import LABEL_SUFFIXES, is_layer, read_entry, read_labels
from data_pipeline.labels.layers import report_strays
from data_pipeline.labels.objects import NO_OBJECTS, LabelFile
from data_pipeline.labels.options import LabelOptions
from data_pipeline.parallel import map_in_threads
from data_pipeline.problems import SHOWN, Problems
from data_pipeline.scene import ImageFacts, Scene, image_facts


def read_split(layout: Layout, split: str, options: LabelOptions, problems: Problems, decode: bool) -> list[Scene]:
    """The split's scenes whose images can be decoded, each once for every file that labels it.

    Unless told to `decode` them all, it opens only the images that labels are placed by. The others have the size 0.
    """
    files = layout.splits[split]
    problems.found += files.problems.found
    text_folders = {label.parent for label in files.labels.values() if label and label.suffix.lower() == ".txt"}
    is_yolo = bool(text_folders) and text_folders <= layout.yolo_names.keys()
    is_labelled = files.is_labelled
    sources = {image: files.sources(image) for image in files.labels}

    def needs_image(source: Path | Entry) -> bool:
        return isinstance(source, Path) and (is_layer(source) or bool(_yolo_names(layout, source)))

    opened = [image for image, own in sources.items() if decode or any(map(needs_image, own))]
    found = map_in_threads(lambda image: _facts(image, problems), opened, f"Checking {split}")
    all_facts = dict(zip(opened, found, strict=True))
    scenes = []
    for (image, own), name in zip(sources.items(), scene_names(list(sources), layout.root), strict=True):
        facts = all_facts.get(image)
        is_readable = facts is not None or image not in all_facts
        scene = Scene(name, image, *(facts[:2] if facts else (0, 0)), None, facts=facts)
        # The labels of an unreadable image are still read, so that their faults are reported in the same go.
        readable = [source for source in own if is_readable or isinstance(source, Entry) or not is_layer(source)]
        parts = [_read(scene, source, layout, options, problems, alone=len(own) == 1) for source in readable]
        if not own and is_labelled:
            if is_yolo:
                problems.warning("background image", image, None, "it has no label file, so it counts as empty.")
            elif text_folders and decode:
                message = f"it has no label file. Add {image.stem}.txt (empty, if it has no objects), or remove it."
                problems.error("image without a label file", image, None, message)
            else:  # labelling programs write nothing for an image that nobody has got to yet
                problems.warning("unlabelled image", image, None, "it has no label file, so it is left out. Label it.")
                continue
            scene = replace(scene, objects=NO_OBJECTS)
        if is_readable:
            scenes += parts or [scene]
    return scenes


def _read(
    scene: Scene, source: Path | Entry, layout: Layout, options: LabelOptions, problems: Problems, alone: bool
) -> Scene:
    if isinstance(source, Entry):
        return replace(scene, label_file=source.catalogue, objects=read_entry(scene, source, problems, options))
    scene = replace(scene, label_file=source)
    shared = len(layout.shared.get(source, ())) > 1
    return replace(scene, objects=read_labels(scene, problems, _yolo_names(layout, source), options, shared, alone))


def _yolo_names(layout: Layout, label: Path) -> dict[int, str]:
    return layout.yolo_names.get(label.parent, {}) if label.suffix.lower() == ".txt" else {}


def check_shared_layers(layout: Layout, parts: Sequence[Scene], options: LabelOptions, problems: Problems) -> None:
    """Reports the objects that lie on none of a layer's images, if all of those are among the `parts`."""
    counts = Counter(part.image for part in parts)
    for layer, images in layout.shared.items():
        own = {part.image: part for part in parts if part.label_file == layer}
        if len(own) == len(images) > 1:
            file = LabelFile(layer, problems, options)
            with file.reading():
                report_strays(file, own.values(), alone=min(map(counts.__getitem__, own)) == 1)


def scene_names(images: Sequence[Path], root: Path) -> list[str]:
    """Each image's stem, or its path under `root` where several have one stem."""
    stems = Counter(image.stem for image in images)
    return [
        image.stem if stems[image.stem] == 1 else "_".join(image.parts[len(root.parts) :]) or image.name
        for image in images
    ]


def check_unlabelled(layout: Layout, split: str, is_trained_on: bool, problems: Problems) -> None:
    """A split without labels is an error if it is trained on, or if it has labels that are not read."""
    files, root = layout.splits[split], layout.root
    if files.is_labelled or not files.labels:
        return
    if any(problem.kind == "unreadable label file" for problem in (*files.problems.found, *problems.found)):
        problems.found += files.problems.found  # Its labels are in a catalogue that is broken.
        return
    where = "" if split == UNSPLIT else f" for the split `{split}`"
    names = set(map(name_key, files.labels))
    if other := next((label for label in layout.other_versions if name_key(label) in names), None):
        message = (
            f"found no labels{where} of the version of DOTA that is read, only those in {other.parent}. "
            "Add them, or choose the version with --config.data.protocol."
        )
        problems.error("no labels", root, None, message)
        return

    own_splits = {named_split(image, root) for image in files.labels} | {split}
    used = {label for each in layout.splits.values() for label in each.labels.values()}
    unread = {
        path: foreign_format(path)
        for path in list_files(root)
        if not is_image(path) and path not in used and named_split(path, root, by_name=True) in (None, *own_splits)
    }
    foreign = [path for path, kind in unread.items() if kind]
    if not (is_trained_on or any(named_split(path, root, by_name=True) for path in foreign)):
        return
    message = f"found no labels{where}."
    if foreign:
        alike = [path for path in foreign if unread[path] == unread[foreign[0]]]
        message += f" {_list_paths(alike, root)} {'is' if len(alike) == 1 else 'are'} {unread[foreign[0]]}."
    else:
        likely_first = sorted(unread, key=lambda path: path.suffix.lower() not in (*LABEL_SUFFIXES, ".csv"))
        message += f" These files could not be read as its labels: {_list_paths(likely_first, root)}." * bool(unread)
        message += (
            " Give each image a file of its name (DOTA or YOLO-OBB text, LabelMe's JSON, or XML), or add a COCO, "
            "CVAT or Label Studio export, or a GeoJSON, Shapefile or GeoPackage layer."
        )
    problems.error("no labels", root, None, message)


def _list_paths(paths: Sequence[Path], root: Path) -> str:
    listed = ", ".join(str(path.relative_to(root)) for path in paths[:SHOWN])
    return listed + (f" and {len(paths) - SHOWN:,} more" if len(paths) > SHOWN else "")


def _facts(image: Path, problems: Problems) -> ImageFacts | None:
    if not os.path.lexists(image):  # only in scoring, which can do without most images
        message = f"the image {image.stem} is missing, and YOLO's labels are shares of its sides. Add the images."
        problems.error("missing image", image.parent, None, message)
        return None
    try:
        return image_facts(image)
    except InputError as error:
        problems.error("unreadable image", image, None, str(error).removeprefix(f"{image}: "))
        return None
