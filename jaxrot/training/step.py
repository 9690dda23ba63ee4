"""One training step: augment, differentiate, update. It is pure, and its randomness follows from (seed, step)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jax.typing import ArrayLike

from data_pipeline.batch import Batch
from jaxrot.training.devices import over_batch, replicated
from jaxrot.training.optimizer import Arrays, Optimizer

State = dict[str, Any]  # "params" and "batch_stats" as Flax has them, and "optimizer"


class Clock(NamedTuple):
    """Where a run stands. These are arguments, so runs of any seed, length and rate share one compiled step."""

    seed: ArrayLike  # [] uint32
    step: ArrayLike  # [] int32: finished steps
    progress: ArrayLike  # [] float32: step over the run's steps
    learning_rate: ArrayLike  # [] float32


class Outcome(NamedTuple):
    """What a step reports, the same on every host."""

    metrics: dict[str, jax.Array]  # scalars: `loss`, its terms, the model's diagnostics and `gradient_norm`
    finite: jax.Array  # [] bool; if not, the step changed nothing
    tiles: jax.Array  # [B] int32
    signal: jax.Array  # [] int32: the highest signal number that any host has received, or 0


@dataclass(frozen=True)
class TrainStep:
    """`state, outcome = step(state, batch, clock, signals)`."""

    model: nn.Module
    augmentation: Callable  # (key, batch) -> (images, extents, targets)
    optimizer: Optimizer
    trainable: Callable[[dict], dict]  # params -> a bool for each
    accumulate: int = 1

    def initial_state(self, variables: dict) -> State:
        """The state before the first step."""
        moments = self.optimizer.init(self._trained(variables["params"]))
        return {"params": variables["params"], "batch_stats": variables.get("batch_stats", {}), "optimizer": moments}

    def jit(self, mesh: Mesh) -> Any:
        """The step over `mesh`: the state is replicated and donated, and the batch is split."""
        everywhere, split = replicated(mesh), over_batch(mesh)
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        return jax.jit(
            self.__call__,
            in_shardings=(everywhere, split, everywhere, split),
            out_shardings=everywhere,
            donate_argnums=0,
            # On a CPU, the default order of operations needs a quarter more memory and is no quicker.
            compiler_options={"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if on_cpu else None,
        )

    def __call__(self, state: State, batch: Batch, clock: Clock, signals: jax.Array) -> tuple[State, Outcome]:
        """`signals` [B] int32 holds, beside each tile, the signal that its host has received, or 0."""
        augment_key, model_key = jax.random.split(jax.random.fold_in(jax.random.key(clock.seed), clock.step))
        inputs = self.augmentation(augment_key, batch)
        gradients, batch_stats, metrics = self._gradients(state, inputs, model_key, clock.progress)
        trained, moments, norm = self.optimizer.update(
            self._trained(state["params"]),
            gradients,
            state["optimizer"],
            jnp.asarray(clock.step),
            jnp.asarray(clock.learning_rate),
        )
        updated = {"params": _with(state["params"], trained), "batch_stats": batch_stats, "optimizer": moments}

        watched = [metrics["loss"], norm, *jax.tree.leaves(batch_stats)]
        finite = jnp.isfinite(jnp.concatenate([value.ravel() for value in watched])).all()
        state = jax.tree.map(lambda new, old: old if new is old else jnp.where(finite, new, old), updated, state)
        return state, Outcome({**metrics, "gradient_norm": norm}, finite, jnp.asarray(batch.tiles), signals.max())

    def _trained(self, params: dict) -> Arrays:
        mask = flatten_dict(self.trainable(params), sep="/")
        return {path: value for path, value in flatten_dict(params, sep="/").items() if mask[path]}

    def _gradients(self, state: State, inputs: tuple, key: jax.Array, progress: ArrayLike) -> tuple[Arrays, dict, dict]:
        """The gradients of the trainable parameters, the new running statistics and the metrics."""
        trained = self._trained(state["params"])

        def loss(trained: Arrays, batch_stats: dict, inputs: tuple, key: jax.Array) -> tuple[jax.Array, tuple]:
            variables = {"params": _with(state["params"], trained), "batch_stats": batch_stats}
            result: Any = self.model.apply(variables, *inputs, key, progress, method="losses", mutable=["batch_stats"])
            (terms, diagnostics), updates = result
            metrics = {**diagnostics, **terms, "loss": sum(terms.values())}
            return metrics["loss"], (updates["batch_stats"], metrics)

        differentiate = jax.grad(loss, has_aux=True)
        if self.accumulate == 1:
            gradients, (batch_stats, metrics) = differentiate(trained, state["batch_stats"], inputs, key)
            return gradients, batch_stats, metrics

        def add_micro_batch(carry: tuple, micro_batch: tuple) -> tuple[tuple, dict]:
            mean, batch_stats = carry
            gradients, (batch_stats, metrics) = differentiate(trained, batch_stats, *micro_batch)
            return (jax.tree.map(lambda m, g: m + g / self.accumulate, mean, gradients), batch_stats), metrics

        # Micro-batch i takes tiles i, i + accumulate, ...: each device keeps its own tiles, on any device count.
        micro_batches = jax.tree.map(lambda x: x.reshape(-1, self.accumulate, *x.shape[1:]).swapaxes(0, 1), inputs)
        (gradients, batch_stats), metrics = jax.lax.scan(
            add_micro_batch,
            (jax.tree.map(jnp.zeros_like, trained), state["batch_stats"]),
            (micro_batches, jax.random.split(key, self.accumulate)),
        )
        return gradients, batch_stats, jax.tree.map(jnp.mean, metrics)


def _with(params: dict, trained: Arrays) -> dict:
    return unflatten_dict(flatten_dict(params, sep="/") | trained, sep="/")
