"""What a box loss is given, and what it may give back."""

import dataclasses
from typing import NamedTuple

import jax

from jaxrot.geometry import Coder


@dataclasses.dataclass(frozen=True)
class BoxPairs:
    """Predictions beside their targets, both as boxes in input pixels and as deltas. Every array is [..., 5].

    The boxes are not put in le90: w and h of `pred` are the sides that the coder compares with w and h of `target`.
    """

    pred: jax.Array
    target: jax.Array
    deltas: jax.Array  # the network's output
    target_deltas: jax.Array
    priors: jax.Array  # the anchors or RoIs
    coder: Coder
    progress: jax.Array | float  # the share of training that is done

    @property
    def residual(self) -> jax.Array:
        """Predicted minus target deltas."""
        return self.deltas - self.target_deltas


class Parts(NamedTuple):
    """A loss as three terms [...] to be added. The centre and size gates need this form."""

    centre: jax.Array
    size: jax.Array
    angle: jax.Array
    swapped: jax.Array | bool = False  # where the size gate compares w with the target's h, and h with its w

    @classmethod
    def of(cls, terms: jax.Array) -> "Parts":
        """From one term for each of x, y, w, h and θ [..., 5]."""
        return cls(terms[..., 0] + terms[..., 1], terms[..., 2] + terms[..., 3], terms[..., 4])

    @property
    def total(self) -> jax.Array:
        return self.centre + self.size + self.angle
