"""Padded arrays that travel with their mask. Leading batch axes are allowed on every field."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

KEYS_PER_IMAGE = 8  # the independent random keys that a head is given


class Mean(NamedTuple):
    """A mean over a batch, not yet divided: a head sees only one device's share of one micro-batch.

    The step adds up the totals and the counts of all shares. A count carries no gradient.
    """

    total: ArrayLike  # []
    count: ArrayLike  # type: ignore[assignment]  # []

    @property
    def value(self) -> jax.Array:
        """The mean, or the total if nothing was counted."""
        return jnp.divide(self.total, jnp.maximum(self.count, 1))


Means = dict[str, Mean]  # named loss terms or diagnostics


class Targets(NamedTuple):
    """An image's objects. Slots that are not `valid` may be anywhere and hold anything, NaN included."""

    boxes: jax.Array  # [N, 5] le90
    labels: jax.Array  # [N] int32
    valid: jax.Array  # [N] bool


class Detections(NamedTuple):
    """What a detector found in one network input, best first."""

    boxes: jax.Array  # [K, 5] le90, in input pixels
    scores: jax.Array  # [K]
    labels: jax.Array  # [K] int32
    valid: jax.Array  # [K] bool
    capped: jax.Array  # [] bool: a cap on proposals, candidates or detections cut off likely objects
