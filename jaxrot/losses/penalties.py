"""Elementwise penalties on a residual, and on an overlap."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from data_pipeline.errors import InputError
from jaxrot.geometry.arrays import Values, as_floats
from jaxrot.losses.choices import check_choice

Penalty = Callable[[jax.Array], jax.Array]

EPSILON = 1e-6  # added to an overlap before its logarithm


def smooth_l1(residual: Values, beta: float = 1.0) -> jax.Array:
    """d² / 2β where |d| < β, and |d| − β / 2 elsewhere. β = 0 gives L1."""
    residual = as_floats(residual)
    return optax.huber_loss(residual, delta=beta) / beta if beta > 0 else l1(residual)


def l1(residual: jax.Array) -> jax.Array:
    """|d|, with slope 0 at 0, where that of `jnp.abs` is 1: an exact prediction is left alone."""
    return residual * jnp.sign(residual)


def residual_penalty(name: str, delta: float, quantile: float) -> Penalty:
    """One of the constraint paper's five penalties (its Table 6), on a prediction minus its target."""
    penalties: dict[str, Penalty] = {
        "l1": l1,
        "mse": jnp.square,
        "huber": functools.partial(smooth_l1, beta=delta),  # Huber's loss over δ, so its slope is that of L1
        "log_cosh": optax.log_cosh,
        "quantile": lambda residual: l1(residual) * jnp.where(residual < 0, quantile, 1 - quantile),
    }
    check_choice("loss.constraint.penalty", name, penalties)
    if not 0 < quantile < 1:
        raise InputError(f"loss.constraint.quantile is {quantile}. Set it between 0 and 1.")
    return penalties[name]


def overlap_penalty(overlap: jax.Array, transform: str) -> jax.Array:
    """A loss that falls as `overlap` rises to 1."""
    check_choice("The loss's transform", transform, ("linear", "log", "exp"))
    if transform == "log":
        return -jnp.log(overlap + EPSILON)
    return jnp.expm1(1 - overlap) if transform == "exp" else 1 - overlap
