"""Detections as DOTA's result files: one per class, one line per detection."""

import logging
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrot.inference.names import field_safe, file_safe
from jaxrot.inference.predictions import Predictions, quad_bounds

logger = logging.getLogger(__name__)


class DotaWriter:
    """Writes `Task1_CLASS.txt`, or `Task2_CLASS.txt` for horizontal boxes. Each image is on disk once it is added."""

    def __init__(
        self, folder: Path, classes: Sequence[str], horizontal: bool = False, replacing: Iterable[str] | None = None
    ):
        """Files that exist lose their lines about the images in `replacing`, or if that is None, all of them."""
        self.paths = [folder / f"Task{2 if horizontal else 1}_{file_safe(name)}.txt" for name in classes]
        self._horizontal = horizontal
        folder.mkdir(parents=True, exist_ok=True)
        replaced = {field_safe(name).encode() for name in replacing or ()}
        others: set[bytes] = set()
        for path in self.paths:
            lines = path.read_bytes().splitlines() if replacing is not None and path.exists() else []
            kept = [line for line in lines if line.strip() and line.split()[0] not in replaced]
            others.update(line.split()[0] for line in kept)
            partial = folder / ".partial"
            partial.write_bytes(b"".join(line + b"\n" for line in kept))  # The server wants a file for every class.
            partial.replace(path)
        if others:
            logger.warning(
                "The Task files in %s keep their earlier results for %d other image(s).", folder, len(others)
            )

    def add(self, image: str, found: Predictions) -> None:
        """Appends one image's detections."""
        for label in np.unique(found.labels):
            with self.paths[label].open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(self._lines(field_safe(image), found[found.labels == label]))

    def _lines(self, image: str, found: Predictions) -> Iterator[str]:
        coordinates = quad_bounds(found.quads) if self._horizontal else found.quads.reshape(-1, 8)
        for score, row in zip(found.scores.tolist(), coordinates.tolist(), strict=True):
            yield f"{image} {score:.8f} {' '.join(f'{value:.2f}' for value in row)}\n"


def write_results(
    folder: Path, found: Mapping[str, Predictions], classes: Sequence[str], horizontal: bool = False
) -> list[Path]:
    """Writes the result files of several images, by name, and returns their paths."""
    writer = DotaWriter(folder, classes, horizontal)
    for image, predictions in found.items():
        writer.add(image, predictions)
    return writer.paths


def zip_results(paths: Sequence[Path], archive: Path) -> None:
    """Packs result files as DOTA's server takes them: flat, with no folder inside."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for path in paths:
            zipped.write(path, path.name)
