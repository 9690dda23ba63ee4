"""Layers for a CPU with bfloat16 instructions, which XLA uses for matrix products alone.

Factors are rounded to bfloat16, and sums stay in float32. A convolution's input is copied for each tap across, and its
output is summed over the taps down: the arithmetic of one product with all the taps, for less copying.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.target import current_target


def is_rounded(x: jax.Array) -> bool:
    """Whether a layer on `x` takes these forms, as `train.cpu_bfloat16` asks."""
    return current_target().bfloat16 and not current_target().accelerator and x.dtype == jnp.float32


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


def bfloat16_convolve_pairs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, I] and [2, 2, I, O] -> [B, H − 1, W − 1, O] float32, at stride 1 without padding."""
    pairs = jnp.concatenate([x[:, :, :-1], x[:, :, 1:]], axis=-1)
    matrix = kernel.transpose(1, 2, 0, 3).reshape(pairs.shape[-1], -1)
    above, below = jnp.split(bfloat16_matmul(pairs, matrix), 2, axis=-1)
    return above[:, :-1] + below[:, 1:]


@jax.custom_vjp
def bfloat16_matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """[..., I] and [I, O] -> [..., O] float32."""
    rows = x.reshape(-1, x.shape[-1]).astype(jnp.bfloat16)
    return _product(rows, matrix.astype(jnp.bfloat16)).reshape(*x.shape[:-1], -1)


def _matmul_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One factor of the matrix's gradient must be transposed, and that is the narrower."""
    x, matrix = saved
    is_narrowing = gradient.shape[-1] < x.shape[-1]
    narrow, wide = (y.reshape(-1, y.shape[-1]) for y in ((gradient, x) if is_narrowing else (x, gradient)))
    # Without the barrier, JAX 0.10 moves the last transposition into the product, which it then cannot run.
    outer = lax.optimization_barrier(bfloat16_matmul(_transposed(narrow), wide))
    return bfloat16_matmul(gradient, _transposed(matrix)), outer.T if is_narrowing else outer


def _transposed(matrix: jax.Array) -> jax.Array:
    """A copy in that order. XLA would rather relabel the axes, and then multiply in float32."""
    return lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])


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
bfloat16_matmul.defvjp(lambda *inputs: (bfloat16_matmul(*inputs), inputs), _matmul_backward)
