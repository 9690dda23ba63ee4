"""A pyramid's levels laid end to end, so that one gather can read from any of them."""

import dataclasses
import functools
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot.ops.cpu import blend as cpu_blend
from jaxrot.ops.gpu import blend as gpu_blend
from jaxrot.target import current_target, map_fused


@dataclasses.dataclass(frozen=True)
class Levels:
    """Where each level's cells lie among the T rows of a flattened pyramid."""

    shapes: tuple[tuple[int, int], ...]  # rows and columns, finest first
    strides: tuple[int, ...]

    @property
    def starts(self) -> np.ndarray:
        """[L + 1]: each level's first row, then T."""
        return np.cumsum([0, *(rows * columns for rows, columns in self.shapes)], dtype=np.int32)

    def lookup(self, level: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """The first row, height, width and stride of each entry of `level`."""
        table = jnp.asarray(np.column_stack([self.starts[:-1], self.shapes, self.strides]), jnp.int32)[level]
        return table[..., 0], table[..., 1], table[..., 2], table[..., 3]


def flatten_levels(features: Sequence[jax.Array], strides: Sequence[int]) -> tuple[jax.Array, Levels]:
    """L arrays [B, h, w, C] -> [B, T, C] and its layout."""
    cells = jnp.concatenate([x.reshape(x.shape[0], -1, x.shape[3]) for x in features], axis=1)
    return cells, Levels(tuple((x.shape[1], x.shape[2]) for x in features), tuple(strides))


def read_neighbourhoods(cells: jax.Array, levels: Levels, index: jax.Array) -> jax.Array:
    """The zero-padded 3 × 3 neighbourhoods of rows `index` [S] of `cells` [T, C], as [S, 3, 3, C]."""
    start, height, width, _ = levels.lookup(jnp.sum(index[:, None, None, None] >= levels.starts[1:], axis=-1))
    row, column = jnp.divmod(index[:, None, None] - start, width)
    row, column = row + np.arange(-1, 2)[:, None], column + np.arange(-1, 2)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return jnp.where(inside[..., None], cells.take(start + row * width + column, axis=0, mode="clip"), 0)


def blend_rows(cells: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """Weighted sums of rows: `cells` [T, C] with `index` and `weights` [R, P, K] -> [R, P, C].

    Only `cells` receives a gradient.
    """
    if current_target().portable:

        def read(index: jax.Array, weights: jax.Array) -> jax.Array:
            rows = cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return jnp.einsum("pk,pkc->pc", weights, rows).astype(cells.dtype)

        return map_fused(read, index, lax.stop_gradient(weights), block=4)
    form = gpu_blend if current_target().accelerator else cpu_blend
    return _blend(form, len(cells), cells, index, lax.stop_gradient(weights))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _blend(form: ModuleType, rows: int, cells: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    return form.gather(cells, index, weights)


def _blend_backward(
    form: ModuleType, rows: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, None, None]:
    def add(total: jax.Array, rois: tuple[jax.Array, ...]) -> jax.Array:
        index, weights, gradient = rois
        shares = weights[..., None] * gradient[..., None, :]
        return total.at[index].add(shares, mode="promise_in_bounds", wrap_negative_indices=False)

    zeros = jnp.zeros((rows, gradient.shape[-1]), jnp.result_type(gradient, saved[1]))
    return form.accumulate(add, zeros, (*saved, gradient)).astype(gradient.dtype), None, None


_blend.defvjp(lambda form, rows, cells, *reads: (_blend(form, rows, cells, *reads), reads), _blend_backward)
