"""SGD and AdamW as PyTorch applies them.

Parameters are a flat dict from "path/of/module/name" to an array, and only the trainable ones come here. The state is a
dict of such dicts, not optax's own classes, so that checkpoints do not depend on optax's version.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

Arrays = dict[str, jax.Array]


@dataclass(frozen=True)
class Optimizer:
    """SGD clips, adds the decay of every value, applies momentum, then the rate. AdamW decays only kernels."""

    kind: str = "sgd"
    momentum: float = 0.9
    weight_decay: float = 1e-4
    clip_norm: float = 35.0
    bias_gradient_factor: float = 1.0
    plain_rate_factor: float = 1.0

    @classmethod
    def from_config(cls, train: ConfigDict) -> "Optimizer":
        """`train` is the config's section of that name."""
        factors = train.bias_gradient_factor, train.plain_rate_factor
        return cls(train.optimizer, train.momentum, train.weight_decay, train.clip_norm, *factors)

    def init(self, params: Arrays) -> dict[str, dict[str, np.ndarray]]:
        """The state before the first step, on the host."""
        moments = ("momentum",) if self.kind == "sgd" else ("momentum", "second_moment")
        return {name: {path: np.zeros(p.shape, p.dtype) for path, p in params.items()} for name in moments}

    def update(
        self, params: Arrays, gradients: Arrays, state: dict[str, Arrays], step: jax.Array, learning_rate: jax.Array
    ) -> tuple[Arrays, dict[str, Arrays], jax.Array]:
        """The new parameters, the new state and the gradient's norm before clipping. `step` counts from 0."""
        gradients = {
            path: gradient * self.bias_gradient_factor if _name(path) == "bias" else gradient
            for path, gradient in gradients.items()
        }
        norm = optax.tree.norm(gradients)
        gradients = optax.tree.scale(jnp.minimum(1.0, self.clip_norm / (norm + 1e-6)), gradients)

        if self.kind == "sgd":
            gradients = optax.tree.add_scale(gradients, self.weight_decay, params)
            direction, trace = optax.trace(self.momentum).update(gradients, optax.TraceState(state["momentum"]))
            state = {"momentum": trace.trace}
        else:
            adam = optax.ScaleByAdamState(step, state["momentum"], state["second_moment"])
            direction, adam = optax.scale_by_adam(b1=self.momentum).update(gradients, adam)
            state = {"momentum": adam.mu, "second_moment": adam.nu}
            # By name, not by rank: a steerable convolution's `weights` may be one-dimensional.
            direction = {
                path: value if _name(path) in ("bias", "scale") else value + self.weight_decay * params[path]
                for path, value in direction.items()
            }
        direction = {
            path: value * self.plain_rate_factor if _name(path) == "kernel" else value
            for path, value in direction.items()
        }
        return optax.tree.add_scale(params, -learning_rate, direction), state, norm


def _name(path: str) -> str:
    return path.rpartition("/")[2]
