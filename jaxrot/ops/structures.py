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
    headings: jax.Array | None = None  # [N] with `data.heading`: radians to the front, like θ; NaN if it has none


class Candidates(NamedTuple):
    """A head's scored boxes in one network input, before NMS. `best_dropped` and `ranked` ask for more room."""

    boxes: jax.Array  # [R, C, 5] le90, in input pixels; or [R, 1, 5] when the classes share a box
    scores: jax.Array  # [R, C]: from 0 to 1, and 0 in rows that hold nothing
    best_dropped: jax.Array | None = None  # []: the highest score of a box that a cap of the head's left out
    ranked: jax.Array | None = None  # []: if the rows are proposals, best first, and a cap cut more off: their number
    headings: jax.Array | None = None  # [R] radians towards the front, measured as θ is


class Detections(NamedTuple):
    """What a detector found in one network input, best first."""

    boxes: jax.Array  # [K, 5] le90, in input pixels
    scores: jax.Array  # [K]
    labels: jax.Array  # [K] int32
    valid: jax.Array  # [K] bool
    capped: jax.Array  # [] bool: a cap on proposals, candidates or detections cut off likely objects
    headings: jax.Array | None = None  # [K] radians: the side of the box that best faces this way is its front
