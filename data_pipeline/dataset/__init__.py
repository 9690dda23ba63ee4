"""Opens a dataset folder: its splits, scenes, classes and protocol, all checked."""

import logging
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from data_pipeline import limits
from data_pipeline.cache import cache_dir, cache_root
from data_pipeline.dataset.checks import check_boxes, check_splits
from data_pipeline.dataset.classes import infer_classes, spell_as
from data_pipeline.dataset.copies import drop_copies
from data_pipeline.dataset.holdout import hold_out
from data_pipeline.dataset.layouts import UNSPLIT, Layout, find_layout
from data_pipeline.dataset.split_reading import check_unlabelled, read_split, scene_names
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.formats import GEOJSON_SUFFIXES, check_shared_layer
from data_pipeline.labels.objects import ClassFinder, caseless
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene, fingerprint

__all__ = ["Dataset", "LabelOptions", "Scene", "fingerprint", "open_dataset", "survey_dataset"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """The opened splits of a dataset folder. Every object's name is one of `classes`."""

    root: Path
    classes: tuple[str, ...]
    protocol: str
    splits: dict[str, tuple[Scene, ...]]


@dataclass(frozen=True)
class LabelOptions:
    """What a folder cannot say about its own labels."""

    train_splits: tuple[str, ...] = ("train",)  # these must have labels
    dota_version: str = ""  # which to read of several, such as "dota-v1.5"; empty: the latest
    min_score: float | None = None  # objects that have a score are labels from this one up; None: they are refused


_DEFAULT = LabelOptions()
_NO_SCENES = "the split `{}` has no scenes. Add labelled images."
_NOTHING_APART = (
    "no scene can be held out for `{}`: there is only one, or they all cover the same ground. Add scenes of other "
    "places, cut a large one into chips, or sort them into train/ and val/ folders yourself."
)


def open_dataset(
    root: Path | str,
    splits: Sequence[str] | None = None,
    classes: Sequence[str] = (),
    options: LabelOptions = _DEFAULT,
    trained_on: Set[str] = frozenset(),
) -> Dataset:
    """Reads `splits` (by default all) and decodes their images once. Raises an InputError that lists what is wrong.

    `classes` are the only ones allowed, in their order; by default they come from the data. In a folder without
    splits, scenes whose fingerprints are in `trained_on` are kept out of `val`.
    """
    dataset, problems = survey_dataset(root, classes, splits or (), splits is None, options, trained_on)
    problems.raise_errors()
    problems.log_warnings()
    return dataset


def survey_dataset(
    root: Path | str,
    classes: Sequence[str] = (),
    expected: Sequence[str] = (),
    others: bool = True,
    options: LabelOptions = _DEFAULT,
    trained_on: Set[str] = frozenset(),
) -> tuple[Dataset, Problems]:
    """Goes on past what is wrong, and returns what could be read with every problem.

    It opens the `expected` splits, and the `others` too unless told not to.
    """
    root, problems = Path(root), Problems()
    if cache_root().is_relative_to(root.resolve()):
        raise InputError(f"{root}: the cache would lie inside this dataset. Set JAXROT_CACHE to a folder outside it.")
    cache_dir("images")  # if it cannot be made, that is one error and not one per image
    if len(set(map(caseless, classes))) < len(classes):
        raise InputError(f"data.classes names a class twice: {tuple(classes)}. Letter case does not count.")
    layout = find_layout(root, expected, options.dota_version)
    is_unsplit = list(layout.splits) == [UNSPLIT]
    sources = _choose_splits(root, layout, expected, others, problems)
    needed = [UNSPLIT] if is_unsplit else dict.fromkeys(sources.values())
    for_training = {source for name, source in sources.items() if name in options.train_splits}
    for name in needed:
        is_trained_on = set(sources) != {UNSPLIT} if is_unsplit else name in for_training
        check_unlabelled(layout, name, is_trained_on, problems)
    if problems.found and not others:
        problems.raise_errors()  # now, and not after every image has been decoded
    read = {name: read_split(layout, name, options.min_score, problems) for name in needed}
    if set(needed) >= set(layout.splits):
        _check_shared_layers([scene for scenes in read.values() for scene in scenes], options.min_score, problems)

    inferred, protocol = infer_classes([scene for scenes in read.values() for scene in scenes], layout.dota_version)
    if inferred == DOTA_CLASSES.get(protocol) and (layout.other_versions or options.dota_version not in ("", protocol)):
        logger.info("The labels that are read from %s are %s's.", root, protocol)
    classes = tuple(classes or dict.fromkeys(layout.yolo_names.values()) or inferred)
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{root}: the labels use {len(classes):,} classes, such as {classes[-1]!r}, and the limit is "
            f"{limits.CLASSES:,}. Check that they name each object's class, and not the object itself."
        )
    finder = ClassFinder(classes)
    checked = {
        name: tuple(check_boxes(spell_as(scene, finder, problems), problems) for scene in scenes)
        for name, scenes in read.items()
    }
    is_held_out = is_unsplit and set(sources) != {UNSPLIT}
    parts = _hold_out(checked[UNSPLIT], layout.root, trained_on, problems) if is_held_out else checked
    check_splits(parts, problems)
    opened = {
        name: _without_copies((checked | parts)[source], layout.root, problems) for name, source in sources.items()
    }
    if not any(problem.fatal for problem in problems.found):
        for name in (name for name in expected if not opened[name]):
            message = _NOTHING_APART if is_held_out and parts["train"] else _NO_SCENES
            problems.error("empty split", root, None, message.format(name))
    return Dataset(root, classes, protocol, opened), problems


