"""Evaluates a detector on the whole scenes of a split."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from data_pipeline.areas import labelled_extent, was_seen
from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import dota_spelling
from data_pipeline.labels.objects import NO_OBJECTS
from jaxrot.checkpoints.min_scores import write_min_scores
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.tiles import radiometry
from jaxrot.devices.hosts import is_first
from jaxrot.evaluation.counting import count_from
from jaxrot.evaluation.matching import judged, match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.evaluation.score import list_names
from jaxrot.inference.cuts import class_cuts
from jaxrot.inference.detector import Detector
from jaxrot.inference.dota_files import result_texts, submission, task_names
from jaxrot.inference.hosts import gather, own_share
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.inference.names import file_safe
from jaxrot.inference.predictions import Predictions, cap_warning
from jaxrot.messages import hides_bars
from jaxrot.outputs import Outputs
from jaxrot.reports.mistakes import by_scene
from jaxrot.reports.pictures import draw_pictures
from jaxrot.reports.report import REPORT_FILES, report_files
from jaxrot.reports.table import format_table

logger = logging.getLogger(__name__)


def evaluate_split(
    detector: Detector,
    dataset: Dataset,
    split: str,
    *,
    out: Outputs | None,
    trained_on: set[str],
    log: Sequence[dict] = (),
) -> dict[str, Any] | None:
    """Predicts, scores and prints the table. Every host must call it, and gets the same figures.

    Into `out`, if it is given, the first host writes metrics.json, report.html and the detections. A split without
    labels gives the zip for DOTA's server in their place, and None.

    Args:
        trained_on: the fingerprints of the scenes that the weights have seen; empty if that is not known.
        log: the lines of train.jsonl, for the report.
    """
    protocol = find_protocol(detector.config.data.protocol or dataset.protocol)
    scenes = dataset.splits[split]
    if out is not None:
        out.check(evaluation_files(detector, dataset, split))
    found = predict_scenes(detector, scenes)
    capped_tiles = sum(own.capped_tiles for own in found)
    by_name = {scene.name: own for scene, own in zip(scenes, found, strict=True)}

    if not is_labelled(scenes):
        if out is not None and is_first():
            _write_submission(out, detector, split, by_name)
            if capped_tiles:
                logger.warning(cap_warning(capped_tiles))
        return None

    seen = [scene.name for scene in scenes if was_seen(scene, trained_on)]
    truths = [scene.objects or NO_OBJECTS for scene in scenes]
    matches = match(truths, found, detector.classes, protocol, detector.horizontal)
    metrics = {
        "split": split,
        "step": detector.step,
        "task": 2 if detector.horizontal else 1,
        "scenes": len(scenes),
        "trained_on_scenes": len(seen) if trained_on else None,
        "capped_tiles": capped_tiles,
        "warnings": _leak_warnings(seen, len(scenes), bool(trained_on))
        + [cap_warning(capped_tiles)] * bool(capped_tiles),
        **compute_metrics(
            matches, detector.classes, detector.config.data.heading_classes, list(by_name), detector.min_scores
        ),
    }
    if is_first():
        if out is not None:
            counted = count_from(matches, class_cuts(detector.classes, metrics["min_scores"]))
            pictures = draw_pictures(
                by_scene(scenes, found, matches, counted), detector.classes, radiometry(detector.config)
            )
            _write(out, detector, split, by_name, report_files(metrics, log, pictures))
        tqdm.write(format_table(metrics))
        if out is not None:
            logger.info("Wrote %s and %s", *(out.folder / name for name in REPORT_FILES))
    return metrics


def keep_min_scores(detector: Detector, metrics: dict[str, Any] | None, workdir: Workdir, weights: str) -> None:
    """Gives a detector the score cuts that its validation found, and stores them under the hash of its `weights`."""
    if metrics and metrics["objects"]:
        detector.min_scores = dict(metrics["min_scores"])
        if is_first():
            write_min_scores(workdir, weights, detector.step or 0, detector.min_scores)


def is_labelled(scenes: Sequence[Scene]) -> bool:
    return any(scene.objects is not None for scene in scenes)


def evaluation_files(detector: Detector, dataset: Dataset, split: str) -> list[str]:
    """The names of the files that `evaluate_split` writes."""
    tasks = [f"{_detections(split)}/{name}" for name in task_names(detector.classes, detector.horizontal)]
    return [*(REPORT_FILES if is_labelled(dataset.splits[split]) else [_archive(split, detector.horizontal)]), *tasks]


def _detections(split: str) -> str:
    return f"detections-{file_safe(split)}"


def _archive(split: str, horizontal: bool) -> str:
    return f"Task{2 if horizontal else 1}_{file_safe(split)}.zip"


def _write(
    out: Outputs, detector: Detector, split: str, found: dict[str, Predictions], others: Mapping[str, str | bytes]
) -> None:
    """Writes the detections and `others`. Files of classes that the model no longer has would be scored, so they go."""
    folder, texts = f"{_detections(split)}/", result_texts(found, detector.classes, detector.horizontal)
    files = {folder + name: text for name, text in texts.items()}
    earlier = [name for name in out.names() if name.startswith(folder) and name not in files]
    out.write({**files, **others}, removed=[name for name in earlier if not out.objection(name)])


def _write_submission(out: Outputs, detector: Detector, split: str, found: dict[str, Predictions]) -> None:
    archive = _archive(split, detector.horizontal)
    texts = result_texts(found, list(map(dota_spelling, detector.classes)), detector.horizontal)
    _write(out, detector, split, found, {archive: submission(texts)})
    logger.info("The split %s has no labels. Its detections, for DOTA's server, are in %s", split, out.folder / archive)
    if empty := [name for name, text in zip(detector.classes, texts.values(), strict=True) if not text]:
        logger.warning("The server takes no empty file, so these classes have none: %s.", ", ".join(empty))


def predict_scenes(detector: Detector, scenes: Sequence[Scene]) -> list[Predictions]:
    """Every scene's detections, where it is labelled. Each host reads and predicts only its share."""
    share = own_share([scene.width * scene.height for scene in scenes])
    areas = {str(scenes[index].image): labelled_extent(scenes[index]) for index in share}
    images = [scenes[index].image for index in share]
    results = detector.predict_each(images, progress=is_first(), aoi=lambda image: areas[image.name])
    progress = tqdm(results, "Evaluating", len(share), leave=False, unit="scene", disable=hides_bars())
    own = {}
    for found, index in zip(progress, share, strict=True):
        if isinstance(found, InputError):
            raise found
        own[index] = judged(scenes[index], found)
    everyone = gather(own)
    data = detector.config.data  # Only the arrays pass between hosts.
    known = {"directed": data.heading, "classes": detector.classes, "heading_classes": tuple(data.heading_classes)}
    return [ImagePredictions(**vars(everyone[index]) | known) for index in range(len(scenes))]


def _leak_warnings(seen: list[str], scenes: int, known: bool) -> list[str]:
    if not known:
        return ["There is no record of the scenes that these weights were trained on. They may include these."]
    if seen:
        return [
            f"The model was trained on {len(seen)} of these {scenes} scenes ({list_names(seen)}), so the figures "
            "overstate how it does on new ones."
        ]
    return []
