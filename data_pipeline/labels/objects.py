"""A scene's labelled objects, and the checks that every label format shares."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline import limits
from data_pipeline.boxes import front_first
from data_pipeline.labels.options import DEFAULT_OPTIONS, LabelOptions
from data_pipeline.polygons import outline_to_quad
from data_pipeline.problems import Problems


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one scene, as its label file gives them."""

    quads: np.ndarray  # [N, 4, 2] float64, in scene pixels
    names: tuple[str, ...]  # [N]
    difficult: np.ndarray  # [N] bool
    lines: tuple[int, ...] = ()  # [N] where each begins in its file
    outlines: tuple[np.ndarray | None, ...] = ()  # [N] as read: the [K, 2] that a quad was fitted to, if it was
    files: tuple[Path, ...] = ()  # [N] where several files label the scene: each one's own

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, chosen: np.ndarray) -> "Objects":
        """The objects that a mask [N] or some indices choose, without their outlines."""
        rows = np.arange(len(self))[chosen].tolist()

        def pick(values: tuple) -> tuple:
            return tuple(values[row] for row in rows) if values else ()

        return Objects(self.quads[rows], pick(self.names), self.difficult[rows], pick(self.lines), (), pick(self.files))


NO_OBJECTS = Objects(np.zeros((0, 4, 2)), (), np.zeros(0, bool))
SCORE_FIELDS = ("score", "confidence", "conf", "probability")
CROWD = "(crowd)"  # the class of a region that its file marks as many objects, none of them labelled

_SIZE_SLACK = 2  # pixels, by which a stated size may differ from the image's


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


def parse_numbers(fields: Iterable[Any]) -> list[float]:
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


