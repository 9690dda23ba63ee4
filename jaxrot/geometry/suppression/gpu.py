"""NMS on an accelerator: large blocks, each settled by many rounds over its overlap matrix, packed into bits.

Each check of a loop's condition waits for the host. So there is one loop, which most inputs never enter.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_BLOCK = 2048
_ROUNDS = 24  # in a trip. A block needs as many as its longest chain of boxes in which each decides the next.
_WORD = 32  # bits


def greedy(beats: Callable, table: jax.Array, group: jax.Array, threshold: jax.Array, count: jax.Array) -> jax.Array:
    """NMS over the first `count` of the sorted boxes in `table` [K, N] -> [N] bool."""
    size = len(group)
    block = min(_BLOCK, size + -size % _WORD)
    padding = (0, -size % block)
    table, group, threshold = jnp.pad(table, ((0, 0), padding)), jnp.pad(group, padding), jnp.pad(threshold, padding)
    places, slots, earlier = jnp.arange(len(group)), jnp.arange(block), len(group) - block
    block_at = functools.partial(lax.dynamic_slice_in_dim, slice_size=block, axis=-1)

    def settle(state: tuple, first: bool = False) -> tuple[jax.Array, jax.Array]:
        """Works on the block at `start`, and moves past it if it is settled. From `start` on, `keep` is a guess."""
        start, keep = state
        own_table, own_group, own_threshold = (block_at(x, start)[..., None] for x in (table, group, threshold))

        def beaten_by(other_table: jax.Array, other_group: jax.Array) -> jax.Array:  # [own, other]
            return beats(other_table[:, None], own_table, own_threshold) & (other_group == own_group)

        alive = start + slots < count
        if earlier and not first:
            kept = (keep & (places < start))[:earlier]
            alive &= ~(beaten_by(table[:, :earlier], group[:earlier]) & kept).any(axis=1)
        rivals = _pack(beaten_by(own_table[..., 0], own_group[:, 0]) & (slots < slots[:, None]))

        def improve(_: jax.Array, guesses: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return alive & (rivals & _pack(guesses[0]) == 0).all(axis=1), guesses[0]

        guess, before = lax.fori_loop(0, _ROUNDS, improve, (block_at(keep, start) & alive, alive), unroll=True)
        return start + block * (guess == before).all(), lax.dynamic_update_slice_in_dim(keep, guess, start, 0)

    return lax.while_loop(lambda state: state[0] < count, settle, settle((0, places < count), first=True))[1][:size]


def _pack(flags: jax.Array) -> jax.Array:
    """[..., 32 W] bool -> [..., W] uint32."""
    bits = flags.reshape(*flags.shape[:-1], -1, _WORD) * (np.uint32(1) << np.arange(_WORD, dtype=np.uint32))
    return bits.sum(axis=-1, dtype=jnp.uint32)
