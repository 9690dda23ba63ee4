"""Depthwise convolution as a sum of shifted copies, which XLA fuses into one loop. Its own form is not vectorised."""

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_vjp
def convolve_by_shifts(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, C] and [k, k, 1, C] -> [B, H, W, C], at stride 1 with k // 2 cells of zero padding."""
    size, (_, height, width, _) = len(kernel), x.shape
    padded, taps = _padded(x, size), kernel.astype(_sum_type(x))
    products = [padded[:, i : i + height, j : j + width] * taps[i, j] for i in range(size) for j in range(size)]
    # Without the barriers, what comes before is computed for each tap, and the sum for each of its uses.
    return lax.optimization_barrier(sum(products[1:], products[0]).astype(x.dtype))


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    size, padded = len(kernel), _padded(x, len(kernel))

    def tap_gradient(tap: jax.Array) -> jax.Array:
        shifted = lax.dynamic_slice(padded, (tap * 0, tap // size, tap % size, tap * 0), x.shape)
        products = (shifted * gradient).reshape(-1, x.shape[-1])
        return jnp.ones(len(products), products.dtype) @ products  # quicker than a sum

    taps = lax.map(tap_gradient, jnp.arange(size * size))
    return convolve_by_shifts(gradient, kernel[::-1, ::-1]), taps.reshape(kernel.shape).astype(kernel.dtype)


def _padded(x: jax.Array, size: int) -> jax.Array:
    reach = (size // 2,) * 2
    return lax.optimization_barrier(jnp.pad(x.astype(_sum_type(x)), ((0, 0), reach, reach, (0, 0))))


def _sum_type(x: jax.Array) -> jnp.dtype:
    return jnp.promote_types(x.dtype, jnp.float32)


convolve_by_shifts.defvjp(lambda *inputs: (convolve_by_shifts(*inputs), inputs), _backward)
