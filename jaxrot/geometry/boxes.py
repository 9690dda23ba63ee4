"""Conversions between boxes, quadrilaterals, upright rectangles and angle conventions."""

import math

import jax
import jax.numpy as jnp

from data_pipeline.boxes import box_corners, least_rectangles, turn_vector
from jaxrot.geometry.arrays import Values, as_floats, columns, from_columns

QUARTER_TURN = math.pi / 2
MIN_SIDE = 1e-3  # in pixels
_box_corners = jax.jit(box_corners)


def floored_columns(boxes: jax.Array) -> tuple[jax.Array, ...]:
    """The five fields [...] of boxes [..., 5], with sides of at least MIN_SIDE: safe to divide by and take logs of."""
    x, y, w, h, angle = columns(boxes)
    return x, y, jnp.maximum(w, MIN_SIDE), jnp.maximum(h, MIN_SIDE), angle


def centre_in_frame(boxes: jax.Array, frames: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The centres of boxes [..., 5], measured from those of `frames` [..., 5] along their w and h axes."""
    return turn_vector(boxes[..., 0] - frames[..., 0], boxes[..., 1] - frames[..., 1], -frames[..., 4])


def wrap_angle(angle: Values, low: float = -QUARTER_TURN, period: float = math.pi) -> jax.Array:
    """`angle` moved by whole periods into [low, low + period)."""
    angle = as_floats(angle)
    wrapped = angle - period * jnp.floor((angle - low) / period)
    wrapped = jnp.where((wrapped < low) | (wrapped >= low + period), low, wrapped)  # rounding can overshoot either end
    return jnp.where((angle >= low) & (angle < low + period), angle, wrapped)


def swap_sides(boxes: jax.Array, where: jax.Array) -> jax.Array:
    """The same rectangles [..., 5], written as (cx, cy, h, w, θ + π/2) at `where` [...]."""
    x, y, w, h, angle = columns(boxes)
    return from_columns(x, y, jnp.where(where, h, w), jnp.where(where, w, h), angle + where * QUARTER_TURN)


def _long_edge(boxes: Values, low: float) -> jax.Array:
    boxes = as_floats(boxes, 5)
    *rest, angle = columns(swap_sides(boxes, boxes[..., 2] < boxes[..., 3]))
    return from_columns(*rest, wrap_angle(angle, low))


def to_le90(boxes: Values) -> jax.Array:
    """Any boxes [..., 5] -> the same rectangles with w ≥ h and θ in [−π/2, π/2)."""
    return _long_edge(boxes, -QUARTER_TURN)


def to_le135(boxes: Values) -> jax.Array:
    """Any boxes [..., 5] -> the same rectangles with w ≥ h and θ in [−π/4, 3π/4)."""
    return _long_edge(boxes, -QUARTER_TURN / 2)


def to_opencv(boxes: Values) -> jax.Array:
    """Any boxes [..., 5] -> the same rectangles with θ in (0, π/2]: OpenCV 4.5.1's form, in radians."""
    boxes = as_floats(boxes, 5)
    angle = -wrap_angle(-boxes[..., 4], -QUARTER_TURN, QUARTER_TURN)
    turns = jnp.round((angle - boxes[..., 4]) / QUARTER_TURN)
    return from_columns(*columns(swap_sides(boxes, turns % 2 == 1))[:4], angle)


def from_le135(boxes: Values) -> jax.Array:
    """le135 boxes [..., 5] -> le90."""
    return to_le90(boxes)


def from_opencv(boxes: Values) -> jax.Array:
    """Boxes [..., 5] of any OpenCV version, with the angle in radians -> le90."""
    return to_le90(boxes)


def box_to_quad(boxes: Values) -> jax.Array:
    """[..., 5] -> corners [..., 4, 2], clockwise on screen from the one that is top left when θ = 0."""
    return _box_corners(as_floats(boxes, 5))


def quad_to_box(quads: Values) -> jax.Array:
    """Four points [..., 4, 2], in any order -> the le90 rectangle of least area around them [..., 5]."""
    return _quad_to_box(as_floats(quads, 4, 2))


@jax.jit
def _quad_to_box(quads: jax.Array) -> jax.Array:
    return to_le90(least_rectangles(quads))


def enclosing_rect(boxes: Values) -> jax.Array:
    """[..., 5] -> the upright rectangles around them [..., 4]."""
    x, y, w, h, angle = columns(as_floats(boxes, 5))
    cos, sin = jnp.abs(jnp.cos(angle)), jnp.abs(jnp.sin(angle))
    half_w, half_h = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return from_columns(x - half_w, y - half_h, x + half_w, y + half_h)


def rect_to_box(rects: Values) -> jax.Array:
    """[..., 4] -> boxes [..., 5] with θ = 0, so w may be the shorter side."""
    x1, y1, x2, y2 = columns(as_floats(rects, 4))
    return from_columns((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, jnp.zeros_like(x1))
