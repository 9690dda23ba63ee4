"""Reads DOTA's result files, `Task1_CLASS.txt` or `Task2_CLASS.txt`, from any detector."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES
from data_pipeline.labels.objects import SCORE_FIELDS, ClassFinder, caseless, class_key
from data_pipeline.scene import Scene
from jaxrot.inference.names import file_safe
from jaxrot.inference.predictions import Predictions, concatenate, rect_corners
from jaxrot.outputs.encoding import from_file_name

MAX_FILE_BYTES = 2**30
FORMS = {1: "image score x1 y1 x2 y2 x3 y3 x4 y4", 2: "image score xmin ymin xmax ymax"}
_FILE_NAME = re.compile(r"task([12])_(.+)\.txt", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"(?<![\w.])-?\d*\.?\d+")
_END_OF_NAME = re.compile(r"[\s,;|]|$")
_LONGEST_NAME = 4096
_COLUMN_NAMES = re.compile(rf"\w+\W+({'|'.join(SCORE_FIELDS)})\b", re.IGNORECASE)  # though an image be called `image`
_TILE_NAME = re.compile(r"(.+)__[\d.]+__\d+___\d+")
_EXTRA_NUMBERS = re.compile(r"(.+?)\s+-?\d*\.\d+(?:\s+-?[\d.]+)*")


def result_classes(folder: Path) -> tuple[str, ...]:
    """The classes that have a file, as the files spell them."""
    names = (_FILE_NAME.fullmatch(from_file_name(path.name)) for path in folder.glob("*"))
    return tuple(unquote(parts[2]) for parts in names if parts)


def find_result_files(folder: Path, known_classes: Sequence[str]) -> tuple[int, dict[str, Path]]:
    """The task (1 or 2), and each class's file. Classes are spelled as in `known_classes` where they are among them."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --detections the folder of Task1_CLASS.txt files, unzipped.")
    known = {from_file_name(file_safe(name)): name for name in known_classes}
    finder, unknown = ClassFinder(list(known)), dict[str, str]()
    tasks: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if parts := _FILE_NAME.fullmatch(from_file_name(path.name)):
            safe = finder.find(parts[2]) or finder.find(unquote(parts[2]))
            name = known[safe] if safe else unknown.setdefault(class_key(parts[2]), unquote(parts[2]))
            if (other := tasks.setdefault(int(parts[1]), {}).setdefault(name, path)) != path:
                raise InputError(f"{other} and {path} are both for the class {name!r}. Join them, or remove one.")
    if not tasks:
        raise InputError(f"{folder} holds no Task1_CLASS.txt or Task2_CLASS.txt. Name each class's file that way.")
    if len(tasks) > 1:
        raise InputError(f"{folder} holds both Task 1 and Task 2 files. Put each task into a folder of its own.")
    return tasks.popitem()


def read_results(files: Mapping[int, Path], task: int, scenes: Sequence[Scene]) -> tuple[list[Predictions], list[str]]:
    """Each scene's detections, from the result file of each class label; and the other images that have some."""
    finder = _SceneFinder(scenes)
    parts, owners = [], [np.zeros(0, int)]
    for label, path in files.items():
        numbers, images, values = _read_rows(path, task, finder)
        owners.append(finder.find(images, path, numbers))
        quads = values[:, 1:].reshape(-1, 4, 2) if task == 1 else rect_corners(values[:, 1:])
        parts.append(Predictions(quads, values[:, 0], np.full(len(values), label, np.int32)))
    pooled, owner = concatenate(parts), np.concatenate(owners)
    if finder.others and (owner == len(scenes)).all():
        image, where = next(iter(finder.others.items()))
        raise InputError(
            f"{where}: there are no labels for the image {image[:100]!r}, nor for any other that has detections. "
            f"The scenes have names such as {scenes[0].name!r}. Check --labels and --split."
        )
    ends = np.cumsum(np.bincount(owner, minlength=len(scenes) + 1))
    return [pooled[rows] for rows in np.split(np.argsort(owner, kind="stable"), ends[:-1])[:-1]], list(finder.others)


