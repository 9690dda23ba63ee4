"""Opens a dataset folder: its splits, scenes, classes and protocol, all checked."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_pipeline import limits
from data_pipeline.cache import cache_dir, cache_root
from data_pipeline.checks import check_boxes, check_splits
from data_pipeline.classes import infer_classes, spell_as
from data_pipeline.errors import InputError
from data_pipeline.holdout import hold_out
from data_pipeline.labels.formats import GEOJSON_SUFFIXES, check_shared_layer, is_dota_folder, read_labels
from data_pipeline.labels.objects import NO_OBJECTS, class_key
from data_pipeline.layouts import UNSPLIT, Layout, find_layout
from data_pipeline.parallel import map_in_threads
from data_pipeline.problems import Problems
from data_pipeline.scene import ImageFacts, Scene, fingerprint, image_facts

__all__ = ["Dataset", "Scene", "fingerprint", "open_dataset", "survey_dataset"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """The opened splits of a dataset folder. Every object's name is one of `classes`."""

    root: Path
    classes: tuple[str, ...]
    protocol: str
    splits: dict[str, tuple[Scene, ...]]


def open_dataset(root: Path | str, splits: Sequence[str] | None = None, classes: Sequence[str] = ()) -> Dataset:
    """Reads `splits` (by default all) and decodes their images once. Raises an InputError that lists what is wrong.

    `classes` are the only ones allowed, in their order; by default they come from the data.
    """
    dataset, problems = survey_dataset(root, classes, splits or (), others=splits is None)
    problems.raise_errors()
    problems.log_warnings()
    return dataset


def survey_dataset(
    root: Path | str, classes: Sequence[str] = (), expected: Sequence[str] = (), others: bool = True
) -> tuple[Dataset, Problems]:
    """Goes on past what is wrong, and returns what could be read with every problem.

    It opens the `expected` splits, and the `others` too unless told not to.
    """
    root, problems = Path(root), Problems()
    if cache_root().is_relative_to(root.resolve()):
        raise InputError(f"{root}: the cache would lie inside this dataset. Set JAXROT_CACHE to a folder outside it.")
    cache_dir("images")  # if it cannot be made, that is one error and not one per image
    if len(set(map(class_key, classes))) < len(classes):
        raise InputError(f"data.classes names a class twice: {tuple(classes)}. Letter case does not count.")
    layout = find_layout(root, expected)
    is_unsplit = list(layout.splits) == [UNSPLIT]
    sources = _choose_splits(root, layout, expected, others, problems)
    needed = [UNSPLIT] if is_unsplit else dict.fromkeys(sources.values())
    if problems.found and not others:
        problems.raise_errors()  # now, and not after every image has been decoded
    read = {name: _read_split(root, layout, name, problems) for name in needed}
    if set(needed) >= set(layout.splits):
        _check_shared_layers([scene for scenes in read.values() for scene in scenes], problems)

    inferred, protocol = infer_classes([scene for scenes in read.values() for scene in scenes])
    classes = tuple(classes or dict.fromkeys(layout.yolo_names.values()) or inferred)
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{root}: the labels use {len(classes):,} classes, such as {classes[-1]!r}, and the limit is "
            f"{limits.CLASSES:,}. Check that they name each object's class, and not the object itself."
        )
    checked = {
        name: tuple(check_boxes(spell_as(scene, classes, problems), problems) for scene in scenes)
        for name, scenes in read.items()
    }
    parts = hold_out(checked[UNSPLIT]) if is_unsplit else checked
    if is_unsplit and set(sources) != {UNSPLIT}:
        logger.info("%s has no splits: %d scenes are `train` and %d are `val`", root, *map(len, parts.values()))
    check_splits(parts, problems)
    opened = {name: (checked | parts)[source] for name, source in sources.items()}
    if not any(problem.fatal for problem in problems.found):
        for name in (name for name in expected if not opened[name]):
            problems.error("empty split", root, None, f"the split `{name}` has no scenes. Add labelled images.")
    return Dataset(root, classes, protocol, opened), problems


def _choose_splits(
    root: Path, layout: Layout, expected: Sequence[str], others: bool, problems: Problems
) -> dict[str, str]:
    """Each split to open, with the name that the layout knows it by."""
    is_unsplit = list(layout.splits) == [UNSPLIT]
    offered = ["train", "val"] if is_unsplit else list(layout.splits)
    known = {name: name for name in (*offered, *layout.splits)} | layout.aliases
    if is_unsplit and set(expected) != {UNSPLIT} and not layout.splits[UNSPLIT].is_labelled:
        message = (
            "found no labels. Give each image a file of its name: DOTA or YOLO-OBB text, "
            "HRSC2016, DIOR-R, FAIR1M or roLabelImg XML, or GeoJSON."
        )
        problems.error("no labels", root, None, message)
    for name in (name for name in expected if name not in known):
        remedy = "Name those in data.train_splits, data.eval_split or --split."
        if offered == ["train"]:
            remedy = "Add it, or give the train folder itself as --data to have a fifth of it held out."
        problems.error("missing split", root, None, f"there is no split `{name}`, only {', '.join(offered)}. {remedy}")
    for alias, name in layout.aliases.items():
        logger.info("The split `%s` of %s is its `%s`", name, root, alias)
    return {name: known[name] for name in (*(offered if others else ()), *expected) if name in known}


def _read_split(root: Path, layout: Layout, split: str, problems: Problems) -> list[Scene]:
    files = layout.splits[split]
    problems.found += files.problems.found
    label_files = Counter(label for other in layout.splits.values() for label in other.labels.values() if label)
    text_folders = {label.parent for label in files.labels.values() if label and label.suffix.lower() == ".txt"}
    is_yolo = bool(layout.yolo_names) and not any(is_dota_folder(folder.name) for folder in text_folders)
    is_labelled = files.is_labelled
    stems = Counter(image.stem for image in files.labels)

    scenes = []
    all_facts = map_in_threads(lambda image: _check_image(image, problems), list(files.labels), f"Checking {split}")
    for (image, label), facts in zip(files.labels.items(), all_facts, strict=True):
        name = image.stem if stems[image.stem] == 1 else "_".join(image.parts[len(root.parts) :]) or image.name
        # The labels of an unreadable image are still read, so that their faults are reported in the same go.
        scene = Scene(name, image, *(facts[:2] if facts else (0, 0)), None, label)
        if label is not None and (facts or label.suffix.lower() not in GEOJSON_SUFFIXES):
            objects = read_labels(scene, problems, layout.yolo_names, label_files[label] > 1)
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


def _check_shared_layers(scenes: Sequence[Scene], problems: Problems) -> None:
    images = defaultdict(list)
    for scene in scenes:
        if scene.label_file and scene.label_file.suffix.lower() in GEOJSON_SUFFIXES:
            images[scene.label_file].append(scene.image)
    for layer, covered in images.items():
        if len(covered) > 1:
            check_shared_layer(layer, covered, problems)


def _check_image(image: Path, problems: Problems) -> ImageFacts | None:
    try:
        return image_facts(image)
    except InputError as error:
        problems.error("unreadable image", image, None, str(error).removeprefix(f"{image}: "))
        return None
