"""Boxes as the deltas that a network regresses from priors (anchors or RoIs), and back."""

import dataclasses
import math
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp

from data_pipeline.boxes import turn_vector
from jaxrot.geometry.arrays import Values, as_floats, columns, from_columns
from jaxrot.geometry.boxes import (
    QUARTER_TURN,
    enclosing_rect,
    floored_columns,
    rect_to_box,
    swap_sides,
    to_le90,
    to_le135,
    to_opencv,
    wrap_angle,
)

MAX_LOG_RATIO = -math.log(0.016)  # a decoded side is within 62.5 times its prior's

# Each convention's form of the priors, and of the boxes. MMRotate's leave a prior's sides as they are named.
CONVENTIONS: dict[str, tuple[Callable[[jax.Array], jax.Array], ...]] = {
    "le90": (to_le90, to_le90),
    "opencv": (to_opencv, to_opencv),
    "le135": (lambda priors: from_columns(*columns(priors)[:4], wrap_angle(priors[..., 4], -math.pi / 4)), to_le135),
    "oc": (lambda priors: priors, to_opencv),
    "oc_1x": (lambda priors: priors, lambda boxes: _mirrored(to_opencv(_mirrored(boxes)))),  # θ in [−π/2, 0)
}


def _mirrored(boxes: jax.Array) -> jax.Array:
    return from_columns(*columns(boxes)[:4], -boxes[..., 4])


class Coder(Protocol):
    """What RoI stages and box losses ask of a coder. `BoxCoder` describes each method. Every array is [..., 5]."""

    @property
    def units(self) -> tuple[float, ...]: ...
    def align(self, priors: Values) -> jax.Array: ...
    def match(self, priors: Values, boxes: Values) -> jax.Array: ...
    def encode(self, priors: Values, boxes: Values) -> jax.Array: ...
    def move(self, priors: Values, deltas: Values) -> jax.Array: ...
    def decode(self, priors: Values, deltas: Values) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class BoxCoder:
    """Codes a box as (Δx / w, Δy / h, ln w ratio, ln h ratio, Δθ / angle_divisor) / stds, relative to a prior.

    A box that equals its prior codes to zero, but under MMRotate's conventions only if the prior is in that form.
    """

    stds: tuple[float, ...] = (1.0,) * 5
    angle_divisor: float = 1.0
    edge_swap: bool = True  # name the box's sides so that |Δθ| ≤ π/4
    project: bool = True  # Δx and Δy run along the prior's own axes
    convention: str = "le90"  # without edge_swap, one of CONVENTIONS

    def __post_init__(self) -> None:
        if self.convention not in CONVENTIONS:
            raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, not {self.convention!r}")
        object.__setattr__(self, "stds", tuple(self.stds))

    @property
    def units(self) -> tuple[float, ...]:
        """What each delta is multiplied by to give a share of a side, a log ratio or radians."""
        return (*self.stds[:4], self.stds[4] * self.angle_divisor)

    def align(self, priors: Values) -> jax.Array:
        """The priors [..., 5] with their sides named as the deltas name them."""
        priors = as_floats(priors, 5)
        return priors if self.edge_swap else CONVENTIONS[self.convention][0](priors)

    def match(self, priors: Values, boxes: Values) -> jax.Array:
        """The boxes [..., 5] with the sides and angle that their deltas describe."""
        prior_angle, boxes = self.align(priors)[..., 4], as_floats(boxes, 5)
        if self.edge_swap:
            turn = boxes[..., 4] - prior_angle
            boxes = swap_sides(boxes, jnp.abs(wrap_angle(turn)) >= jnp.abs(wrap_angle(turn + QUARTER_TURN)))
        else:
            boxes = CONVENTIONS[self.convention][1](boxes)
            if self.convention in ("opencv", "oc", "oc_1x"):
                return boxes
        low = -math.pi / 4 if self.convention == "le135" and not self.edge_swap else -QUARTER_TURN
        *rest, angle = columns(boxes)
        return from_columns(*rest, prior_angle + wrap_angle(angle - prior_angle, low))

    def encode(self, priors: Values, boxes: Values) -> jax.Array:
        """Priors [..., 5] and boxes [..., 5], which broadcast -> deltas [..., 5]."""
        px, py, pw, ph, prior_angle = floored_columns(self.align(priors))
        x, y, w, h, angle = floored_columns(self.match(priors, boxes))
        dx, dy = turn_vector(x - px, y - py, -prior_angle) if self.project else (x - px, y - py)
        deltas = from_columns(dx / pw, dy / ph, jnp.log(w / pw), jnp.log(h / ph), angle - prior_angle)
        return deltas / jnp.asarray(self.units)

    def move(self, priors: Values, deltas: Values) -> jax.Array:
        """The priors [..., 5] moved by deltas [..., 5]. Sides and angle keep the meaning they have in `match`."""
        px, py, pw, ph, prior_angle = floored_columns(self.align(priors))
        dx, dy, dw, dh, turn = columns(as_floats(deltas, 5) * jnp.asarray(self.units))
        dx, dy = turn_vector(dx * pw, dy * ph, prior_angle) if self.project else (dx * pw, dy * ph)
        grow_w, grow_h = (jnp.exp(jnp.clip(ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO)) for ratio in (dw, dh))
        return from_columns(px + dx, py + dy, pw * grow_w, ph * grow_h, prior_angle + turn)

    def decode(self, priors: Values, deltas: Values) -> jax.Array:
        """Priors [..., 5] and deltas [..., 5], which broadcast -> le90 boxes [..., 5]."""
        return to_le90(self.move(priors, deltas))


@dataclasses.dataclass(frozen=True)
class RectCoder:
    """Codes an upright rectangle as (Δx / w, Δy / h, ln w ratio, ln h ratio), relative to a prior."""

    def encode(self, priors: Values, rects: Values) -> jax.Array:
        """Priors [..., 4] and rects [..., 4], which broadcast -> deltas [..., 4]."""
        return BoxCoder(project=False).encode(rect_to_box(priors), rect_to_box(rects))[..., :4]

    def decode(self, priors: Values, deltas: Values) -> jax.Array:
        """Priors [..., 4] and deltas [..., 4], which broadcast -> rects [..., 4]."""
        parts = columns(as_floats(deltas, 4))
        return enclosing_rect(BoxCoder(project=False).move(rect_to_box(priors), from_columns(*parts, jnp.zeros(()))))
