"""SGD and AdamW as PyTorch applies them, and Muon.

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

_MUON_RMS = 0.2  # that of a typical AdamW update, so that both take the same rate
_OUTPUT_LAYERS = ("objectness", "deltas", "classes", "boxes", "output")


@dataclass(frozen=True)
class Optimizer:
    """SGD clips, adds the decay of every value, applies momentum, then the rate. AdamW decays only kernels.

    Muon is AdamW, but the ordinary hidden kernels after the backbone follow their orthogonalised momentum.
    """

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

        by_muon = [path for path in params if self.kind == "muon" and _suits_muon(path)]
        if self.kind == "sgd":
            gradients = optax.tree.add_scale(gradients, self.weight_decay, params)
            direction, trace = optax.trace(self.momentum).update(gradients, optax.TraceState(state["momentum"]))
            state = {"momentum": trace.trace}
        else:
            adam = optax.ScaleByAdamState(step, state["momentum"], state["second_moment"])
            direction, adam = optax.scale_by_adam(b1=self.momentum).update(gradients, adam)
            state = {"momentum": adam.mu, "second_moment": adam.nu}
            for path in by_muon:
                direction[path] = _orthogonalise(self.momentum * adam.mu[path] + (1 - self.momentum) * gradients[path])
            # By name, not by rank: a steerable convolution's `weights` may be one-dimensional.
            direction = {
                path: value if _name(path) in ("bias", "scale") else value + self.weight_decay * params[path]
                for path, value in direction.items()
            }
        direction = {
            path: value * self.plain_rate_factor if _name(path) == "kernel" and path not in by_muon else value
            for path, value in direction.items()
        }
        return optax.tree.add_scale(params, -learning_rate, direction), state, norm


def _suits_muon(path: str) -> bool:
    """A backbone's kernels are so large that orthogonalising them would take longer than the rest of a step."""
    *modules, name = path.split("/")
    return name == "kernel" and modules[0] != "backbone" and modules[-1] not in _OUTPUT_LAYERS


def _orthogonalise(update: jax.Array) -> jax.Array:
    """`update` [..., outputs], as a matrix from inputs to outputs, with all its singular values made nearly equal."""
    matrix = update.reshape(-1, update.shape[-1])
    muon = optax.contrib.scale_by_muon(beta=0.0, nesterov=False)
    matrix, _ = muon.update(matrix, muon.init(matrix))
    return _MUON_RMS * max(matrix.shape) ** 0.5 * matrix.reshape(update.shape)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
