"""The classification losses of dense heads."""

import jax
import jax.numpy as jnp


def focal_loss(logits: jax.Array, is_class: jax.Array, alpha: float = 0.25, gamma: float = 2.0) -> jax.Array:
    """−αₜ (1 − pₜ)^γ ln pₜ for each of `logits` [...], given the truth `is_class` [...] bool.

    It runs on millions of logits a step, so one softplus serves both factors.
    """
    margin = jnp.where(is_class, logits, -logits)
    cross_entropy = jax.nn.softplus(-margin)
    return jnp.where(is_class, alpha, 1 - alpha) * jnp.exp(-gamma * (cross_entropy + margin)) * cross_entropy


def quality_focal_loss(logits: jax.Array, quality: jax.Array | float) -> jax.Array:
    """Li et al.'s loss for each of `logits` [...] with a label from 0 to 1: cross-entropy times the squared error."""
    return (jax.nn.softplus(logits) - quality * logits) * (quality - jax.nn.sigmoid(logits)) ** 2
