"""Muon's direction: a momentum with all its singular values made nearly equal."""

import collections

import jax
import jax.numpy as jnp
import optax

from jaxrot.models.layers.basis import irrep_frames

Arrays = dict[str, jax.Array]

# The root mean square of an update. Like a typical one of AdamW, so that both take the same learning rate.
_PLAIN_RMS, _STEERABLE_RMS = 0.2, 0.3
_PLAIN_ROUNDS, _STEERABLE_ROUNDS = 5, 4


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
    matrices = _newton_schulz(kernels.reshape(len(kernels), -1, kernels.shape[-1]), _PLAIN_ROUNDS)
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
