"""XML labels: HRSC2016, DIOR-R, FAIR1M and roLabelImg. Each object's own tags say which of them it is."""

import codecs
import math
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from data_pipeline.labels.objects import BadLabel, LabelFile, parse_numbers

_DIOR_CORNERS = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "2": True, "true": True}


def parse_xml(file: LabelFile, width: int, height: int) -> None:
    """`width` and `height` are the image's (0: not known), to compare with the size that the file states."""
    root, lines = _parse_tree(file.read_bytes())
    if root.tag not in ("annotation", "hrsc_image"):
        raise BadLabel(f"<{root.tag}> does not begin HRSC2016, DIOR-R, FAIR1M or roLabelImg labels. Export one.", 1)
    for element in root.iter("hrsc_object" if root.tag == "hrsc_image" else "object"):
        with file.entry(lines[element]):
            name = "ship" if element.tag == "hrsc_object" else _text(element, "name", "possibleresult/name")
            flag = _text(element, "difficult").lower()
            if flag not in _FLAGS:
                raise BadLabel(f"<difficult> is {flag[:20]!r}. Write 0 or 1.")
            file.add(_corners(element), name, _FLAGS[flag])

    stated = _text(root, "size/width", "img_sizewidth"), _text(root, "size/height", "img_sizeheight")
    if width and all(side.isdecimal() and side != "0" for side in stated) and stated != (str(width), str(height)):
        message = (
            f"the labels are for {stated[0]} × {stated[1]} pixels, but the image has {width} × {height}. "
            "If it was resized or turned after labelling, restore the original."
        )
        file.problems.warning("image of another size", file.path, None, message)


def _corners(element: Element) -> list[float]:
    if element.tag == "hrsc_object":
        return _box_corners(*_numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"))
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_CORNERS[0]) is not None:
            return _numbers(box, *_DIOR_CORNERS)
        return _box_corners(*_numbers(box, "cx", "cy", "w", "h", "angle"))
    if points := [parse_numbers((point.text or "").split(",")) for point in element.iterfind("points/point")]:
        if _text(element, "coordinate").lower() not in ("", "pixel") or any(len(point) != 2 for point in points):
            raise BadLabel("a point is not `x,y` in pixels. Export the labels in pixel coordinates.")
        is_closed = len(points) == 5 and points[0] == points[-1]
        return [value for point in (points[:4] if is_closed else points) for value in point]
    if (box := element.find("bndbox")) is not None:
        left, top, right, bottom = _numbers(box, "xmin", "ymin", "xmax", "ymax")
        return [left, top, right, top, right, bottom, left, bottom]
    raise BadLabel("the object has no <robndbox>, <points> or <bndbox>. Give it a box, or delete it.")


def _box_corners(cx: float, cy: float, width: float, height: float, angle: float) -> list[float]:
    """The angle is in radians, clockwise on screen."""
    if not abs(angle) <= 4 * math.pi:
        raise BadLabel(f"the angle {angle:g} is not in radians. Multiply degrees by π / 180.")
    cos, sin = math.cos(angle), math.sin(angle)
    offsets = [(x * width / 2, y * height / 2) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [value for x, y in offsets for value in (cx + x * cos - y * sin, cy + x * sin + y * cos)]


def _text(element: Element, *paths: str) -> str:
    """The text at the first of `paths` that has any."""
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), "")


def _numbers(element: Element, *tags: str) -> list[float]:
    texts = [_text(element, tag) for tag in tags]
    if "" in texts:
        raise BadLabel(f"<{tags[texts.index('')]}> is missing or empty. Fill it in, or delete the object.")
    return parse_numbers(texts)


def _parse_tree(content: bytes) -> tuple[Element, dict[Element, int]]:
    """The tree, with tags in lower case, and the line of each element, which ElementTree alone does not keep."""
    body = content.removeprefix(codecs.BOM_UTF8).lstrip()
    skipped = content.count(b"\n", 0, len(content) - len(body))
    builder, parser = TreeBuilder(), expat.ParserCreate()
    lines: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag.lower(), {})] = skipped + parser.CurrentLineNumber

    def refuse_entity(*declaration: object) -> None:
        raise BadLabel("labels may not declare XML entities. Delete the DOCTYPE.", skipped + parser.CurrentLineNumber)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(body, True)
    except BadLabel:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two: an encoding that expat lacks
        reason = str(error).partition(":")[0]
        message = f"this is not valid XML ({reason}). Mend it, and save it as UTF-8."
        raise BadLabel(message, skipped + parser.CurrentLineNumber) from None
    return builder.close(), lines
