"""RoIAlign whose grid grows with an upright RoI, so that samples are at most a cell apart: mmcv's `sampling_ratio=0`.

A bin's mean is then a weighted sum over a block of cells, and each weight is a row's times a column's.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxrot.ops.gpu import blend as gpu_blend
from jaxrot.ops.levels import Levels
from jaxrot.ops.roi_align import POOLED_LEVELS, choose_level
from jaxrot.target import current_target

_NEAR = 4  # Samples are more than half a cell apart, so at most this many touch one cell.
_CHUNK, _PORTABLE_CHUNK = 4, 12  # cells of each bin that one turn of a CPU's loop reads


class _Axis(NamedTuple):
    """The rows, or the columns, that each of a RoI's bins reads. For several RoIs, their axis comes first."""

    offsets: jax.Array  # [G, size]: a row's and a column's add up to a cell of the flattened pyramid
    weights: jax.Array  # [G, size]
    used: jax.Array  # how many of the G are


_Blocks = tuple[_Axis, _Axis]


@dataclasses.dataclass(frozen=True)
class AdaptiveRoIAlign:
    """A point x of the image is read at x / stride − 0.5, as by mmcv's `aligned=True`. A RoI without area reads zero.

    A side is cut to √2 times its level's longer one, and on the finest level to that side. No proposal is so long.
    """

    size: int = 7  # bins a side
    finest_size: float = 56.0

    def __call__(self, cells: jax.Array, levels: Levels, boxes: jax.Array) -> jax.Array:
        """`cells` [T, C] and `boxes` [R, 5] with θ = 0 -> [R, size, size, C]. The boxes receive no gradient."""
        cx, cy, w, h = (lax.stop_gradient(boxes)[:, i] for i in range(4))
        level = choose_level(levels, w, h, self.finest_size)
        start, height, width, stride = levels.lookup(level)
        sides = np.max(levels.shapes[:POOLED_LEVELS], axis=1)
        longest = np.minimum(math.sqrt(2) * sides, sides[0])
        grids = np.ceil(longest / self.size).astype(int).tolist()

        def axis(centre: jax.Array, side: jax.Array, length: jax.Array) -> _Axis:
            side = jnp.minimum(side / stride, jnp.asarray(longest, jnp.float32)[level])
            return jax.vmap(functools.partial(self._axis, max(grids) + 1))(centre / stride - 0.5, side, length)

        rows = axis(cy, h, height)
        rows = rows._replace(offsets=start[:, None, None] + rows.offsets * width[:, None, None])
        most = self._largest_block(levels, grids) if current_target().accelerator else None
        return _pool(most, len(cells), cells, (rows, axis(cx, w, width)))

    def _axis(self, room: int, centre: jax.Array, side: jax.Array, length: jax.Array) -> _Axis:
        """One RoI's cells along an axis of `length`, in a table with `room` for so many."""
        step = side / self.size
        grid = jnp.ceil(step * (1 - 1e-6))  # A whole number must stay itself, however the division rounds.
        gap = jnp.where(grid > 0, step / jnp.maximum(grid, 1), 1.0)
        first = centre - side / 2 + step * np.arange(self.size, dtype=np.float32) + gap / 2  # each bin's first sample
        cell = jnp.floor(jnp.clip(first, 0, length - 1)) + np.arange(room, dtype=np.float32)[:, None]
        sample = jnp.maximum(jnp.ceil((cell - 1 - first) / gap), 0) + np.arange(_NEAR, dtype=np.float32)[:, None, None]
        position = first + sample * gap
        share = jnp.maximum(1 - jnp.abs(jnp.clip(position, 0, length - 1) - cell), 0)
        share = jnp.where((sample < grid) & (position >= -1) & (position <= length), share, 0)
        offsets = jnp.minimum(cell.astype(jnp.int32), length - 1)
        return _Axis(offsets, share.sum(axis=0) / jnp.maximum(grid, 1), grid.astype(jnp.int32) + 1)

    def _largest_block(self, levels: Levels, grids: list[int]) -> int:
        """The most cells that a bin can read. Below the top level its area is bounded, so a long one is narrow."""
        blocks = [(grids[-1] + 1) ** 2]
        for level, (stride, most) in enumerate(zip(levels.strides, grids[:-1], strict=False)):
            area = (2 ** (level + 1) * self.finest_size / stride / self.size) ** 2
            blocks += [(g + 1) * (min(g, int(area / max(g - 1, 1)) + 1) + 1) for g in range(1, most + 1)]
        return max(blocks)


