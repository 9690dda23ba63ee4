"""DOTA's text labels: `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, one object a line."""

import re

from data_pipeline.labels.objects import BadLabel, ClassFinder, LabelFile, parse_numbers

_V1_CLASSES = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
DOTA_CLASSES = {
    "dota-v1.0": _V1_CLASSES,
    "dota-v1.5": (*_V1_CLASSES, "container-crane"),
    "dota-v2.0": (*_V1_CLASSES, "container-crane", "airport", "helipad"),
}

# `gsd:0.12`, a comment or column names. Any other line must be an object, so that a damaged one is noticed.
_HEADER = re.compile(r"[a-z][a-z _]*:|#|x1\s", re.IGNORECASE)
_FLAG = re.compile(r"-?\d(\.0*)?")
_FRACTION = re.compile(r"-?\d*\.\d+")
_FORM = "Write `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, separated by spaces, or delete the line."
_YOLO_ADVICE = "If this is YOLO-OBB, add a classes.txt that names the classes in order, one a line."
_DOTA_NAMES = ClassFinder(DOTA_CLASSES["dota-v2.0"])


def dota_spelling(name: str) -> str:
    """One of DOTA's classes as DOTA spells it. Any other name is unchanged."""
    return _DOTA_NAMES.find(name) or name


def parse_dota(file: LabelFile) -> None:
    """Class names may hold spaces. The flag may be missing; any flag but 0 means difficult."""
    for number, line in file.read_lines():
        if _HEADER.match(line):
            continue
        with file.entry(number):
            fields = line.split()
            if len(fields) < 9:
                raise BadLabel(f"found {len(fields)} field(s) in {line[:60]!r}, not 9 or 10. {_FORM}")
            corners, words = parse_numbers(fields[:8]), fields[8:]
            flag = words.pop() if len(words) > 1 and _FLAG.fullmatch(words[-1]) else "0"
            if len(fields) == 9 and _FRACTION.fullmatch(fields[8]) and fields[0].isdigit():
                raise BadLabel(f"the class name is missing. {_YOLO_ADVICE} If not: {_FORM}")
            if _FRACTION.fullmatch(words[0]) or _FRACTION.fullmatch(words[-1]) or _is_shifted(words):
                raise BadLabel(f"{' '.join(words)[:60]!r} stands where the class name belongs. {_FORM}")
            file.add(corners, " ".join(words), float(flag) != 0)


def _is_shifted(words: list[str]) -> bool:
    """Whether a ninth number has been taken for the start of the name, or a lost line break for its middle."""
    if len(words) < 2:
        return False
    numbers = [word.lstrip("-").replace(".", "").isdigit() for word in words]
    return numbers[0] or sum(numbers) > 3
