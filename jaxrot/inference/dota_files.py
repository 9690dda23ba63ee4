"""Detections as DOTA's result files: one per class, one line per detection."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from data_pipeline.files import replace_text
from jaxrot.inference.names import field_safe, file_safe
from jaxrot.inference.predictions import Predictions, quad_bounds
from jaxrot.outputs.encoding import from_file_name


def task_names(classes: Sequence[str], horizontal: bool = False) -> list[str]:
    """Each class's `Task1_CLASS.txt`, or `Task2_CLASS.txt` for horizontal boxes."""
    return [f"Task{2 if horizontal else 1}_{file_safe(name)}.txt" for name in classes]


def result_texts(found: Mapping[str, Predictions], classes: Sequence[str], horizontal: bool = False) -> dict[str, str]:
    """The text of each class's file, by the file's name, for some images by theirs."""
    lines: list[list[str]] = [[] for _ in classes]
    for image, own in found.items():
        field, coordinates = field_safe(image), quad_bounds(own.quads) if horizontal else own.quads.reshape(-1, 8)
        for label, score, row in zip(own.labels.tolist(), own.scores.tolist(), coordinates.tolist(), strict=True):
            lines[label].append(f"{field} {score:.8f} {' '.join(f'{value:.2f}' for value in row)}\n")
    return dict(zip(task_names(classes, horizontal), map("".join, lines), strict=True))


def lines_by_image(content: bytes) -> dict[bytes, bytes]:
    """The lines of a file that jaxrot wrote, joined by their first field."""
    lines = defaultdict(list)
    for line in content.splitlines():
        lines[line.partition(b" ")[0]].append(line + b"\n")
    return {image: b"".join(own) for image, own in lines.items()}


def write_results(
    folder: Path, found: Mapping[str, Predictions], classes: Sequence[str], horizontal: bool = False
) -> list[Path]:
    """Writes the result files of several images, by name, and returns their paths."""
    texts = result_texts(found, classes, horizontal)
    for name, text in texts.items():
        replace_text(folder / name, text)
    return [folder / name for name in texts]


def submission(texts: Mapping[str, str]) -> bytes:
    """Result files as the zip that DOTA's server takes: with no folder inside, and no empty file."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in texts.items():
            if text:
                archive.writestr(from_file_name(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
