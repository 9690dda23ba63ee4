"""The box of one object in an XML label file. An upright <bndbox> is taken only if nothing else gives a shape."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from data_pipeline.labels.objects import BadLabel, facing, parse_numbers
from data_pipeline.labels.shapes import SHAPE_WORD, TURN_WORD, turned_box, turned_rect

_DIOR_CORNERS = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_COORDINATE = re.compile(r"[xy](\d{1,6})")
_POINT = re.compile(r"(?:point|pt)\d*")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)")
_NOT_SHAPES = ("name", "part", "actions", "attributes")  # PASCAL VOC's parts have boxes of their own


def object_corners(element: Element, heading: bool = False) -> list[float]:
    """x1, y1, x2, y2, ...: from four corners, or else a rotated box, an outline, or an upright box.

    With `heading`, an HRSC2016 ship's begin at its bow, if that is marked.
    """
    if element.tag == "hrsc_object":
        cx, cy, *rest = _numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
        if heading and child_text(element, "header_x"):
            x, y = _numbers(element, "header_x", "header_y")
            return facing(turned_box(cx, cy, *rest), math.atan2(y - cy, x - cx))
        return turned_box(cx, cy, *rest)
    if child_text(element, "coordinate").lower() not in ("", "pixel"):
        raise BadLabel("the points are not in pixels. Export the labels in pixel coordinates.")
    holders = [element, *(inner for child in element if child.tag not in _NOT_SHAPES for inner in child.iter())]
    outlines = [outline for outline in map(_outline, holders) if outline is not None]
    if quads := [outline for outline in outlines if len(outline) == 4]:
        return quads[0].ravel().tolist()
    if (box := element.find("robndbox")) is not None:
        return _rotated_box(box, child_text(element, "name"))
    if outlines:
        return np.concatenate(outlines).ravel().tolist()
    for unknown in _unknown_shapes(element):
        raise BadLabel(
            f"<{unknown[:40]}> may give the box's angle or outline, in a form that is not known. Write the corners as "
            "<polygon> with <x1>, <y1> ... <x4>, <y4>; or delete it, if the upright box is the whole label."
        )
    if (box := element.find("bndbox")) is None:
        raise BadLabel("the object has no <robndbox>, <polygon>, <points> or <bndbox>. Give it a box, or delete it.")
    return turned_rect(*_numbers(box, *_UPRIGHT), *parse_numbers([attributes(element).get("rotation") or "0"]))


def child_text(element: Element, *paths: str) -> str:
    """The text at the first of `paths` that has any."""
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), "")


def attributes(element: Element) -> dict[str, str]:
    """The values that CVAT lists under an object's <attributes>, by name in lower case."""
    listed = element.iterfind("attributes/attribute")
    return {child_text(each, "name").lower(): child_text(each, "value") for each in listed}


def _outline(holder: Element) -> np.ndarray | None:
    """[K, 2]: the corners that an element's own children give, without a closing point. None if they give none."""
    indices = [int(found[1]) for child in holder if (found := _COORDINATE.fullmatch(child.tag))]
    points = [child for child in holder if _POINT.fullmatch(child.tag)]
    if any(child.tag in _DIOR_CORNERS for child in holder):
        values = _numbers(holder, *_DIOR_CORNERS)
    elif indices:
        numbered = range(min(1, *indices), max(indices) + 1)
        values = _numbers(holder, *(f"{axis}{index}" for index in numbered[: len(indices)] for axis in "xy"))
    elif len(points) > 1:
        values = [value for point in points for value in _point(point)]
    else:
        return None
    ring = np.reshape(values, (-1, 2))
    ring = ring[:-1] if len(ring) > 4 and (ring[0] == ring[-1]).all() else ring
    if len(ring) < 3 or (holder.tag == "points" and len(ring) != 4):  # FAIR1M's are always four
        raise BadLabel(f"<{holder.tag[:40]}> has {len(ring)} corner(s). Give it 4.")
    return ring


def _point(point: Element) -> list[float]:
    values = _numbers(point, "x", "y") if len(point) else parse_numbers((point.text or "").split(","))
    if len(values) != 2:
        raise BadLabel("a point is not `x,y`. Give it two numbers, with a point for decimals.")
    return values


def _rotated_box(box: Element, name: str) -> list[float]:
    """roLabelImg's angle is that of <w>. RSDD-SAR's ships list their long side first, as <h>, and have its angle."""
    cx, cy, width, height, angle = _numbers(box, "cx", "cy", "w", "h", "angle")
    if [child.tag for child in box] == ["cx", "cy", "h", "w", "angle"] and height > width:
        if name.lower() != "ship" or abs(angle) > math.pi / 2 + 1e-3:
            raise BadLabel(
                "<h> comes before <w>, which is not how roLabelImg writes it, so <angle> may be the direction of "
                "either. If it is that of <h>, as in RSDD-SAR, exchange the two tags' names; if not, put <w> first."
            )
        width, height = height, width
    return turned_box(cx, cy, width, height, angle)


def _unknown_shapes(element: Element) -> Iterator[str]:
    """The names of whatever, beside an upright box, looks like an angle or like coordinates."""
    box = element.find("bndbox")
    sides = [] if box is None else list(box)
    children = [child for child in (*element, *sides) if child is not box and child.tag not in _NOT_SHAPES + _UPRIGHT]
    fields = [
        (inner.tag, " ".join([*inner.itertext(), *inner.attrib.values()])) for c in children for inner in c.iter()
    ]
    fields += [*element.attrib.items(), *({} if box is None else box.attrib).items()]
    fields += [(name, value) for name, value in attributes(element).items() if name != "rotation"]
    for name, text in fields:
        numbers = [float(number) for number in _NUMBER.findall(text)]
        is_turned = TURN_WORD.search(name) and any(numbers)
        is_shape = SHAPE_WORD.search(name) and len(numbers) > 1
        is_only_numbers = len(numbers) >= 5 and max(numbers) > 1 and not re.search(r"[^\W\d]|\d[-:/]\d", text)
        if is_turned or is_shape or is_only_numbers:
            yield name


def _numbers(element: Element, *tags: str) -> list[float]:
    texts = [child_text(element, tag) for tag in tags]
    if "" in texts:
        raise BadLabel(f"<{tags[texts.index('')]}> is missing or empty. Fill it in, or delete the object.")
    return parse_numbers(texts)
