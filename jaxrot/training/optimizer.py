"""SGD and AdamW as PyTorch applies them, and Muon, as optax chains.

Parameters are a flat dict from "path/of/module/name" to an array, and only the trainable ones come here. The state is a
dict of such dicts, not optax's own classes, so that checkpoints do not depend on optax's version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from jaxrot.training.muon import Arrays, orthogonalise


@dataclass(frozen=True)
class Optimizer:
    """SGD clips, adds the decay of every value, then applies momentum. AdamW decays only kernels.

    Muon is AdamW, but the ordinary hidden kernels after the backbone follow their orthogonalised momentum. In
    "steerable_muon" it is the hidden steerable layers that do, wherever they are, and with a `plain_muon_factor` both.
    """

    kind: str = "sgd"
    momentum: float = 0.9
    weight_decay: float = 1e-4
    clip_norm: float = 35.0
    bias_gradient_factor: float = 1.0
    plain_rate_factor: float = 1.0
    plain_muon_factor: float = 0.0
    output_layers: tuple[str, ...] = ()  # the names of the head's last layers

    @classmethod
    def from_config(cls, train: ConfigDict, output_layers: tuple[str, ...] = ()) -> "Optimizer":
        """`train` is the config's section of that name."""
        factors = train.bias_gradient_factor, train.plain_rate_factor, train.plain_muon_factor
        return cls(train.optimizer, train.momentum, train.weight_decay, train.clip_norm, *factors, output_layers)

    def init(self, params: Arrays) -> dict[str, dict[str, np.ndarray]]:
        """The state before the first step, on the host."""
        return {name: {path: np.zeros(p.shape, p.dtype) for path, p in params.items()} for name in self._fields()}

    def update(
        self, params: Arrays, gradients: Arrays, state: dict[str, Arrays], step: jax.Array, learning_rate: jax.Array
    ) -> tuple[Arrays, dict[str, Arrays], jax.Array]:
        """The new parameters, the new state and the gradient's norm before clipping. `step` counts from 0."""
        scale_biases = _where(params, lambda path: _name(path) == "bias", optax.scale(self.bias_gradient_factor))
        gradients, _ = scale_biases.update(gradients, scale_biases.init(params))
        norm = optax.tree.norm(gradients)
        # optax's own clipping lacks PyTorch's epsilon.
        clip = optax.scale(jnp.minimum(1.0, self.clip_norm / (norm + 1e-6)))
        chain = optax.chain(clip, self._direction(params), optax.scale_by_learning_rate(learning_rate))

        fields = self._fields()
        stored = {field: state[name] for name, field in fields.items()} | (
            {} if self.kind == "sgd" else {"count": step}
        )
        updates, new = chain.update(gradients, optax.tree.set(chain.init(params), **stored), params)
        state = {name: optax.tree.get(new, field) for name, field in fields.items()}
        return optax.tree.add(params, updates), state, norm

    def _fields(self) -> dict[str, str]:
        """The moments' names in a checkpoint, and in optax's state."""
        return {"momentum": "trace"} if self.kind == "sgd" else {"momentum": "mu", "second_moment": "nu"}

    def _direction(self, params: Arrays) -> optax.GradientTransformation:
        """From clipped gradients to what the learning rate multiplies."""
        by_muon = [path for path in params if self._takes_muon(path)]
        decay = optax.add_decayed_weights(self.weight_decay)
        slower = optax.stateless(lambda steps, _: {path: self._rate_factor(path) * x for path, x in steps.items()})
        if self.kind == "sgd":
            return optax.chain(decay, optax.trace(self.momentum), slower)
        # By name, not by rank: a steerable convolution's `weights` may be one-dimensional.
        decay = _where(params, lambda path: _name(path) not in ("bias", "scale"), decay)
        return optax.chain(_adam_or_muon(self.momentum, by_muon), decay, slower)

    def _rate_factor(self, path: str) -> float:
        if _name(path) != "kernel":
            return 1.0
        if not self._takes_muon(path):
            return self.plain_rate_factor
        return self.plain_muon_factor if self.kind == "steerable_muon" else 1.0

    def _takes_muon(self, path: str) -> bool:
        *modules, name = path.split("/")
        if not modules or any(fnmatchcase(modules[-1], pattern) for pattern in self.output_layers):
            return False
        if name == "weights":
            return self.kind == "steerable_muon"
        takes_plain = self.kind == "muon" or (self.kind == "steerable_muon" and self.plain_muon_factor > 0)
        # A backbone's kernels are so large that orthogonalising them would take longer than the rest of a step.
        return takes_plain and name == "kernel" and modules[0] != "backbone"


def _where(
    params: Arrays, chosen: Callable[[str], bool], transformation: optax.GradientTransformation
) -> optax.GradientTransformation:
    return optax.masked(transformation, {path: chosen(path) for path in params})


def _adam_or_muon(momentum: float, by_muon: list[str]) -> optax.GradientTransformation:
    """Adam's direction, but Muon's for the paths `by_muon`. Both keep their momentum in Adam's state."""
    adam = optax.scale_by_adam(b1=momentum)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        direction, state = adam.update(gradients, state)
        nesterov = {path: momentum * state.mu[path] + (1 - momentum) * gradients[path] for path in by_muon}
        return direction | orthogonalise(nesterov), state

    return optax.GradientTransformation(adam.init, update)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
