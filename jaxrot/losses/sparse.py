"""A loss over the few positives among very many anchors, at a cost that follows the positives."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.target import current_target

Terms = tuple[jax.Array, dict[str, jax.Array]]

# Positives of each image at a time. An accelerator waits for the host after each chunk, so it takes few.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 512, 8192
_ALL_AT_ONCE = 2**18  # up to this many anchors an image, an accelerator takes them all, and needs no loop


def sum_over_positives(
    loss: Callable[[jax.Array, jax.Array, jax.Array], Terms], deltas: jax.Array, positive: jax.Array, chunk: int = 0
) -> Terms:
    """The sums of a loss and of its diagnostics over all of `positive` [B, M], differentiable in `deltas` [B, M, D].

    `loss(index [B, K], deltas [B, K, D], real [B, K])` gives values [B, K] that are 0 where not `real`.
    It is called on `chunk` positives of each image at a time, as often as it takes, so there is no cap on them.
    A `chunk` of 0 is the one that suits the target.
    """

    def total(chosen: jax.Array, index: jax.Array, real: jax.Array) -> Terms:
        return jax.tree.map(jnp.sum, loss(index, chosen, real))

    accelerator = current_target().accelerator
    if accelerator and not chunk and positive.shape[1] <= _ALL_AT_ONCE:
        return total(deltas, jnp.indices(positive.shape)[1], positive)

    fixed = lax.stop_gradient(deltas)
    ranks = jnp.cumsum(positive, axis=1)
    counts = ranks[:, -1:]
    chunk = min(chunk or (_ACCELERATOR_CHUNK if accelerator else _CPU_CHUNK), positive.shape[1])
    search = functools.partial(jnp.searchsorted, method="scan_unrolled" if accelerator else "scan")

    def visit(number: jax.Array | int) -> tuple[Terms, jax.Array, jax.Array]:
        wanted = number * chunk + jnp.arange(1, chunk + 1)
        real = wanted <= counts
        # Padding is spread out, since scattering to one place many times is slow on a GPU.
        index = jnp.where(real, jax.vmap(search, (0, None))(ranks, wanted), jnp.arange(chunk))
        chosen = jnp.take_along_axis(fixed, index[..., None], axis=1)
        terms, slope = jax.value_and_grad(total, has_aux=True)(chosen, index, real)
        return terms, index, slope

    def accumulate(number: jax.Array, state: tuple[Terms, jax.Array]) -> tuple[Terms, jax.Array]:
        terms, index, slope = visit(number)
        slopes = jax.vmap(lambda whole, at, part: whole.at[at].add(part))(state[1], index, slope)
        return jax.tree.map(jnp.add, state[0], terms), slopes

    start = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, 0)[0]), jnp.zeros_like(fixed)
    (value, diagnostics), slopes = lax.fori_loop(0, -(-counts.max() // chunk), accumulate, start)
    # A loop of unknown length cannot be differentiated in reverse. This term is 0, and has the loop's gradient.
    return value + jnp.sum(slopes * (deltas - fixed)), diagnostics
