"""Coders that write a box as its enclosing rect, and the places at which its corners touch that rect's sides."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrot.geometry.arrays import Values, as_floats, columns, from_columns
from jaxrot.geometry.boxes import (
    MIN_SIDE,
    enclosing_rect,
    floored_columns,
    quad_to_box,
    rect_to_box,
    to_opencv,
    wrap_angle,
)
from jaxrot.geometry.coders import RectCoder

_LEVEL = 0.1  # in pixels: Oriented R-CNN takes two corners to be level if they differ by no more


@dataclasses.dataclass(frozen=True)
class MidpointCoder:
    """Oriented R-CNN's six deltas from an upright anchor, over `stds`.

    Four are `RectCoder`'s for the enclosing rect. The others are the offsets of the top and the right corner from the
    midpoints of their sides, as shares of those. Both are 0 for a diamond, and ½ for an upright box.
    """

    stds: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0, 0.5, 0.5)
    # Judge for each offset alone whether the box is upright, as MMRotate does. Where the two verdicts differ, the top
    # and the right corner become opposite ends of one diagonal, and the box a line.
    mmrotate_ties: bool = False

    def encode(self, anchors: Values, boxes: Values) -> jax.Array:
        """Anchors [..., 4] and boxes [..., 5], which broadcast -> deltas [..., 6]."""
        top, right = _contacts(boxes, _LEVEL, each_alone=self.mmrotate_ties)
        upright = columns(RectCoder().encode(anchors, enclosing_rect(boxes)))
        return from_columns(*upright, top - 0.5, right - 0.5) / jnp.asarray(self.stds)

    def decode(self, anchors: Values, deltas: Values) -> jax.Array:
        """Anchors [..., 4] and deltas [..., 6], which broadcast -> le90 boxes [..., 5].

        The deltas give a parallelogram. Its shorter diagonal is stretched to match the other.
        """
        deltas = as_floats(deltas, 6) * jnp.asarray(self.stds)
        x, y, w, h, _ = floored_columns(rect_to_box(RectCoder().decode(anchors, deltas[..., :4])))
        along_top, along_right = columns(jnp.clip(deltas[..., 4:], -0.5, 0.5))
        corners = from_columns(along_top * w, -h / 2), from_columns(w / 2, along_right * h)
        lengths = [jnp.linalg.norm(corner, axis=-1, keepdims=True) for corner in corners]
        top, right = (corner * (jnp.maximum(*lengths) / own) for corner, own in zip(corners, lengths, strict=True))
        return _through_corners(from_columns(x, y), top, right, -top, -right)


@dataclasses.dataclass(frozen=True)
class GlidingCoder:
    """Gliding Vertex's five shares: four glides, and the box's area over that of its enclosing rect.

    A glide is how far along a side of the rect, clockwise, a corner lies: on the top, right, bottom and left. An
    upright box has glides of 1, and one with the least clockwise tilt has glides near 0. So above the area ratio
    `upright_ratio`, the glides are not trusted, and the box is the rect.
    """

    upright_ratio: float = 0.8
    least_area: bool = False  # decode to the least rectangle around the corners, and not to one from their distances

    def encode(self, boxes: Values) -> jax.Array:
        """Boxes [..., 5] -> shares [..., 5]."""
        top, right = _contacts(boxes, MIN_SIDE)
        # The rect less the box is four right triangles, of two sizes.
        return from_columns(top, right, top, right, 1 - (1 - top) * right - top * (1 - right))

    def decode(self, rects: Values, shares: Values) -> jax.Array:
        """Enclosing rects [..., 4] and shares [..., 5], which broadcast -> le90 boxes [..., 5]."""
        shares = as_floats(shares, 5)
        top, right, bottom, left = columns(jnp.where(shares[..., 4:] > self.upright_ratio, 1.0, shares[..., :4]) - 0.5)
        x, y, w, h, _ = columns(rect_to_box(rects))
        offsets = (top * w, -h / 2), (w / 2, right * h), (-bottom * w, h / 2), (-w / 2, -left * h)
        corners = [from_columns(*offset) for offset in offsets]
        if self.least_area:
            return quad_to_box(jnp.stack(corners, axis=-2)) + from_columns(x, y, *jnp.zeros(3))
        return _through_corners(from_columns(x, y), *corners)


def _contacts(boxes: Values, tolerance: float, each_alone: bool = False) -> tuple[jax.Array, jax.Array]:
    """How far along the top and the right side of their enclosing rects boxes [..., 5] touch them, clockwise: 0 to 1.

    Both are 1 for a box whose sides are within `tolerance` pixels of upright.
    """
    _, _, w, h, angle = floored_columns(to_opencv(boxes))
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    flat_top, flat_right = w * sin <= tolerance, h * sin <= tolerance
    if not each_alone:
        flat_top = flat_right = flat_top & flat_right
    top, right = h * sin / (w * cos + h * sin), w * sin / (w * sin + h * cos)
    return jnp.where(flat_top, 1.0, top), jnp.where(flat_right, 1.0, right)


def _through_corners(
    origin: jax.Array, top: jax.Array, right: jax.Array, bottom: jax.Array, left: jax.Array
) -> jax.Array:
    """Corners [..., 2], measured from `origin` [..., 2] -> le90 boxes [..., 5].

    Where they make no rectangle, the sides are those at the right corner, and the direction is that of one at the top.
    """
    first, second = (jnp.maximum(jnp.linalg.norm(end - right, axis=-1), MIN_SIDE) for end in (top, bottom))
    dx, dy = columns(jnp.where((first > second)[..., None], right, left) - top)
    x, y = columns(origin + (top + bottom) / 2)
    return from_columns(x, y, jnp.maximum(first, second), jnp.minimum(first, second), wrap_angle(jnp.arctan2(dy, dx)))
