"""One training step: augment, differentiate, update. It is pure, and its randomness follows from (seed, step).

Each device works on its own tiles. The devices meet only to add up the losses' counts, the norms' statistics and the
float32 gradients, so a loop whose length depends on the tiles involves no other device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from data_pipeline.batch import Batch
from jaxrot.devices.mesh import BATCH_AXIS, over_batch, replicated
from jaxrot.ops.collectives import device_count, sum_over_devices
from jaxrot.ops.structures import KEYS_PER_IMAGE, Mean, Means
from jaxrot.target import cpu_has_bfloat16, current_target, targeting
from jaxrot.training.averaging import MovingAverage
from jaxrot.training.optimizer import Arrays, Optimizer

State = dict[str, Any]  # "params" and "batch_stats" as Flax has them, "optimizer", and any "average"


class Clock(NamedTuple):
    """Where a run stands. These are arguments, so runs of any seed, length and rate share one compiled step."""

    seed: ArrayLike  # [] uint32
    step: ArrayLike  # [] int32: finished steps
    progress: ArrayLike  # [] float32: step over the run's steps
    learning_rate: ArrayLike  # [] float32

    @classmethod
    def at(cls, seed: int, step: int, progress: float, learning_rate: float) -> "Clock":
        return cls(np.uint32(seed), np.int32(step), np.float32(progress), np.float32(learning_rate))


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
    cpu_bfloat16: bool = False  # `train.cpu_bfloat16`
    average: MovingAverage | None = None
    mixing: Callable | None = None  # (augmentation, key, batch, progress) -> what `augmentation` gives

    def initial_state(self, variables: dict) -> State:
        """The state before the first step."""
        moments = self.optimizer.init(self._trained(variables["params"]))
        variables = {"params": variables["params"], "batch_stats": variables.get("batch_stats", {})}
        # A copy, as no array can be donated twice.
        average = {"average": jax.tree.map(lambda value: value.copy(), variables)} if self.average else {}
        return {**variables, "optimizer": moments, **average}

    def jit(self, mesh: Mesh) -> Any:
        """The step over `mesh`, for its target: the state is replicated and donated, and the batch is split."""
        everywhere, split, target = replicated(mesh), over_batch(mesh), current_target(mesh)
        if self.cpu_bfloat16 and not target.accelerator:
            target = target._replace(bfloat16=cpu_has_bfloat16())

        def train_step(state: State, batch: Batch, clock: Clock, signals: jax.Array) -> tuple[State, Outcome]:
            with targeting(target):
                return self(state, batch, clock, signals, mesh)

        # On a CPU, the default order of operations needs a quarter more memory and is no quicker.
        frugal = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
        return jax.jit(
            train_step,
            in_shardings=(everywhere, split, everywhere, split),
            out_shardings=everywhere,
            donate_argnums=0,
            compiler_options=frugal if mesh.devices.flat[0].platform == "cpu" else None,
        )

    def __call__(
        self, state: State, batch: Batch, clock: Clock, signals: jax.Array, mesh: Mesh | None = None
    ) -> tuple[State, Outcome]:
        """`signals` [B] int32 holds, beside each tile, the signal that its host has received, or 0."""
        augment_key, model_key = jax.random.split(jax.random.fold_in(jax.random.key(clock.seed), clock.step))
        keys = jax.random.split(model_key, (KEYS_PER_IMAGE, len(batch.tiles))).T
        update: Callable = self._update
        if mesh is not None:
            whole, split = PartitionSpec(), PartitionSpec(BATCH_AXIS)
            update = jax.shard_map(update, mesh=mesh, in_specs=(whole, split, whole), out_specs=whole, check_vma=False)
        if self.mixing:
            inputs = self.mixing(self.augmentation, augment_key, batch, clock.progress)
        else:
            inputs = self.augmentation(augment_key, batch)
        state, metrics, finite = update(state, (*inputs, keys), clock)
        return state, Outcome(metrics, finite, jnp.asarray(batch.tiles), signals.max())

    def _update(self, state: State, inputs: tuple, clock: Clock) -> tuple[State, dict[str, jax.Array], jax.Array]:
        """One device's part. Every device ends with the same new state, metrics, and whether those are finite."""
        gradients, batch_stats, means = self._gradients(state, inputs, clock.progress)
        gradients, means = sum_over_devices((gradients, means))
        terms, diagnostics = ({name: mean.value for name, mean in part.items()} for part in means)
        trained, moments, norm = self.optimizer.update(
            self._trained(state["params"]),
            gradients,
            state["optimizer"],
            jnp.asarray(clock.step),
            jnp.asarray(clock.learning_rate),
        )
        variables = {"params": _with(state["params"], trained), "batch_stats": batch_stats}
        updated = {**variables, "optimizer": moments}
        if self.average:
            updated["average"] = self.average.update(state["average"], variables, clock.step)
        metrics = {**diagnostics, **terms, "loss": jnp.asarray(sum(terms.values())), "gradient_norm": norm}

        watched = [metrics["loss"], norm, *jax.tree.leaves(batch_stats)]
        finite = jnp.isfinite(jnp.concatenate([value.ravel() for value in watched])).all()
        state = jax.tree.map(lambda new, old: old if new is old else jnp.where(finite, new, old), updated, state)
        return state, metrics, finite

    def _trained(self, params: dict) -> Arrays:
        mask = flatten_dict(self.trainable(params), sep="/")
        return {path: value for path, value in flatten_dict(params, sep="/").items() if mask[path]}

    def _gradients(self, state: State, inputs: tuple, progress: ArrayLike) -> tuple[Arrays, dict, tuple[Means, Means]]:
        """This device's share of the trainable parameters' gradients, the new running statistics, and its means."""
        trained = self._trained(state["params"])

        def forward(trained: Arrays, batch_stats: dict, inputs: tuple) -> tuple[tuple[Means, Means], dict]:
            variables = {"params": _with(state["params"], trained), "batch_stats": batch_stats}
            result: Any = self.model.apply(variables, *inputs, progress, method="losses", mutable=["batch_stats"])
            return jax.tree.map(jnp.float32, result[0]), result[1]["batch_stats"]

        def loss(trained: Arrays, batch_stats: dict, inputs: tuple, counts: dict | None = None) -> tuple[Any, tuple]:
            means, batch_stats = forward(trained, batch_stats, inputs)
            counts = counts or sum_over_devices(_counts(means[0]))
            return sum(Mean(term.total, counts[name]).value for name, term in means[0].items()), (batch_stats, means)

        differentiate = jax.grad(loss, has_aux=True)
        if self.accumulate == 1:
            gradients, (batch_stats, means) = differentiate(trained, state["batch_stats"], inputs)
            return gradients, batch_stats, means

        # Each term is divided by the whole batch's count, which only a pass over every micro-batch can tell. That pass
        # has no gradient, and the compiler drops all of it that no count depends on.
        def count(carry: None, micro_batch: tuple) -> tuple[None, dict]:
            return carry, _counts(forward(trained, state["batch_stats"], micro_batch)[0][0])

        counts = sum_over_devices(self._over_micro_batches(count, None, inputs)[1])

        def add(carry: tuple, micro_batch: tuple) -> tuple[tuple, tuple]:
            total, batch_stats = carry
            gradients, (batch_stats, means) = differentiate(trained, batch_stats, micro_batch, counts)
            return (jax.tree.map(jnp.add, total, gradients), batch_stats), means

        start = jax.tree.map(jnp.zeros_like, trained), state["batch_stats"]
        (gradients, batch_stats), means = self._over_micro_batches(add, start, inputs)
        return gradients, batch_stats, means

    def _over_micro_batches(self, function: Callable, carry: Any, inputs: tuple) -> tuple[Any, Any]:
        """`lax.scan` over the micro-batches of `inputs`, with the outputs added up."""
        # Micro-batch i takes tiles i, i + accumulate, ...: the same ones on any device count.
        micro_batches = jax.tree.map(lambda x: x.reshape(-1, self.accumulate, *x.shape[1:]).swapaxes(0, 1), inputs)

        def in_turn(state: tuple, micro_batch: tuple) -> tuple[tuple, Any]:
            # Unrolled micro-batches must still follow one another, or they would save no memory.
            (carry, _), micro_batch = jax.lax.optimization_barrier((state, micro_batch))
            carry, output = function(carry, micro_batch)
            return (carry, sum(jax.tree.leaves(output))), output

        # Norms that sum over the devices would put collectives in the loop.
        unroll = device_count() > 1 and self.model.normalises_over_batch
        (carry, _), outputs = jax.lax.scan(in_turn, (carry, jnp.zeros(())), micro_batches, unroll=unroll)
        return carry, jax.tree.map(jnp.sum, outputs)


def model_variables(state: State) -> dict:
    """What the model predicts with: the moving average, if the run keeps one."""
    return state.get("average") or {name: state[name] for name in ("params", "batch_stats")}


def _counts(terms: Means) -> dict[str, ArrayLike]:
    return {name: jax.lax.stop_gradient(term.count) for name, term in terms.items()}


def _with(params: dict, trained: Arrays) -> dict:
    return unflatten_dict(flatten_dict(params, sep="/") | trained, sep="/")
