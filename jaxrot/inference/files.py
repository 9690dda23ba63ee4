"""Prediction on files and folders, written out image by image."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES
from jaxrot.inference.dota_files import DotaWriter
from jaxrot.inference.drawing import READABLE_SCORE, draw_legend, draw_predictions, legend_entries
from jaxrot.inference.geojson import write_geojson
from jaxrot.inference.names import file_safe
from jaxrot.inference.predictions import Predictions, cap_warning

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

logger = logging.getLogger(__name__)

PREVIEW_SIDE = 2048


def find_images(inputs: Sequence[Path], out: Path) -> dict[str, Path]:
    """The images that `inputs` name or hold at any depth, by a name that no other shares. `out` is not searched."""
    out = out.resolve()
    images: dict[Path, Path] = {}
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given} does not exist. Give an image or a folder of images.")
        paths = _images_under(given, out) if given.is_dir() else [given]
        if not paths:
            raise InputError(f"{given} holds no image. The suffixes read are {', '.join(sorted(IMAGE_SUFFIXES))}.")
        for path in paths:
            if path.parent.resolve() == out or path.resolve().parent == out:
                raise InputError(
                    f"--out is the folder that holds {path}, so results could overwrite images or their labels. "
                    "Give --out a folder of its own."
                )
            images.setdefault(path.parent.resolve() / path.name, path)
    return _distinct_names(list(images.values()))


def _images_under(folder: Path, out: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        earlier_result = (
            out != folder.resolve() and out.is_relative_to(folder.resolve()) and out in path.resolve().parents
        )
        return path.suffix.lower() in IMAGE_SUFFIXES and not (path.is_dir() or hidden or earlier_result)

    return sorted(filter(wanted, folder.rglob("*")))


def _distinct_names(paths: Sequence[Path]) -> dict[str, Path]:
    """An image goes by its stem. Equal stems, in any letter case, get their suffix and if need be a number."""
    stems = Counter(path.stem.casefold() for path in paths)
    taken, named = set(stems), {}
    for path in paths:
        name = path.stem
        if stems[name.casefold()] > 1:
            name = base = f"{path.stem}_{path.suffix[1:]}"
            number = 1
            while name.casefold() in taken:
                number += 1
                name = f"{base}_{number}"
            taken.add(name.casefold())
            logger.warning("%s shares its stem with another input, so its results are named %s.", path, name)
        named[name] = path
    return named


def predict_files(
    detector: "Detector",
    images: dict[str, Path],
    out: Path,
    formats: Collection[str] = (),
    picture_score: float = READABLE_SCORE,
) -> None:
    """Writes each image's results into `out`. With no `formats`: DOTA text, a picture, and GeoJSON if georeferenced.

    Images that cannot be read are reported in one InputError at the end, when the others' results are on disk.
    """
    out.mkdir(parents=True, exist_ok=True)
    text = DotaWriter(out, detector.classes, detector.horizontal, images) if not formats or "dota" in formats else None
    failures, detections, capped_tiles = [], 0, 0
    preview_side = PREVIEW_SIDE if not formats or "png" in formats else 0
    each = detector.predict_each(images.values(), progress=True, preview_side=preview_side)
    results = tqdm(each, "Predicting", len(images), leave=False, unit="image", disable=None)
    for found, (name, path) in zip(results, images.items(), strict=True):
        try:
            if isinstance(found, InputError):
                raise found
            detections, capped_tiles = detections + len(found), capped_tiles + found.capped_tiles
            if text:
                text.add(name, found)
            if found.preview:
                (picture, factors), confident = found.preview, found[found.scores >= picture_score]
                draw_legend(picture, legend_entries(confident.labels, detector.classes))  # first: it hides no outline
                draw_predictions(picture, factors, confident)
                picture.save(out / f"{file_safe(name)}.png", compress_level=1)
            if "geojson" in formats or (not formats and found.georeference):
                _write_map(out / f"{file_safe(name)}.geojson", path, found, detector.classes)
        except InputError as error:
            failures.append(str(error))

    if capped_tiles:
        logger.warning(cap_warning(capped_tiles))
    logger.info("%d detections in %d image(s) are in %s", detections, len(images) - len(failures), out)
    if failures:
        summary = f"{len(failures)} of {len(images)} image(s) failed. The others' results are in {out}."
        raise InputError("\n".join([summary, *failures]))


def _write_map(target: Path, image: Path, found: Predictions, classes: Sequence[str]) -> None:
    if not found.georeference:
        logger.warning("%s is not georeferenced, so the features in %s have only pixel corners.", image, target.name)
    try:
        write_geojson(target, found, classes)
    except InputError as error:
        raise InputError(f"{image}: no GeoJSON, as {error}. Correct it, or use --format=dota,png.") from error