def _choose_splits(
    root: Path, layout: Layout, expected: Sequence[str], others: bool, problems: Problems
) -> dict[str, str]:
    """Each split to open, with the name that the layout knows it by."""
    is_unsplit = list(layout.splits) == [UNSPLIT]
    offered = ["train", "val"] if is_unsplit else list(layout.splits)
    known = {name: name for name in (*offered, *layout.splits)} | layout.aliases
    for name in (name for name in expected if name not in known):
        remedy = "Name those in data.train_splits, data.eval_split or --split."
        if offered == ["train"]:
            remedy = "Add it, or give the train folder itself as --data to have a fifth of it held out."
        problems.error("missing split", root, None, f"there is no split `{name}`, only {', '.join(offered)}. {remedy}")
    for alias, name in layout.aliases.items():
        logger.info("The split `%s` of %s is its `%s`", name, root, alias)
    return {name: known[name] for name in (*(offered if others else ()), *expected) if name in known}


def _hold_out(
    scenes: Sequence[Scene], root: Path, trained_on: Set[str], problems: Problems
) -> dict[str, tuple[Scene, ...]]:
    parts = hold_out(scenes, root, trained_on)
    logger.info("%s has no splits: %d scenes are `train` and %d are `val`", root, *map(len, parts.values()))
    placed = {scene for part in parts.values() for scene in part}
    for scene in (scene for scene in scenes if scene not in placed):
        message = "it overlaps a scene that is held out for `val`, so it is not trained on."
        problems.warning("scene between the splits", scene.image, None, message)
    return parts


def _without_copies(scenes: Sequence[Scene], root: Path, problems: Problems) -> tuple[Scene, ...]:
    """A scene whose name had to differ from its copy's gets its plain name back."""
    kept = drop_copies(scenes, problems)
    if len(kept) == len(scenes):
        return tuple(scenes)
    names = scene_names([scene.image for scene in kept], root)
    return tuple(replace(scene, name=name) for scene, name in zip(kept, names, strict=True))


def _check_shared_layers(scenes: Sequence[Scene], min_score: float | None, problems: Problems) -> None:
    images = defaultdict(list)
    for scene in scenes:
        if scene.label_file and scene.label_file.suffix.lower() in GEOJSON_SUFFIXES:
            images[scene.label_file].append(scene.image)
    for layer, covered in images.items():
        if len(covered) > 1:
            check_shared_layer(layer, covered, min_score, problems)
