"""Max-pooling, in forms whose gradient is elementwise: that of `lax.reduce_window` is slow on a CPU."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.target import current_target


def max_pool(x: jax.Array) -> jax.Array:
    """The maxima of 3 × 3 windows at stride 2, padded by one cell: [B, H, W, C] -> [B, ⌈H / 2⌉, ⌈W / 2⌉, C].

    Of equal values, the first in reading order takes the gradient.
    """
    if current_target().portable:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    return _pool_axis(_pool_axis(x, 2), 1)


def sliding_max(x: jax.Array, size: int) -> jax.Array:
    """The maximum of the window of an odd `size` around each cell: [B, H, W, C] -> the same."""
    reach = (size // 2,) * 2
    if current_target().portable:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1,) * 4, ((0, 0), reach, reach, (0, 0)))
    for axis in (2, 1):
        padded = jnp.pad(x, [reach if i == axis else (0, 0) for i in range(4)], constant_values=-jnp.inf)
        x, *others = (lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(size))
        for other in others:
            x = jnp.where(x >= other, x, other)
        x = lax.optimization_barrier(x)  # or each of the next windows' cells computes its own again
    return x


def _pool_axis(x: jax.Array, axis: int) -> jax.Array:
    def pad(x: jax.Array, before: int, after: int) -> jax.Array:
        widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.array(-jnp.inf, x.dtype), widths)

    pairs = pad(x, 0, x.shape[axis] % 2).reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    centre, after = jnp.unstack(pairs, axis=axis + 1)
    before = pad(after, 1, -1)
    best = jnp.where(before >= centre, before, centre)
    return jnp.where(best >= after, best, after)
