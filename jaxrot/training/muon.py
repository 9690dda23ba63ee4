"""Muon's direction: a momentum with all its singular values made nearly equal."""

import collections
import functools

import jax
import jax.numpy as jnp
import optax

from jaxrot.models.layers.basis import irrep_frames

Arrays = dict[str, jax.Array]

# The root mean square of an update. Like a typical one of AdamW, so that both take the same learning rate.
_PLAIN_RMS, _STEERABLE_RMS = 0.2, 0.3
_PLAIN_ROUNDS, _STEERABLE_ROUNDS = 5, 4
_QUINTIC = 3.4445, -4.775, 2.0315  # optax's: a round takes each singular value s to as + bs³ + cs⁵


def orthogonalise(momenta: Arrays) -> Arrays:
    """Kernels [..., outputs] and steerable `weights`, by their paths. Those of one shape are worked on together."""
    groups = collections.defaultdict(list)
    for path, momentum in momenta.items():
        groups[_steerable if path.endswith("/weights") else _plain, momentum.shape].append(path)
    directions: Arrays = {}
    for (form, _), paths in groups.items():
        directions |= zip(paths, form(jnp.stack([momenta[path] for path in paths])), strict=True)
    return directions


def _plain(kernels: jax.Array) -> jax.Array:
    """[L, ..., outputs], each as a matrix from inputs to outputs."""
    matrices = kernels.reshape(len(kernels), -1, kernels.shape[-1])
    is_tall = matrices.shape[1] >= 2 * matrices.shape[2]
    matrices = (_by_gram if is_tall else _newton_schulz)(matrices, _PLAIN_ROUNDS)
    return _PLAIN_RMS * max(matrices.shape[1:]) ** 0.5 * matrices.reshape(kernels.shape)


def _steerable(weights: jax.Array) -> jax.Array:
    """[L, outputs, inputs, basis]. The expanded filter has a block for each irrep of its output, each taken alone."""
    layers, outputs, inputs, size = weights.shape
    frames = irrep_frames(size)
    blocks = jnp.einsum("loib,trkb->ltroik", weights, frames).reshape(layers * len(frames), 2 * outputs, -1)
    blocks = _newton_schulz(blocks, _STEERABLE_ROUNDS).reshape(layers, len(frames), 2, outputs, inputs, -1)
    weights = jnp.einsum("ltoik,tkb->loib", blocks[:, :, 0], frames[:, 0])
    return _STEERABLE_RMS * weights * jax.lax.rsqrt(jnp.mean(weights**2, axis=(1, 2, 3), keepdims=True) + 1e-24)


def _newton_schulz(matrices: jax.Array, rounds: int) -> jax.Array:
    """[L, rows, columns] -> nearly orthogonal ones with the same singular vectors."""
    muon = optax.contrib.scale_by_muon(ns_steps=rounds, beta=0.0, nesterov=False)
    return jax.vmap(lambda matrix: muon.update(matrix, muon.init(matrix))[0])(matrices)


def _by_gram(matrices: jax.Array, rounds: int) -> jax.Array:
    """`_newton_schulz` for many more rows than columns, in two large products where that takes two a round.

    Each round multiplies X by a polynomial in XᵀX, so the rounds can be run on that small matrix alone.
    """
    a, b, c = _QUINTIC
    identity = jnp.eye(matrices.shape[-1], dtype=matrices.dtype)
    with jax.default_matmul_precision("highest"):  # Squaring leaves no bits to spare.
        matrices /= jnp.linalg.norm(matrices, axis=(1, 2), keepdims=True) + 1e-8
        gram, factors = matrices.mT @ matrices, []
        for _ in range(rounds):
            factors.append(a * identity + b * gram + c * gram @ gram)
            gram = factors[-1] @ gram @ factors[-1]
        return matrices @ functools.reduce(jnp.matmul, factors)
