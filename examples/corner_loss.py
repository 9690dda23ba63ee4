"""A box loss with a setting."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrot import geometry
from jaxrot.losses import BoxPairs, smooth_l1
from jaxrot.parts import NOT_NEGATIVE, setting


@dataclasses.dataclass(frozen=True)
class CornerLoss:
    """The mean smooth L1 distance between matching corners, in units of the target's √area."""

    knee: float = setting(0.1, NOT_NEGATIVE)  # `loss.options.knee`: the distance at which it turns linear

    def __call__(self, pairs: BoxPairs) -> jax.Array:
        size = jnp.sqrt(jnp.maximum(pairs.target[..., 2] * pairs.target[..., 3], 1))
        errors = (geometry.box_to_quad(pairs.pred) - geometry.box_to_quad(pairs.target)) / size[..., None, None]
        return smooth_l1(errors, self.knee).sum(axis=-1).mean(axis=-1)
