"""Reads the scenes of one split, and says why if it has no labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_pipeline.dataset.label_files import is_image, list_files, name_key
from data_pipeline.dataset.layouts import UNSPLIT, Layout, named_split
from data_pipeline.errors import InputError
from data_pipeline.labels.foreign import foreign_format
from data_pipeline.labels.formats import GEOJSON_SUFFIXES, LABEL_SUFFIXES, is_dota_folder, read_labels
from data_pipeline.labels.objects import NO_OBJECTS
from data_pipeline.parallel import map_in_threads
from data_pipeline.problems import SHOWN, Problems
from data_pipeline.scene import ImageFacts, Scene, image_facts


def read_split(layout: Layout, split: str, min_score: float | None, problems: Problems) -> list[Scene]:
    """The split's scenes whose images can be decoded."""
    files = layout.splits[split]
    problems.found += files.problems.found
    label_files = Counter(label for other in layout.splits.values() for label in other.labels.values() if label)
    text_folders = {label.parent for label in files.labels.values() if label and label.suffix.lower() == ".txt"}
    is_yolo = bool(layout.yolo_names) and not any(is_dota_folder(folder.name) for folder in text_folders)
    is_labelled = files.is_labelled

    scenes = []
    all_facts = map_in_threads(lambda image: _check_image(image, problems), list(files.labels), f"Checking {split}")
    names = scene_names(list(files.labels), layout.root)
    for (image, label), name, facts in zip(files.labels.items(), names, all_facts, strict=True):
        # The labels of an unreadable image are still read, so that their faults are reported in the same go.
        scene = Scene(name, image, *(facts[:2] if facts else (0, 0)), None, label)
        if label is not None and (facts or label.suffix.lower() not in GEOJSON_SUFFIXES):
            objects = read_labels(scene, problems, layout.yolo_names, label_files[label] > 1, min_score)
            scene = replace(scene, objects=objects)
        elif label is None and is_labelled:
            if is_yolo:
                problems.warning("background image", image, None, "it has no label file, so it counts as empty.")
                scene = replace(scene, objects=NO_OBJECTS)
            elif text_folders:
                message = f"it has no label file. Add {image.stem}.txt (empty, if it has no objects), or remove it."
                problems.error("image without a label file", image, None, message)
                scene = replace(scene, objects=NO_OBJECTS)
            else:  # labelling programs write nothing for an image that nobody has got to yet
                problems.warning("unlabelled image", image, None, "it has no label file, so it is left out. Label it.")
                continue
        if facts:
            scenes.append(scene)
    return scenes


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
            " Give each image a file of its name: DOTA or YOLO-OBB text, "
            "HRSC2016, DIOR-R, FAIR1M, roLabelImg or PASCAL VOC XML, or GeoJSON."
        )
    problems.error("no labels", root, None, message)


def _list_paths(paths: Sequence[Path], root: Path) -> str:
    listed = ", ".join(str(path.relative_to(root)) for path in paths[:SHOWN])
    return listed + (f" and {len(paths) - SHOWN:,} more" if len(paths) > SHOWN else "")


def _check_image(image: Path, problems: Problems) -> ImageFacts | None:
    try:
        return image_facts(image)
    except InputError as error:
        problems.error("unreadable image", image, None, str(error).removeprefix(f"{image}: "))
        return None
