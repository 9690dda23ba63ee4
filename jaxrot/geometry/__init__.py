"""Oriented boxes: conversions, exact IoU, NMS and coders. Everything here works under jit, vmap and on NumPy input.

A box is (cx, cy, w, h, θ) in pixels and radians. x runs right and y down, and the w axis points along (cos θ, sin θ),
so a positive θ is clockwise on screen. A quad is four (x, y) corners. A rect is an upright (x1, y1, x2, y2).
"""

from jaxrot.geometry.boxes import (
    box_to_quad,
    enclosing_rect,
    from_le135,
    from_opencv,
    quad_to_box,
    rect_to_box,
    swap_sides,
    to_le90,
    to_le135,
    to_opencv,
    wrap_angle,
)
from jaxrot.geometry.coders import BoxCoder, Coder, RectCoder
from jaxrot.geometry.inscribed import GlidingCoder, MidpointCoder
from jaxrot.geometry.overlap import iou, pairwise_iou, rect_iou
from jaxrot.geometry.suppression import nms, rect_nms

__all__ = [
    "BoxCoder",
    "Coder",
    "GlidingCoder",
    "MidpointCoder",
    "RectCoder",
    "box_to_quad",
    "enclosing_rect",
    "from_le135",
    "from_opencv",
    "iou",
    "nms",
    "pairwise_iou",
    "quad_to_box",
    "rect_iou",
    "rect_nms",
    "rect_to_box",
    "swap_sides",
    "to_le90",
    "to_le135",
    "to_opencv",
    "wrap_angle",
]