def _reads(block: _Blocks, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cells at `places` [K] in each bin's block of one RoI, and their weights: both [K, size, size]."""
    rows, columns = block
    row = lax.div(places, columns.used)
    column = places - row * columns.used
    down, across = (
        [table.take(index, axis=0, mode="clip") for table in (axis.offsets, axis.weights)]
        for axis, index in ((rows, row), (columns, column))
    )
    weights = jnp.where((row < rows.used)[:, None], down[1], 0)[:, :, None] * across[1][:, None]
    return down[0][:, :, None] + across[0][:, None], weights


def _in_chunks(visit: Callable, total: jax.Array, block: _Blocks) -> jax.Array:
    """`visit(total, cells, weights)` on one RoI's reads, a few at a time, so that a small RoI costs little."""
    chunk = _PORTABLE_CHUNK if current_target().portable else _CHUNK

    def turn(number: jax.Array, total: jax.Array) -> jax.Array:
        return visit(total, *_reads(block, number * chunk + np.arange(chunk, dtype=np.int32)))

    return lax.fori_loop(0, (block[0].used * block[1].used + chunk - 1) // chunk, turn, total)


def _all_reads(blocks: _Blocks, most: int) -> list[jax.Array]:
    """The cells and weights [R, size, size, most] of all RoIs."""
    return [jnp.moveaxis(x, 1, -1) for x in jax.vmap(_reads, (0, None))(blocks, jnp.arange(most))]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(most: int | None, rows: int, cells: jax.Array, blocks: _Blocks) -> jax.Array:
    """An accelerator reads the `most` cells that any bin may need, all at once. For None, each RoI takes its own."""
    if most is not None:
        return gpu_blend.gather(cells, *_all_reads(blocks, most))

    @sequential_vmap  # or each image's loops would run as long as the other's
    def pool_image(cells: jax.Array, blocks: _Blocks) -> jax.Array:
        def read(index: jax.Array) -> jax.Array:
            return cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

        def add(total: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
            if current_target().portable:
                return total + jnp.einsum("kij,kijc->ijc", weights, read(index))
            return sum((read(i) * w[..., None] for i, w in zip(index, weights, strict=True)), total)

        size = blocks[0].weights.shape[-1]
        zeros = jnp.zeros((size, size, cells.shape[-1]), jnp.result_type(cells, blocks[0].weights))
        return lax.map(lambda block: _in_chunks(add, zeros, block).astype(cells.dtype), blocks)

    return pool_image(cells, blocks)


def _pool_backward(most: int | None, rows: int, blocks: _Blocks, gradient: jax.Array) -> tuple[jax.Array, None]:
    def add(total: jax.Array, index: jax.Array, weights: jax.Array, gradient: jax.Array) -> jax.Array:
        index = jnp.where(weights > 0, index, rows)  # Most places of the largest block are idle, and are skipped.
        return total.at[index].add(weights[..., None] * gradient, mode="drop", wrap_negative_indices=False)

    def zeros() -> jax.Array:
        return jnp.zeros((rows, gradient.shape[-1]), jnp.result_type(gradient, blocks[0].weights))

    def spread_at_once(index: jax.Array, weights: jax.Array) -> jax.Array:
        return add(zeros(), index, weights, gradient[..., None, :])

    @sequential_vmap
    def spread_image(blocks: _Blocks, gradient: jax.Array) -> jax.Array:
        def spread(total: jax.Array, roi: tuple[_Blocks, jax.Array]) -> tuple[jax.Array, None]:
            return _in_chunks(functools.partial(add, gradient=roi[1]), total, roi[0]), None

        return lax.scan(spread, zeros(), (blocks, gradient))[0]

    total = spread_image(blocks, gradient) if most is None else spread_at_once(*_all_reads(blocks, most))
    return total.astype(gradient.dtype), None


_pool.defvjp(lambda most, rows, cells, blocks: (_pool(most, rows, cells, blocks), blocks), _pool_backward)
