"""YOLO-OBB labels: `index x1 y1 x2 y2 x3 y3 x4 y4`, with corners as shares of the image's width and height."""

import re
from collections.abc import Mapping

from data_pipeline.labels.objects import BadLabel, LabelFile, parse_numbers

_REACH = 10  # Corners may hang off the image, as those of cut objects do. Beyond this many images they are pixels.
_ROW = re.compile(rb"\s*\d+(?:\.0*)?(?:[ \t]+[-+]?(?:[01](?:\.\d*)?|\.\d+|\d(?:\.\d*)?e-\d+)(?:e\+0+)?){4,}\s*", re.I)


def has_yolo_rows(start: bytes) -> bool:
    """Whether a text file's first bytes have an index followed by shares, which no line of DOTA's has."""
    return any(map(_ROW.fullmatch, start.removeprefix(b"\xef\xbb\xbf").splitlines()))


def parse_yolo(file: LabelFile, names: Mapping[int, str], width: int, height: int) -> None:
    """`names` gives each index's class, as data.yaml or classes.txt does."""
    for number, line in file.read_lines():
        if line.startswith("#"):
            continue
        with file.entry(number):
            fields = line.split()
            if len(fields) != 9:
                raise BadLabel(
                    f"found {len(fields)} field(s) in {line[:60]!r}, not 9. Write `index x1 y1 x2 y2 x3 y3 x4 y4`, "
                    "separated by spaces: export the labels as YOLO-OBB, not as upright boxes or outlines."
                )
            index, *shares = parse_numbers(fields)
            if not index.is_integer() or int(index) not in names:
                raise BadLabel(f"the class index {fields[0][:20]} is not in the class list. Correct it, or add it.")
            if any(abs(share) > _REACH for share in shares):
                raise BadLabel("the corners look like pixels. Divide them by the image's width and height.")
            file.add([share * side for share, side in zip(shares, (width, height) * 4, strict=True)], names[int(index)])
