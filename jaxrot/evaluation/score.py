"""Scores a folder of result files against a folder of labels. Nothing here imports JAX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from data_pipeline.dataset.checks import check_units
from data_pipeline.dataset.classes import OWN_PROTOCOL, infer_classes, spell_as
from data_pipeline.dataset.dota_versions import choose_version, folder_version
from data_pipeline.dataset.label_files import UPRIGHT_COPY, is_label, list_files
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.formats import is_dota_folder, read_labels
from data_pipeline.labels.objects import NO_OBJECTS, ClassFinder, Objects, caseless
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from jaxrot.evaluation.headings import shown_heading_classes
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.evaluation.result_files import find_result_files, read_results

LISTED = 8  # names in one warning


def score_files(labels: Path, detections: Path, protocol: str | None = None) -> dict[str, Any]:
    """What metrics.json holds, for DOTA text or XML label files and Task 1 or Task 2 result files.

    Without a `protocol`, it is the one that the labels imply, as in training.
    """
    truths, implied = _read_labels(labels, protocol if protocol in DOTA_CLASSES else OWN_PROTOCOL)
    rules = find_protocol(protocol or implied)
    labelled = list(dict.fromkeys(name for objects in truths.values() for name in objects.names))
    task, files = find_result_files(detections, labelled)
    classes = _in_order({*labelled, *files})
    found = read_results({classes.index(name): path for name, path in files.items()}, task, list(truths))
    matches = match(list(truths.values()), found, classes, rules, horizontal=task == 2)
    metrics = compute_metrics(
        matches, classes, shown_heading_classes(list(truths.values()), found, classes), list(truths)
    )

    unlabelled = [name for name in classes if name not in labelled and metrics["per_class"][name]["detections"]]
    doubts = {
        f"Classes with no Task{task} file, which score 0": [name for name in classes if name not in files],
        "Classes with detections but no labelled object, which are left out of the means": unlabelled,
        "Scenes with objects but no detection at all": [
            name for (name, objects), own in zip(truths.items(), found, strict=True) if objects.names and not len(own)
        ],
    }
    warnings = [f"{doubt} ({len(names)}): {list_names(names)}." for doubt, names in doubts.items() if names]
    return {"task": task, "scenes": len(truths), "warnings": warnings, **metrics}


def list_names(names: list[str]) -> str:
    """The first few of some names, for a message."""
    return ", ".join(map(repr, names[:LISTED])) + (", ..." if len(names) > LISTED else "")


def _read_labels(folder: Path, dota_version: str) -> tuple[dict[str, Objects], str]:
    """Each scene's objects, with one spelling for each class, and the protocol that they imply."""
    inner = [path for path in sorted(folder.glob("*")) if path.is_dir() and path.name.lower().startswith("labeltxt")]
    inner = [path for path in inner if is_dota_folder(path.name) or folder_version(path)]
    paths = [path for each in inner for path in list_files(each)] if inner else sorted(folder.glob("[!.]*"))
    paths = [path for path in paths if path.suffix.lower() in (".txt", ".xml") and is_label(path)]
    paths = [path for path in paths if not UPRIGHT_COPY.search(str(path.parent.relative_to(folder)))]
    if not paths:
        raise InputError(f"{folder} holds no label file. Give --labels a folder of DOTA .txt or .xml files.")
    paths, version = choose_version(paths, folder, dota_version)

    scenes: dict[str, Scene] = {}
    problems = Problems()
    for path in paths:
        if path.stem in scenes:
            raise InputError(f"{path} is a second label file for the image {path.stem!r}. Remove one.")
        scene = Scene(path.stem, path, 0, 0, None, path)  # These formats need no image.
        objects = read_labels(scene, problems, yolo_names={})
        check_units(objects, path, problems)
        scenes[path.stem] = replace(scene, objects=objects)
    problems.raise_errors()

    classes, protocol = infer_classes(list(scenes.values()), version)
    used = sorted({name for scene in scenes.values() if scene.objects for name in scene.objects.names})
    known = ClassFinder(classes)
    spelled = [known.find(name) or name for name in used]
    finder = ClassFinder([caseless(name) if caseless(name) in DOTA_CLASSES["dota-v2.0"] else name for name in spelled])
    return {name: spell_as(scene, finder, problems).objects or NO_OBJECTS for name, scene in scenes.items()}, protocol


def _in_order(classes: set[str]) -> list[str]:
    """DOTA's classes come in DOTA's order, and any other set in the alphabet's."""
    dota = DOTA_CLASSES["dota-v2.0"]
    return sorted(classes, key=dota.index if classes <= set(dota) else caseless)
