"""Ordinary dense layers on features in a box's own frame, made indifferent to which way round the box is written.

θ and θ + π are one box, and a quarter turn of the image can exchange them. So the layers read both ways round. The sum
of the two readings gives what a half turn keeps, and their difference what it reverses.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike

from jaxrot.ops.cpu.bfloat16 import bfloat16_matmul, is_rounded
from jaxrot.ops.roi_align import ORIENTATIONS
from jaxrot.ops.structures import Mean


class Reading(NamedTuple):
    even: jax.Array  # [..., hidden]: the same after a half turn of the frame
    odd: jax.Array  # [..., hidden]: negated by it


class BothWays(nn.Module):
    """Its first layer, which has most of the weights, costs no more than it would one way round."""

    hidden: int
    layers: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> Reading:
        """`x` is [..., bins, C]: a square's bins row by row, with orientations counted from the frame's own."""
        fields = x.reshape(*x.shape[:-1], -1, 2, ORIENTATIONS // 2)
        near, far = (half.reshape(*x.shape[:-2], -1) for half in (fields[..., 0, :], fields[..., ::-1, :, 1, :]))

        def dense(name: str, x: jax.Array, use_bias: bool = True) -> jax.Array:
            initializer = nn.initializers.xavier_uniform()
            return nn.Dense(self.hidden, use_bias, self.dtype, kernel_init=initializer, dot_general=_dot, name=name)(x)

        even, odd = dense("fc1_even", (near + far) * 0.5), dense("fc1_odd", (near - far) * 0.5, use_bias=False)
        both = nn.relu(jnp.stack([even + odd, even - odd]))
        for number in range(2, self.layers + 1):
            both = nn.relu(dense(f"fc{number}", both))
        return Reading((both[0] + both[1]) * 0.5, (both[0] - both[1]) * 0.5)


def _dot(x: jax.Array, kernel: jax.Array, *axes: Any, **options: Any) -> jax.Array:
    return bfloat16_matmul(x, kernel) if is_rounded(x) else jax.lax.dot_general(x, kernel, *axes, **options)


def output_layer(features: int, spread: float, name: str, use_bias: bool = True) -> nn.Module:
    """In float32. One on an odd reading must have no bias."""
    return nn.Dense(features, use_bias, kernel_init=nn.initializers.normal(spread), name=name)


def front_logits(reading: Reading) -> jax.Array:
    """Logits [..., 4] that the front lies at θ, θ + π/2, θ + π or θ + 3π/2. Call it in a compact method."""
    towards, ends = output_layer(2, 0.01, "fronts", False)(reading.odd), output_layer(2, 0.01, "ends")(reading.even)
    return jnp.concatenate([ends + towards, ends - towards], axis=-1)


def front_loss(logits: jax.Array, angles: jax.Array, headings: jax.Array, weights: jax.Array) -> Mean:
    """The cross-entropy of `logits` [..., 4] in frames at `angles` [...], against the sides that face `headings`."""
    weights = jnp.where(jnp.isnan(headings), 0.0, weights)
    side = jnp.round(jnp.nan_to_num(headings - angles) / (np.pi / 2)).astype(jnp.int32) % 4
    return Mean(jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, side)), weights.sum())


def to_headings(logits: jax.Array, angles: jax.Array) -> jax.Array:
    """The directions [...] of the likeliest fronts."""
    return angles + jnp.argmax(logits, axis=-1) * (np.pi / 2)
