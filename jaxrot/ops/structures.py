"""Padded arrays that travel with their mask. Leading batch axes are allowed on every field."""

from typing import NamedTuple

import jax

Scalars = dict[str, jax.Array]  # named loss terms or diagnostics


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
