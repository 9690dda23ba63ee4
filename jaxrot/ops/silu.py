"""A norm's last step together with SiLU, in a form that keeps only its input for the gradient."""

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_vjp
def scaled_silu(x: jax.Array, gain: jax.Array, shift: jax.Array) -> jax.Array:
    """SiLU(x · gain + shift) of `x` [..., C], in its own type, but computed in that of `gain` and `shift` [C]."""
    return jax.nn.silu(x * gain + shift).astype(x.dtype)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, ...]:
    # Without the barrier, the compiler keeps the forward pass's sigmoids, which costs more than computing them again.
    (x, gain, shift), gradient = lax.optimization_barrier((saved, gradient))
    scaled = x * gain + shift
    sigmoid = jax.nn.sigmoid(scaled)
    slope = gradient * sigmoid * (1 + scaled * (1 - sigmoid))
    sums = (jnp.sum(each.reshape(-1, len(gain)), axis=0) for each in (slope * x, slope))
    return (slope * gain).astype(x.dtype), *sums


scaled_silu.defvjp(lambda *inputs: (scaled_silu(*inputs), inputs), _backward)
