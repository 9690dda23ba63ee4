"""Opens a dataset folder: its splits, scenes, classes and protocol, all checked."""

import logging
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from data_pipeline import limits
from data_pipeline.cache import cache_dir, cache_root
from data_pipeline.dataset.checks import check_boxes, check_splits, check_units
from data_pipeline.dataset.class_mapping import ClassMapping
from data_pipeline.dataset.classes import infer_classes, spell_as
from data_pipeline.dataset.copies import drop_copies
from data_pipeline.dataset.holdout import hold_out
from data_pipeline.dataset.joining import join_labels
from data_pipeline.dataset.layouts import UNSPLIT, Layout, find_layout
from data_pipeline.dataset.split_reading import check_shared_layers, check_unlabelled, read_split, scene_names
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import ClassFinder, caseless
from data_pipeline.labels.options import DEFAULT_OPTIONS, LabelOptions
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


_NO_SCENES = "the split `{}` has no scenes. Add labelled images."
_NOTHING_APART = (
    "no scene can be held out for `{}`: there is only one, with too few objects to split it by blocks, or they all "
    "cover the same ground. Label more, add scenes of other places, or sort them into train/ and val/ folders."
)


def open_dataset(
    root: Path | str,
    splits: Sequence[str] | None = None,
    classes: Sequence[str] = (),
    options: LabelOptions = DEFAULT_OPTIONS,
    trained_on: Set[str] = frozenset(),
) -> Dataset:
    """Reads `splits` (by default all) and decodes their images once. Raises an InputError that lists what is wrong.

    `classes` are the only ones allowed, in their order; by default they come from the data. In a folder without
    splits, the ground that `trained_on` records is kept out of `val`.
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
    options: LabelOptions = DEFAULT_OPTIONS,
    trained_on: Set[str] = frozenset(),
    decode: bool = True,
) -> tuple[Dataset, Problems]:
    """Goes on past what is wrong, and returns what could be read with every problem.

    It opens the `expected` splits, and the `others` too unless told not to. Without `decode`, it gives the labels for
    scoring: an image is needed only to place its labels, or to tell which scenes are held out.
    """
    root = Path(root)
    if len(set(map(caseless, classes))) < len(classes):
        raise InputError(f"data.classes names a class twice: {tuple(classes)}. Letter case does not count.")
    mapping = ClassMapping(options, classes)
    layout = find_layout(root, expected, options.dota_version, decode, options.aoi)
    problems, is_unsplit = layout.problems, list(layout.splits) == [UNSPLIT]
    sources = _choose_splits(root, layout, expected, others, problems)
    if is_unsplit and not (decode or expected):
        sources = {UNSPLIT: UNSPLIT}
    is_held_out = is_unsplit and not set(sources) <= {UNSPLIT}
    if decode := decode or is_held_out:
        _check_cache(root)
    needed = [UNSPLIT] if is_unsplit else dict.fromkeys(sources.values())
    for_training = {source for name, source in sources.items() if name in options.train_splits}
    for name in needed:
        check_unlabelled(layout, name, is_held_out or name in for_training, problems)
    if not others:
        problems.raise_errors()  # now, and not after every image has been decoded
    read = {name: read_split(layout, name, options, problems, decode) for name in needed}
    everything = [scene for scenes in read.values() for scene in scenes]
    check_shared_layers(layout, everything, options, problems)

    classes, protocol = _choose_classes(layout, everything, classes, mapping, options, problems)
    finder = ClassFinder(classes)

    def check(scene: Scene) -> Scene:
        scene = spell_as(mapping.map_scene(scene), finder, problems)
        if not decode and scene.objects and scene.label_file:
            check_units(scene.objects, scene.label_file, problems)
        return check_boxes(scene, problems, options.heading) if decode else scene

    checked = {name: join_labels(list(map(check, scenes)), problems) for name, scenes in read.items()}
    checked = {
        name: layout.areas.confine(own, read[name], is_unsplit, is_held_out, problems) for name, own in checked.items()
    }
    mapping.describe(problems)
    for note in problems.notes():
        logger.info("%s", note)
    if not decode:
        return Dataset(root, classes, protocol, {name: checked[source] for name, source in sources.items()}), problems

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


def _check_cache(root: Path) -> None:
    if cache_root().is_relative_to(root.resolve()):
        raise InputError(f"{root}: the cache would lie inside this dataset. Set JAXROT_CACHE to a folder outside it.")
    cache_dir("images")  # if it cannot be made, that is one error and not one per image


def _choose_classes(
    layout: Layout,
    scenes: Sequence[Scene],
    given: Sequence[str],
    mapping: ClassMapping,
    options: LabelOptions,
    problems: Problems,
) -> tuple[tuple[str, ...], str]:
    """The classes after the mapping, unless they are `given`, and the protocol."""
    inferred, protocol = infer_classes(scenes, layout.dota_version)
    if inferred == DOTA_CLASSES.get(protocol) and (layout.other_versions or options.dota_version not in ("", protocol)):
        logger.info("The labels that are read from %s are %s's.", layout.root, protocol)
    used = sorted({name for scene in scenes if scene.objects for name in scene.objects.names})
    if listed := list(dict.fromkeys(name for names in layout.yolo_names.values() for name in names.values())):
        finder = ClassFinder(listed)
        distinct = {caseless(name): name for name in reversed(listed)}.values()
        others = (name for name in inferred if finder.find(name) is None and name in used)
        inferred = (*(name for name in listed if name in distinct), *others)
    if not given and not any(problem.fatal for problem in problems.found):
        mapping.check_names(list(dict.fromkeys((*inferred, *used))), layout.root, problems)
    classes = tuple(given) or mapping.map_classes(inferred, used)
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{layout.root}: the labels use {len(classes):,} classes, such as {classes[-1]!r}, and the limit is "
            f"{limits.CLASSES:,}. Check that they name each object's class, and not the object itself."
        )
    return classes, protocol


def _choose_splits(
    root: Path, layout: Layout, expected: Sequence[str], others: bool, problems: Problems
) -> dict[str, str]:
    """Each split to open, with the name that the layout knows it by."""
    is_unsplit = list(layout.splits) == [UNSPLIT]
    offered = ["train", "val"] if is_unsplit else list(layout.splits)
    known = {name: name for name in (*offered, *layout.splits)} | layout.aliases
    for name in (name for name in expected if name not in known):
        remedy = "Name those in data.train_splits, data.eval_split or --split."
        problems.error("missing split", root, None, f"there is no split `{name}`, only {', '.join(offered)}. {remedy}")
    for alias, name in layout.aliases.items():
        problems.note(f"Its split `{name}` is its `{alias}`.", root)
    offered = [name for name in offered if name in expected or name not in map(layout.aliases.get, expected)]
    return {name: known[name] for name in (*(offered if others else ()), *expected) if name in known}


def _hold_out(
    scenes: Sequence[Scene], root: Path, trained_on: Set[str], problems: Problems
) -> dict[str, tuple[Scene, ...]]:
    parts = hold_out(scenes, root, trained_on)
    if len(scenes) == 1 and all(parts.values()):
        counts = [len(scene.objects or ()) for (scene,) in parts.values()]
        logger.info("%s is split by blocks: %d objects are `train` and %d are `val`", scenes[0].image, *counts)
        return parts
    logger.info("%s has no `val`: %d scenes are `train` and %d are `val`", root, *map(len, parts.values()))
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
