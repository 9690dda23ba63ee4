"""3 × 3 convolution for a CPU with bfloat16 instructions, which XLA uses for matrix products alone.

Factors are rounded to bfloat16, and sums stay in float32. The input is copied for three taps across, and the output is
summed over three taps down: the arithmetic of one product with all nine, for a third of the copying.
"""

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_vjp
def bfloat16_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, I] and [3, 3, I, O] -> [B, H, W, O] float32, at stride 1 with one cell of zero padding."""
    matrix = kernel.transpose(1, 2, 0, 3).reshape(3 * x.shape[-1], -1).astype(jnp.bfloat16)
    above, level, below = jnp.split(_product(_across(x), matrix).reshape(*x.shape[:3], -1), 3, axis=-1)
    return _shift(above, 1, 1) + level + _shift(below, -1, 1)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    inputs, outputs = kernel.shape[2:]
    planes = lax.optimization_barrier(x.reshape(-1, inputs).T).astype(jnp.bfloat16).reshape(inputs, *x.shape[:3])
    down = jnp.concatenate([_shift(planes, step, 2) for step in (1, 0, -1)]).reshape(3 * inputs, -1)
    taps = _product(down, _across(gradient)).reshape(3, inputs, 3, outputs)[:, :, ::-1].swapaxes(1, 2)
    return bfloat16_convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3)), taps


def _across(x: jax.Array) -> jax.Array:
    """[B, H, W, C] -> each cell beside its left and right neighbours, [B · H · W, 3C] bfloat16."""
    x = lax.optimization_barrier(x.astype(jnp.bfloat16))  # or what comes before is computed three times
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    return jnp.concatenate([padded[:, :, tap : tap + x.shape[2]] for tap in range(3)], -1).reshape(-1, 3 * x.shape[-1])


def _shift(x: jax.Array, step: int, axis: int) -> jax.Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(step, -step, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)])


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.dot(a, b, preferred_element_type=jnp.float32)


bfloat16_convolve.defvjp(lambda *inputs: (bfloat16_convolve(*inputs), inputs), _backward)
