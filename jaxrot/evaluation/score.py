"""Scores a folder of result files against a folder of labels. Nothing here imports JAX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from data_pipeline.dataset import survey_dataset
from data_pipeline.dataset.areas import OUTSIDE
from data_pipeline.dataset.classes import OWN_PROTOCOL, spell_as
from data_pipeline.dataset.labelled_ground import GUESSED
from data_pipeline.dataset.split_reading import scene_names
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import NO_OBJECTS, ClassFinder, caseless
from data_pipeline.labels.options import DEFAULT_OPTIONS, LabelOptions
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from jaxrot.evaluation.headings import shown_heading_classes
from jaxrot.evaluation.matching import judged, match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.evaluation.result_files import find_result_files, read_results, result_classes

LISTED = 8  # names in one warning


def score_files(
    labels: Path,
    detections: Path,
    protocol: str | None = None,
    split: str | None = None,
    options: LabelOptions = DEFAULT_OPTIONS,
) -> dict[str, Any]:
    """What metrics.json holds, for a labelled folder and Task 1 or Task 2 result files.

    Without a `protocol`, it is the one that the labels imply, as in training. Without a `split`, every labelled scene
    is scored. Detections on other images are left out.
    """
    version = protocol if protocol in DOTA_CLASSES else OWN_PROTOCOL
    options = replace(
        options, train_splits=(), dota_version=version, model_classes=result_classes(detections), heading=True
    )
    scenes, implied, warnings = _read_scenes(labels, split, options)
    truths = {scene.name: scene.objects or NO_OBJECTS for scene in scenes}
    rules = find_protocol(protocol or implied)
    labelled = list(dict.fromkeys(name for objects in truths.values() for name in objects.names))
    task, files = find_result_files(detections, labelled)
    classes = _in_order({*labelled, *files})
    found, unscored = read_results({classes.index(name): path for name, path in files.items()}, task, scenes)
    found = list(map(judged, scenes, found))
    matches = match(list(truths.values()), found, classes, rules, horizontal=task == 2)
    metrics = compute_metrics(
        matches, classes, shown_heading_classes(list(truths.values()), found, classes), list(truths)
    )

    unlabelled = [name for name in classes if name not in labelled and metrics["per_class"][name]["detections"]]
    doubts = {
        f"Classes with no Task{task} file, which score 0": [name for name in classes if name not in files],
        "Classes with detections but no labelled object, which are left out of the means": unlabelled,
        "Images with detections that are not among the scored scenes, and are left out": unscored,
        "Scenes with objects but no detection at all, which --split may leave out": [
            name for (name, objects), own in zip(truths.items(), found, strict=True) if objects.names and not len(own)
        ],
    }
    warnings += [f"{doubt} ({len(names)}): {list_names(names)}." for doubt, names in doubts.items() if names]
    return {**({"split": split} if split else {}), "task": task, "scenes": len(truths), "warnings": warnings, **metrics}


def list_names(names: list[str]) -> str:
    """The first few of some names, for a message."""
    return ", ".join(map(repr, names[:LISTED])) + (", ..." if len(names) > LISTED else "")


def _read_scenes(folder: Path, split: str | None, options: LabelOptions) -> tuple[list[Scene], str, list[str]]:
    """The labelled scenes, with one spelling for each class; the protocol that they imply; and warnings of areas."""
    dataset, problems = survey_dataset(folder, (), [split] if split else (), not split, options, decode=False)
    # Any class may be scored, though the scenes be DOTA's. Names in the options that the labels lack stay errors.
    problems.found = [each for each in problems.found if each.kind != "unknown class" or each.line is None]
    problems.raise_errors()
    by_image = {scene.image: scene for own in dataset.splits.values() for scene in own if scene.objects is not None}
    if not by_image:
        where = f"for the split `{split}`" if split else "that is known"
        raise InputError(f"{folder} holds no label file {where}. Give --labels a folder that `train` can read.")

    used = sorted({name for scene in by_image.values() if scene.objects for name in scene.objects.names})
    finder = ClassFinder([caseless(name) if caseless(name) in DOTA_CLASSES["dota-v2.0"] else name for name in used])
    named = zip(by_image.values(), scene_names(list(by_image), folder), strict=True)
    scenes = [replace(spell_as(scene, finder, Problems()), name=name) for scene, name in named]
    return scenes, dataset.protocol, problems.warnings(among=(GUESSED, OUTSIDE))


def _in_order(classes: set[str]) -> list[str]:
    """DOTA's classes come in DOTA's order, and any other set in the alphabet's."""
    dota = DOTA_CLASSES["dota-v2.0"]
    return sorted(classes, key=dota.index if classes <= set(dota) else caseless)
