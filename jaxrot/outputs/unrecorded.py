"""Knows a command's files by their form, in a folder that an earlier release wrote or that lost its record."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes

_HEAD = 4096  # bytes that a form is matched against
_TASK = rb"(\S+ \d\.\d{8}( -?\d+\.\d\d){4,8}\n|\Z)"
_PAGE = rb"<!doctype html>\n.*content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n<title>"
# For each command, how its files begin. The first kind must be there for the others to count.
_FORMS: dict[str, list[dict[str, bytes]]] = {
    "evaluate": [
        {"metrics.json": rb'{\n "split": .*"trained_on_scenes"', "report.html": _PAGE + b"Detection report"},
        {"detections-*/Task[12]_*.txt": _TASK, "Task[12]_*.zip": rb"PK.{28}Task[12]_"},
    ],
    "score": [{"metrics.json": rb'{\n "task": [12],\n "scenes"', "report.html": _PAGE + b"Detection report"}],
    "inspect": [{"dataset.json": rb'{\n "root": .*\n "classes"', "report.html": _PAGE + b"Dataset "}],
    "sweep": [
        {
            "runs.csv": b"\xef\xbb\xbfrow,seed,steps,seconds,steps_to_target,",
            "table.md": rb"# .*\n\n\d+ of \d+ runs of ",
            "report.html": _PAGE,
        }
    ],
    "predict": [
        {
            "Task[12]_*.txt": _TASK,
            "*.png": rb"\x89PNG.{8}IHDR.{8}\x08\x02.{11}IDAT\x78\x01",  # RGB, at the lowest compression
            "*.geojson": rb'{"type": "FeatureCollection", "features": \[\n(\]}|{"type": "Feature", "geometry")',
            "counts.csv": b"\xef\xbb\xbfimage,class,count,min_score\n",
            "label-next.csv": b"\xef\xbb\xbfimage,uncertainty,count\n",
        }
    ],
}


def find_unrecorded(folder: Path, command: str) -> list[str]:
    """The files in a folder that have the form of `command`'s, by their names relative to it."""
    paths = []
    for forms in _FORMS.get(command, ()):
        kinds = (list(_matching(folder, pattern, form)) for pattern, form in forms.items())
        if first := next(kinds):
            paths += [path for kind in (first, *kinds) for path in kind]
    if command == "predict":
        paths = _without_edited_maps(paths)
    return [path.relative_to(folder).as_posix() for path in paths]


def _matching(folder: Path, pattern: str, form: bytes) -> Iterator[Path]:
    for path in folder.glob(pattern):
        if path.is_file():
            with path.open("rb") as file:
                if re.match(form, file.read(_HEAD), re.DOTALL):
                    yield path


def _without_edited_maps(paths: list[Path]) -> list[Path]:
    """A GeoJSON file has a line for each of its image's lines in the Task files, and two more."""
    tasks = (path.read_bytes().splitlines() for path in paths if path.suffix == ".txt")
    counts = Counter(unquote_to_bytes(line.partition(b" ")[0]) for lines in tasks for line in lines)
    return [
        path
        for path in paths
        if path.suffix != ".geojson"
        or path.read_bytes().count(b"\n") == counts[unquote_to_bytes(os.fsencode(path.stem))] + 2
    ]
