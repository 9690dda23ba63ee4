"""Scores a folder of result files against a folder of labels. Nothing here imports JAX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.formats import read_labels
from data_pipeline.labels.objects import Objects, class_key
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.evaluation.result_files import find_result_files, read_results

LISTED = 8  # names in one warning


def score_files(labels: Path, detections: Path, protocol: str = "dota-v1.0") -> dict[str, Any]:
    """What metrics.json holds, for DOTA text or XML label files and Task 1 or Task 2 result files."""
    rules = find_protocol(protocol)
    truths = _read_labels(labels)
    labelled = list(dict.fromkeys(name for objects in truths.values() for name in objects.names))
    task, files = find_result_files(detections, labelled)
    classes = _in_order({*labelled, *files})
    found = read_results({classes.index(name): path for name, path in files.items()}, task, list(truths))
    metrics = compute_metrics(match(list(truths.values()), found, classes, rules, horizontal=task == 2), classes)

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


def _read_labels(folder: Path) -> dict[str, Objects]:
    """Each scene's objects, with one spelling for each class."""
    folder = folder / "labelTxt" if (folder / "labelTxt").is_dir() else folder
    paths = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in (".txt", ".xml")]
    paths = [path for path in paths if not path.name.startswith(".")]
    if not paths:
        raise InputError(f"{folder} holds no label file. Give --labels a folder of DOTA .txt or .xml files.")
    spellings = {class_key(name): name for name in DOTA_CLASSES["dota-v2.0"]}
    truths, problems = {}, Problems()
    for path in paths:
        if path.stem in truths:
            raise InputError(f"{path} is a second label file for the image {path.stem!r}. Remove one.")
        objects = read_labels(Scene(path.stem, path, 0, 0, None, path), problems, yolo_names={})  # needs no image
        spelled = {name: spellings.setdefault(class_key(name), name) for name in dict.fromkeys(objects.names)}
        truths[path.stem] = replace(objects, names=tuple(spelled[name] for name in objects.names))
    problems.raise_errors()
    return truths


def _in_order(classes: set[str]) -> list[str]:
    """DOTA's classes come in DOTA's order, and any other set in the alphabet's."""
    dota = DOTA_CLASSES["dota-v2.0"]
    return sorted(classes, key=dota.index if classes <= set(dota) else class_key)
