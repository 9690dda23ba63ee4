"""The JSON that LabelMe and X-AnyLabeling save for each image. Its points are pixels, and already turned."""

import math

from data_pipeline.labels.objects import LabelFile, as_name, in_form_of, is_set, lines_of, parse_json
from data_pipeline.labels.shapes import turned_rect

_OUTLINES = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral")


def parse_labelme(file: LabelFile, width: int, height: int) -> None:
    """`width` and `height` are the image's (0: not known). A shape is one object, whatever its group or its score."""
    text = file.read_text()
    document = parse_json(text)
    with in_form_of("LabelMe"):
        shapes = list(document["shapes"])
    lines = lines_of(r'"points"\s*:', text, len(shapes))
    for number, (shape, line) in enumerate(zip(shapes, lines, strict=True), start=1):
        with file.entry(line, f"shape {number}"), in_form_of("LabelMe"):
            kind, points = (shape.get("shape_type") or "polygon").strip().lower(), shape["points"]
            name = as_name(shape["label"])
            flags = shape.get("flags") or {}
            difficult = is_set(shape.get("difficult")) or is_set(flags.get("difficult"))
            if kind == "rectangle" and len(points) == 2:  # opposite corners, in the order that they were clicked
                (left, right), (top, bottom) = (sorted(map(float, axis)) for axis in zip(*points, strict=True))
                file.add(turned_rect(left, top, right, bottom), name, difficult)
            elif kind == "circle":  # its centre, and a point on it
                (x, y), radius = points[0], math.dist(*points)
                file.add(turned_rect(x - radius, y - radius, x + radius, y + radius), name, difficult)
            elif kind in _OUTLINES:
                file.add_outline(points, name, difficult)
            else:
                file.refuse_shape(kind, name)
    file.check_size((document.get("imagewidth"), document.get("imageheight")), width, height)
