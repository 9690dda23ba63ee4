"""Detections as the one XML file that CVAT imports as "CVAT 1.1"."""

from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from data_pipeline.boxes import box_corners
from jaxrot.inference.drawing import class_colour
from jaxrot.inference.image_predictions import ImagePredictions

_SQUARENESS = 0.01  # pixels by which a rectangle's corners may be off


def image_part(found: ImagePredictions) -> dict:
    """An image's size and shapes: rotated boxes whose top is the first edge, and polygons for what is no rectangle."""
    top, side = found.quads[:, 1] - found.quads[:, 0], found.quads[:, 2] - found.quads[:, 1]
    centres, sizes = found.quads.mean(1), np.linalg.norm([top, side], axis=-1).T
    angles = np.arctan2(top[:, 1], top[:, 0])
    errors = np.abs(box_corners(np.column_stack([centres, sizes, angles])) - found.quads).max((1, 2))
    rects, degrees = np.hstack([centres - sizes / 2, centres + sizes / 2]), np.degrees(angles).round(4) % 360
    shapes = []
    for k, label in enumerate(found.labels.tolist()):
        common = f'label={quoteattr(found.classes[label])} source="auto" occluded="0" z_order="0"'
        if errors[k] < _SQUARENESS:
            corners = 'xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"'.format(*rects[k])
            shapes.append(f'    <box {common} {corners} rotation="{degrees[k]:.4f}"/>\n')
        else:
            points = ";".join(f"{x:.2f},{y:.2f}" for x, y in found.quads[k])
            shapes.append(f'    <polygon {common} points="{points}"/>\n')
    return {"size": found.size, "shapes": "".join(shapes)}


def annotations(parts: Mapping[str, dict], classes: Sequence[str]) -> str:
    """The file, from each image's `image_part` by its path. The images are numbered as CVAT sorts them."""
    labels = [
        f"        <label><name>{escape(name)}</name><color>{class_colour(k)}</color><type>any</type></label>\n"
        for k, name in enumerate(classes)
    ]
    images = [
        f'  <image id="{k}" name={quoteattr(place)} width="{part["size"][0]}" height="{part["size"][1]}">\n'
        f"{part['shapes']}  </image>\n"
        for k, (place, part) in enumerate(sorted(parts.items()))
    ]
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta>\n    <task>\n'
        f"      <size>{len(images)}</size>\n      <mode>annotation</mode>\n      <labels>\n{''.join(labels)}"
        f"      </labels>\n    </task>\n  </meta>\n{''.join(images)}</annotations>\n"
    )