def _read_rows(path: Path, task: int, finder: "_SceneFinder") -> tuple[list[int], list[str], np.ndarray]:
    """A file's D detections: their line numbers, image names, and numbers [D, 9 or 5]."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Drop the lowest scores.")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        where = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{where}: this is not UTF-8 text. Save it as UTF-8.") from error

    count = len(FORMS[task].split()) - 1
    numbers: list[int] = []
    images, rows = [], []
    for number, line in enumerate(lines, 1):
        image, *fields = line.strip().rsplit(None, count) or [""]  # from the right: an image's name may hold spaces
        try:
            row = list(map(float, fields))
        except ValueError:
            row = []
        if len(row) == count and math.isfinite(sum(row)):
            numbers.append(number)
            images.append(image)
            rows.append(row)
        elif image and image[0] != "#" and (rows or not _is_heading(line.strip(), count, finder)):
            raise InputError(
                f"{path}:{number}: cannot read {line[:100]!r}. Write `{FORMS[task]}`: finite numbers with a point for "
                "decimals, separated by spaces. Begin any other line with #."
            )

    values = np.array(rows, float).reshape(-1, count)
    faults = {
        f"a corner is beyond ±{limits.COORDINATE:,.0f} pixels": (np.abs(values[:, 1:]) > limits.COORDINATE).any(1)
    }
    if task == 2:
        faults["a maximum is below its minimum"] = (values[:, 3:] < values[:, 1:3]).any(1)
    for fault, bad in faults.items():
        if bad.any():
            raise InputError(f"{path}:{numbers[bad.argmax()]}: {fault}. Write `{FORMS[task]}`, in pixels.")
    return numbers, images, values


def _is_heading(line: str, count: int, finder: "_SceneFinder") -> bool:
    """Whether a line is a title or column names, and not what is left of a detection with `count` numbers.

    A line that begins with a scored image's name is a detection, however damaged, so none can be dropped unnoticed.
    """
    names = (line[: end.start()] for end in _END_OF_NAME.finditer(line[:_LONGEST_NAME]))
    if any(finder.index(name) is not None for name in names) and not _COLUMN_NAMES.match(line):
        return False
    numbers = _NUMBER.findall(line)  # Detections in another form altogether are not a heading either.
    return len(numbers) <= count // 2 and not any("." in number for number in numbers)


class _SceneFinder:
    """Tells which scene a result file means: by its name, as such or percent-encoded, in any case, with a suffix."""

    def __init__(self, scenes: Sequence[Scene]):
        self.others: dict[str, str] = {}  # the images that are no scene, each with the first line that names it
        names = [from_file_name(scene.name) for scene in scenes]
        self._exact = {name: index for index, name in enumerate(names)}
        self._by_stem = {caseless(from_file_name(scene.image.stem)): scene.name for scene in scenes}
        self._folded: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._folded.setdefault(caseless(name), []).append(index)
        self._count = len(scenes)

    def find(self, images: Sequence[str], path: Path, numbers: Sequence[int]) -> np.ndarray:
        """The scene indices [D] of the names on those lines of that file. Other images get the number of scenes."""
        known = {}
        for image, number in zip(images, numbers, strict=True):
            if image not in known:
                index = self.index(image)
                known[image] = self._count if index is None else index
                if index is None:
                    self._leave_out(image, f"{path}:{number}")
        return np.array([known[image] for image in images], int)

    def _leave_out(self, image: str, where: str) -> None:
        """Refuses an image that is a scene under a wrong name."""
        if (tile := _TILE_NAME.fullmatch(image)) and self.index(tile[1]) is not None:
            remedy = "This is a tile's name: merge the detections into whole scenes first."
        elif (extra := _EXTRA_NUMBERS.fullmatch(image)) and self.index(extra[1]) is not None:
            remedy = "The line seems to have too many numbers: remove the extra ones."
        elif name := self._by_stem.get(caseless(unquote(image))):
            remedy = f"Several have that name. Choose a --split, or name them as in {name!r}."
        else:
            self.others.setdefault(image, where)
            return
        raise InputError(f"{where}: there are no labels for the image {image[:100]!r}. {remedy}")

    def index(self, image: str) -> int | None:
        """The scene that one name means, if any."""
        names = [unquote(image, errors="surrogateescape"), image]
        names += [name.rpartition(".")[0] for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        exact = (self._exact[name] for name in names if name in self._exact)
        folded = (self._folded[key][0] for key in map(caseless, names) if len(self._folded.get(key, ())) == 1)
        return next(exact, next(folded, None))
