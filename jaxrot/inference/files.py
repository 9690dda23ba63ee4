"""Prediction on image files, shared among the processes and written out image by image."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from data_pipeline.errors import InputError
from jaxrot.devices.hosts import is_first
from jaxrot.inference.dota_files import result_texts, task_names
from jaxrot.inference.drawing import READABLE_SCORE, annotate
from jaxrot.inference.geojson import write_geojson
from jaxrot.inference.hosts import on_every_host, own_share, warning_everywhere
from jaxrot.inference.predictions import Predictions, cap_warning
from jaxrot.inference.results import Results, stage_results
from jaxrot.outputs import Outputs

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

logger = logging.getLogger(__name__)

PREVIEW_SIDE = 2048


def predict_files(
    detector: "Detector",
    images: Sequence[Path],
    outputs: Outputs,
    formats: Collection[str] = (),
    picture_score: float = READABLE_SCORE,
) -> None:
    """Writes each image's results. With no `formats`: DOTA text, a picture, and GeoJSON if it is georeferenced.

    Every process must call it, and an InputError is raised by all alike. Images that cannot be read are reported in
    one at the end, when the others' results are on disk.
    """
    tasks = task_names(detector.classes, detector.horizontal) if not formats or "dota" in formats else []
    results: Results | None = None
    with ExitStack() as stack:

        def plan() -> dict | None:
            nonlocal results
            if not is_first():
                return None
            stack.enter_context(outputs.writing())
            results = Results(outputs, images, formats, tasks)
            stack.callback(results.commit)  # Ctrl-C keeps the images that are done.
            return {
                "staging": outputs.staging.name,
                "names": results.names,
                "paths": list(map(str, images)),
                "sizes": [image.stat().st_size + 1 if image.exists() else 1 for image in images],
            }

        work = on_every_host(plan)[0]
        staging = outputs.state / work["staging"]
        on_every_host(lambda: _check_shared(staging, outputs.folder))
        share = {index: (work["names"][index], Path(work["paths"][index])) for index in own_share(work["sizes"])}
        after_each = results.commit_when_due if results else lambda: None
        tallies = on_every_host(lambda: _predict(detector, share, staging, formats, picture_score, after_each))
        failures = dict(sorted(failure for tally in tallies for failure in tally["failures"]))
        total, out = len(work["names"]), outputs.folder
        on_every_host(lambda: results.commit(set(range(total)) - set(failures)) if results else None)

    detections, capped_tiles = (sum(tally[key] for tally in tallies) for key in ("detections", "capped_tiles"))
    if capped_tiles:
        logger.warning(cap_warning(capped_tiles))
    logger.info("%d detections in %d image(s) are in %s", detections, total - len(failures), out)
    if failures:
        summary = (
            f"{len(failures)} of {total} image(s) failed, and any results that they had are as they were. "
            f"The others' results are in {out}."
        )
        raise InputError("\n".join([summary, *failures.values()]))


def _check_shared(staging: Path, out: Path) -> None:
    if not staging.is_dir():
        raise InputError(f"{out} is not one folder for all processes. Give each the same --out, on a shared disk.")


def _predict(
    detector: "Detector",
    share: dict[int, tuple[str, Path]],
    staging: Path,
    formats: Collection[str],
    picture_score: float,
    after_each: Callable[[], None],
) -> dict:
    """Stages the results of this process's images, each given by its index with its name and path."""
    failures, detections, capped_tiles = [], 0, 0
    preview_side = PREVIEW_SIDE if not formats or "png" in formats else 0
    each = detector.predict_each([path for _, path in share.values()], progress=is_first(), preview_side=preview_side)
    progress = tqdm(each, "Predicting", len(share), leave=False, unit="image", disable=None if is_first() else True)
    with closing(progress), warning_everywhere():
        for found, (index, (name, path)) in zip(progress, share.items(), strict=True):
            try:
                if isinstance(found, InputError):
                    raise found
                if "geojson" in formats or (not formats and found.georeference):
                    _write_map(staging / f"{index}.geojson", path, found, detector.classes)
                if found.preview:
                    picture, factors = found.preview
                    annotate(picture, factors, found[found.scores >= picture_score], detector.classes)
                    picture.save(staging / f"{index}.png", compress_level=1)
                stage_results(staging, index, path, result_texts({name: found}, detector.classes, detector.horizontal))
                detections, capped_tiles = detections + len(found), capped_tiles + found.capped_tiles
            except InputError as error:
                failures.append((index, str(error)))
            after_each()
    return {"failures": failures, "detections": detections, "capped_tiles": capped_tiles}


def _write_map(target: Path, image: Path, found: Predictions, classes: Sequence[str]) -> None:
    if not found.georeference:
        logger.warning("%s is not georeferenced, so its GeoJSON features have only pixel corners.", image)
    try:
        write_geojson(target, found, classes)
    except InputError as error:
        raise InputError(f"{image}: no GeoJSON, as {error}. Correct it, or use --format=dota,png.") from error
