"""Box voting: the cells that learn one object each err in their own way, so their mean is better than the best one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot import geometry
from jaxrot.geometry.arrays import columns, from_columns
from jaxrot.losses.gaussian import hellinger_distance
from jaxrot.models.heads.exact.cells import Grid, decode
from jaxrot.models.heads.exact.matching import nearby_cells

_VOTERS = 8
_SHARPNESS = 4  # the power of a vote's agreement with the box, beside its score's square root
_OWN_WEIGHT = 1e-6  # keeps a box that no cell votes for


def vote(outputs: jax.Array, odds: jax.Array, grid: Grid, boxes: jax.Array) -> jax.Array:
    """Moves each of `boxes` [R, 5] to the mean box of the likeliest cells inside it.

    `outputs` [T, 48] and `odds` [T] are those of all cells.
    """
    index, inside = nearby_cells(boxes, grid)
    odds, best = lax.top_k(jnp.where(inside, odds[index], 0.0), _VOTERS)
    index, own = jnp.take_along_axis(index, best, axis=1), boxes[:, None]
    votes = decode(outputs[index], index, grid)
    x, y, w, h, angle = columns(votes)
    turn = angle - own[..., 4]
    agreement = (1 - hellinger_distance(votes, own)) * jnp.abs(jnp.cos(2 * turn))  # Gaussians miss a square's angle.
    weights = jnp.sqrt(odds / (1 + odds)) * agreement**_SHARPNESS

    turns = jnp.round(turn / (np.pi / 2))  # Each vote's sides are named as the box names them.
    w, h = jnp.where(turns % 2 == 0, w, h), jnp.where(turns % 2 == 0, h, w)
    total = weights.sum(axis=1) + _OWN_WEIGHT
    means = (
        start + jnp.sum(weights * (value - start[:, None]), axis=1) / total
        for start, value in zip(columns(boxes), (x, y, w, h, angle - turns * (np.pi / 2)), strict=True)
    )
    return geometry.to_le90(from_columns(*means))
