"""NMS on a CPU: small blocks, each checked against the boxes of its labels kept so far, then settled within itself.

The loops run only as far as there are valid and kept boxes.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.geometry.overlap import Frame

_BLOCK = 128
_SLAB = 1024  # kept boxes that are screened at once
_MANY = 4096  # above this many rotated boxes, screening out the distant ones pays


def greedy(beats: Callable, table: jax.Array, group: jax.Array, threshold: jax.Array, count: jax.Array) -> jax.Array:
    """NMS over the first `count` of the sorted boxes in `table` [K, N] -> [N] bool."""
    given = len(group)
    screen = len(table) == len(Frame._fields) and given > _MANY
    padding = (0, -given % (_SLAB if screen else _BLOCK))
    table, threshold = jnp.pad(table, ((0, 0), padding)), jnp.pad(threshold, padding)
    group = jnp.pad(group, padding, mode="edge")
    size, slots = len(group), jnp.arange(_BLOCK)
    block_at = functools.partial(lax.dynamic_slice_in_dim, slice_size=_BLOCK, axis=-1)

    def settle(index: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        keep, kept_table, kept_group, kept = state
        start = index * _BLOCK
        own_table, own_group, own_threshold = (block_at(array, start) for array in (table, group, threshold))

        def beaten_by(other_table: jax.Array, other_group: jax.Array, eligible: jax.Array) -> jax.Array:
            overlaps = beats(other_table[:, :, None], own_table[:, None, :], own_threshold)
            return overlaps & (other_group[:, None] == own_group) & eligible  # [other, own]

        first, last = jnp.sum((kept_group < own_group[0]) & (jnp.arange(size) < kept)), kept
        if screen:
            ranks = jnp.cumsum(_near(kept_table, first, kept, own_table))
            first, last = jnp.zeros_like(first), ranks[-1]

        def meet_kept(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            at, alive = carry
            index = jnp.searchsorted(ranks, at + slots + 1) if screen else at + slots
            beaten = beaten_by(kept_table[:, index], kept_group[index], (at + slots < last)[:, None])
            return at + _BLOCK, alive & ~beaten.any(0)

        _, alive = lax.while_loop(lambda carry: carry[0] < last, meet_kept, (first, start + slots < count))
        alive = _fixed_point(beaten_by(own_table, own_group, slots[:, None] < slots), alive)

        to = jnp.where(alive, kept + jnp.cumsum(alive) - 1, size)
        return (
            lax.dynamic_update_slice_in_dim(keep, alive, start, 0),
            kept_table.at[:, to].set(own_table, mode="drop"),
            kept_group.at[to].set(own_group, mode="drop"),
            kept + alive.sum(),
        )

    state = jnp.zeros(size, bool), jnp.zeros_like(table), jnp.zeros_like(group), jnp.zeros_like(count)
    return lax.fori_loop(0, -(-count // _BLOCK), settle, state)[0][:given]


def _near(table: jax.Array, first: jax.Array, last: jax.Array, own_table: jax.Array) -> jax.Array:
    """[N] bool: which of the boxes `first` to `last` of `table` [6, N] have a circumcircle that meets an own box's."""
    own = Frame(*own_table[:, :, None])
    own_radius = jnp.hypot(own.half_w, own.half_h)

    def screen(index: jax.Array, near: jax.Array) -> jax.Array:
        slab = Frame(*lax.dynamic_slice_in_dim(table, index * _SLAB, _SLAB, axis=1))
        meet = (slab.x - own.x) ** 2 + (slab.y - own.y) ** 2 <= (jnp.hypot(slab.half_w, slab.half_h) + own_radius) ** 2
        return lax.dynamic_update_slice_in_dim(near, meet.any(0), index * _SLAB, 0)

    slots = jnp.arange(table.shape[1])
    near = lax.fori_loop(first // _SLAB, -(-last // _SLAB), screen, jnp.zeros(len(slots), bool))
    return near & (slots >= first) & (slots < last)


def _fixed_point(beats: jax.Array, alive: jax.Array) -> jax.Array:
    """Solves "kept if alive and beaten by no kept box". `beats` [B, B] is triangular, so each round settles more."""

    def improve(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return alive & ~(beats & carry[0][:, None]).any(0), carry[0]

    return lax.while_loop(lambda carry: (carry[0] != carry[1]).any(), improve, (alive, jnp.zeros_like(alive)))[0]
