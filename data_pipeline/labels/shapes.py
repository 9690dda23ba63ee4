"""The corners of the shapes that labelling tools draw. Each begins with the top edge of the shape before its turn."""

import math
import re

import numpy as np

from data_pipeline.boxes import box_corners
from data_pipeline.labels.objects import BadLabel

# In the name of a field that may hold an angle, or coordinates.
TURN_WORD = re.compile(r"(?:^|[^a-z]|r)(?:ang(?:le)?|rot(?:ation|ated?)?|theta|degrees?|radians?|yaw)(?![a-z])")
SHAPE_WORD = re.compile(r"box|obb|poly|quad|rect|corner|vert(?:ex|ices)|points|coord|contour|segm(?!ented)|mask")


def turned_box(cx: float, cy: float, width: float, height: float, angle: float) -> list[float]:
    """x1, y1, ..., x4, y4. The angle is in radians, clockwise on screen."""
    if not abs(angle) <= 4 * math.pi:
        raise BadLabel(f"the angle {angle:g} is not in radians. Multiply degrees by π / 180.")
    with np.errstate(invalid="ignore", over="ignore"):  # `LabelFile.add` refuses corners that are not finite
        return box_corners(np.array([cx, cy, width, height, angle], np.float64)).ravel().tolist()


def turned_rect(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> list[float]:
    """An upright box, turned clockwise about its centre. CVAT writes its boxes so, in every format."""
    if not degrees:
        return [left, top, right, top, right, bottom, left, bottom]
    return turned_box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees % 360))
