"""Halving and doubling maps of even sides. Both commute with quarter turns, and each is the other's gradient."""

import jax
import jax.numpy as jnp

from jaxrot.target import current_target


def halve(x: jax.Array) -> jax.Array:
    """The means of 2 × 2 blocks: [B, H, W, C] -> [B, H / 2, W / 2, C]."""
    return _block_sums(x) * 0.25


@jax.custom_vjp
def double(x: jax.Array) -> jax.Array:
    """Each cell four times: [B, H, W, C] -> [B, 2H, 2W, C]."""
    batch, height, width, channels = x.shape
    blocks = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, channels))
    return blocks.reshape(batch, 2 * height, 2 * width, channels)


@jax.custom_vjp
def _block_sums(x: jax.Array) -> jax.Array:
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    if not current_target().xla_cpu:
        return blocks.sum(axis=(2, 4))
    # A CPU reduces short axes slowly. Diagonals are added first, so that no turn changes the rounding.
    return (blocks[:, :, 0, :, 0] + blocks[:, :, 1, :, 1]) + (blocks[:, :, 0, :, 1] + blocks[:, :, 1, :, 0])


double.defvjp(lambda x: (double(x), None), lambda _, gradient: (_block_sums(gradient),))
_block_sums.defvjp(lambda x: (_block_sums(x), None), lambda _, gradient: (double(gradient),))
