"""A scene's labelled objects, and the checks that every label format shares."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_pipeline import limits
from data_pipeline.problems import Problems


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one scene, as its label file gives them."""

    quads: np.ndarray  # [N, 4, 2] float64, in scene pixels
    names: tuple[str, ...]  # [N]
    difficult: np.ndarray  # [N] bool
    lines: tuple[int, ...] = ()  # [N] where each begins in its file

    def __len__(self) -> int:
        return len(self.names)


NO_OBJECTS = Objects(np.zeros((0, 4, 2)), (), np.zeros(0, bool))
SCORE_FIELDS = ("score", "confidence", "conf", "probability")


def caseless(name: str) -> str:
    """Equal for names that differ only in letter case or in the encoding of accents."""
    return unicodedata.normalize("NFC", name).casefold()


def class_key(name: str) -> str:
    """Equal for two spellings of one class, such as `Storage Tank`, `storage_tank` and `storage-tank`."""
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", "-", caseless(name))


class ClassFinder:
    """Tells which of some classes a name spells. A list may hold both `A 1` and `A-1`: the closer one is taken."""

    def __init__(self, classes: Sequence[str]):
        self.classes = tuple(classes)
        self._close = {caseless(name): name for name in classes}
        self._loose = {class_key(name): name for name in classes}

    def find(self, name: str) -> str | None:
        return self._close.get(caseless(name)) or self._loose.get(class_key(name))


class BadLabel(ValueError):
    """What is wrong with one object or one file, and the remedy. `LabelFile` adds the place."""

    def __init__(self, message: str, line: int | None = None):
        super().__init__(message)
        self.line = line


class _TooManyObjects(Exception):
    pass


def parse_numbers(fields: Sequence[str]) -> list[float]:
    """The fields as numbers."""
    try:
        return [float(field) for field in fields]
    except (ValueError, TypeError) as error:
        raise BadLabel(f"{str(error)[:100]}. Write plain numbers, with a point for decimals.") from None


def parse_score(values: Iterable[object]) -> float | None:
    """The first of an object's `SCORE_FIELDS` that is a number. A word, such as `high`, is not a detector's score."""
    for value in values:
        with suppress(ValueError):
            if value is not None and math.isfinite(score := float(str(value))):
                return score
    return None


class LabelFile:
    """A label file being read. Readers add objects to it; a bad object is reported and does not hide the next."""

    def __init__(self, path: Path, problems: Problems, min_score: float | None = None):
        self.path = path
        self.problems = problems
        self._min_score = min_score
        self._rows: list[tuple[Sequence[float], str, bool, int]] = []
        self._line = 0
        self._entries = 0

    def read_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            if (size := self.path.stat().st_size) > limits.LABEL_FILE_BYTES:
                raise BadLabel(
                    f"the file has {size:,} bytes, and the limit for a label file is {limits.LABEL_FILE_BYTES:,}. "
                    "Cut the scene into parts."
                )
            return file.read()

    def read_text(self) -> str:
        return self.read_bytes().decode("utf-8-sig")

    def read_lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        lines = enumerate(self.read_text().splitlines(), start=1)
        return ((number, line.strip()) for number, line in lines if line.strip())

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Reports a fault that ends the reading of this file."""
        try:
            yield
        except BadLabel as error:
            line, message = error.line, str(error)
        except _TooManyObjects:
            line = self._line
            message = f"the limit is {limits.OBJECTS_PER_SCENE:,} objects in a scene. Cut the scene into parts."
        except UnicodeDecodeError as error:
            line, message = error.object.count(b"\n", 0, error.start) + 1, "this is not UTF-8 text. Save it as UTF-8."
        except OSError as error:
            line, message = None, f"{error.strerror}. Restore the file, or make it readable."
        else:
            return
        self.problems.error("unreadable label file", self.path, line, message)

    @contextmanager
    def entry(self, line: int) -> Iterator[None]:
        """Reads the object that begins on `line`."""
        self._line = line
        self._entries += 1
        if self._entries > limits.OBJECTS_PER_SCENE:
            raise _TooManyObjects
        try:
            yield
        except BadLabel as error:
            self.problems.error("broken label", self.path, line, str(error))

    def keeps(self, score: float | None) -> bool:
        """Whether an object with this score is a label. Raises if that takes a cut, and none has been chosen."""
        if score is None or (self._min_score is None and score == 1):
            return True
        if self._min_score is None:
            raise BadLabel(
                "these objects have scores, as detections do, and the low ones are mostly false. Choose the lowest "
                "score that is a label, as in --config.data.min_label_score=0.5 (0 keeps all), or delete the scores."
            )
        return score >= self._min_score

    def add(self, corners: Sequence[float], name: str, difficult: bool = False) -> None:
        """Adds the current entry: x1, y1, ..., x4, y4 in pixels."""
        if len(corners) != 8:
            raise BadLabel(f"the box has {len(corners) / 2:g} corners. Give it 4.")
        if not all(abs(value) <= limits.COORDINATE for value in corners):
            raise BadLabel(f"a corner is not a number within ±{limits.COORDINATE:,.0f} pixels. Correct or delete it.")
        if not (name := " ".join(name.split())):
            raise BadLabel("the object has no class name. Give it one, or delete it.")
        if len(name) > limits.CLASS_NAME_LETTERS:
            raise BadLabel(f"the limit for a class name is {limits.CLASS_NAME_LETTERS:,} letters. Shorten it.")
        if not name.isprintable() and any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise BadLabel(f"the class name {name[:60]!r} holds a control character. Retype it.")
        self._rows.append((corners, name, difficult, self._line))

    def objects(self) -> Objects:
        if not self._rows:
            return NO_OBJECTS
        corners, names, difficult, lines = zip(*self._rows, strict=True)
        return Objects(np.array(corners, np.float64).reshape(-1, 4, 2), names, np.array(difficult, bool), lines)


def read_list(path: Path) -> list[tuple[int, str]]:
    """The entries of a file that lists images, with their line numbers."""
    file = LabelFile(path, Problems())
    with file.reading():
        entries = list(file.read_lines())
    file.problems.raise_errors()
    return entries