def as_name(value: object) -> str:
    """A class name from JSON or a table, where it may be a number. Anything else is no name."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value) if isinstance(value, str | int | float) else ""


def is_set(flag: object) -> bool:
    """Whether a flag is on, however its format spells that."""
    return str(flag).strip().lower() not in ("none", "", "0", "0.0", "false", "no")


@contextmanager
def in_form_of(tool: str) -> Iterator[None]:
    """For walking through parsed JSON, any part of which may be missing or of another type."""
    try:
        yield
    except (BadLabel, UnicodeDecodeError):
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        reason = f"{str(error)[:60]} is missing" if isinstance(error, KeyError) else str(error)[:100]
        raise BadLabel(f"this is not as {tool} writes it ({reason}). Mend it, or export it again.") from None


def parse_json(text: str) -> Any:
    """With the keys in lower case."""
    try:
        return json.loads(text, strict=False, object_pairs_hook=lambda pairs: {k.strip().lower(): v for k, v in pairs})
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON ({getattr(error, 'msg', error)}). Mend it, or export it again."
        raise BadLabel(message, getattr(error, "lineno", None)) from None


def lines_of(pattern: str, text: str, count: int) -> list[int]:
    """The lines of `count` objects that each match once. The JSON parser keeps none; 1 stands in where this fails."""
    lines, line, end = [], 1, 0
    for match in re.finditer(pattern, text, re.IGNORECASE):
        line, end = line + text.count("\n", end, match.start()), match.start()
        lines.append(line)
    return lines if len(lines) == count else [1] * count


def facing(corners: Sequence[float], heading: float) -> list[float]:
    """x1, y1, ..., x4, y4, renumbered to begin with the edge that best faces `heading`."""
    return front_first(np.reshape(corners, (1, 4, 2)), np.array([heading])).ravel().tolist()


class LabelFile:
    """A label file being read. Readers add objects to it; a bad object is reported and does not hide the next."""

    def __init__(self, path: Path, problems: Problems, options: LabelOptions = DEFAULT_OPTIONS):
        self.path = path
        self.problems = problems
        self.options = options
        self._rows: list[tuple[Sequence[float], str, bool, int, np.ndarray | None]] = []
        self._line = 0
        self._entries = 0

    def read_bytes(self, limit: int | None = None) -> bytes:
        limit = limit or limits.LABEL_FILE_BYTES
        if (size := self.path.stat().st_size) > limit:
            raise BadLabel(f"the file has {size:,} bytes, and the limit for a label file is {limit:,}. Split it up.")
        return self.path.read_bytes()

    def read_text(self, limit: int | None = None) -> str:
        return self.read_bytes(limit).decode("utf-8-sig")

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
    def entry(self, line: int, called: str = "") -> Iterator[None]:
        """Reads the object that begins on `line`. It is `called` something where a line may hold many."""
        self._line = line
        self._entries += 1
        if self._entries > limits.OBJECTS_PER_SCENE:
            raise _TooManyObjects
        try:
            yield
        except BadLabel as error:
            self.problems.error("broken label", self.path, line, f"{called}: {error}" if called else str(error))

    def keeps(self, score: float | None) -> bool:
        """Whether an object with this score is a label. Raises if that takes a cut, and none has been chosen."""
        cut = self.options.min_score
        if score is None or (cut is None and score == 1):
            return True
        if cut is None:
            raise BadLabel(
                "these objects have scores, as detections do, and the low ones are mostly false. Choose the lowest "
                "score that is a label, as in --config.data.min_label_score=0.5 (0 keeps all), or delete the scores."
            )
        return score >= cut

    def check_size(self, stated: Sequence[object], width: int, height: int, image: str = "the image") -> None:
        """Reports objects that were drawn on an image of another size than `width` × `height` (0: not known)."""
        sides = [parse_score([side]) or 0 for side in stated]
        if self._rows and width and all(sides) and max(abs(sides[0] - width), abs(sides[1] - height)) > _SIZE_SLACK:
            message = (
                f"the labels are for {sides[0]:g} × {sides[1]:g} pixels, but {image} has {width} × {height}. If it was "
                "resized or turned after labelling, restore the original. If the boxes fit it, correct the size here."
            )
            self.problems.error("image of another size", self.path, None, message)

    def refuse_shape(self, kind: object, name: str) -> None:
        """For a point, a line or a mask. It is passed over only if its class is not wanted."""
        if class_key(name.strip()) not in map(class_key, self.options.drop_classes):
            raise BadLabel(
                f"a {str(kind)[:30]} gives no box. Draw it as a box or a polygon, or leave its class out with "
                f"--config.data.drop_classes={name[:60]!r}."
            )
        self.add([0.0] * 8, name)  # to be counted and dropped with the rest of its class

    def add_outline(self, points: Any, name: str, difficult: bool = False) -> None:
        """Adds the current entry from [K, 2] in pixels. Four corners stay; others give their smallest rectangle."""
        ring = np.array(points, np.float64)
        if ring.ndim != 2 or ring.shape[1] != 2 or len(ring) < 3:
            raise BadLabel("the outline is not three or more [x, y] points. Draw it again, or delete it.")
        ring = ring[:-1] if len(ring) > 4 and (ring[0] == ring[-1]).all() else ring
        if len(ring) == 4:
            self.add(ring.ravel().tolist(), name, difficult)
        else:
            self.add(outline_to_quad(ring).ravel().tolist(), name, difficult, ring)

    def add(
        self, corners: Sequence[float], name: str, difficult: bool = False, outline: np.ndarray | None = None
    ) -> None:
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
        if (
            outline is not None and self.options.heading
        ):  # Its rectangle's order is chance, and must not pass for a front.
            corners = facing(corners, -math.pi / 2)
        self._rows.append((corners, name, difficult, self._line, outline))

    def objects(self) -> Objects:
        if not self._rows:
            return NO_OBJECTS
        corners, names, difficult, lines, outlines = zip(*self._rows, strict=True)
        quads = np.array(corners, np.float64).reshape(-1, 4, 2)
        return Objects(quads, names, np.array(difficult, bool), lines, outlines)


@contextmanager
def raising(path: Path) -> Iterator[LabelFile]:
    """For a file that nothing can go on without: its fault is raised as an InputError."""
    file = LabelFile(path, Problems())
    with file.reading():
        yield file
    file.problems.raise_errors()


def read_list(path: Path) -> list[tuple[int, str]]:
    """The entries of a file that lists images or classes, with their line numbers."""
    with raising(path) as file:
        return list(file.read_lines())
