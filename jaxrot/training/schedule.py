"""The length of a run and its learning rate, which the step takes as an argument."""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import optax
from ml_collections import ConfigDict


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up that multiplies either tenfold drops or a half cosine."""

    steps: int
    peak: float
    warmup_steps: float = 0.0
    warmup_start: float = 1.0
    drops: tuple[int, ...] = ()
    cosine: bool = False
    cosine_from: float = 0.0  # the share of the run before which the rate is flat
    cosine_end: float = 0.0  # the last rate over the peak

    @classmethod
    def from_config(cls, train: ConfigDict, tiles_per_epoch: int) -> "Schedule":
        """`train` is the config's section of that name."""
        recipe_steps = math.ceil(train.epochs * tiles_per_epoch / train.batch_size)
        steps = train.steps or recipe_steps
        warmup_share = train.warmup_steps / recipe_steps if train.warmup_share is None else train.warmup_share
        peak = train.learning_rate
        if peak is None:
            # The learning rate follows the batch size: linearly for SGD, by the square root for Adam.
            power = 1.0 if train.optimizer == "sgd" else 0.5
            peak = train.base_learning_rate * (train.batch_size / train.base_batch_size) ** power
        return cls(
            steps=steps,
            peak=peak,
            warmup_steps=warmup_share * steps,
            warmup_start=train.warmup_start,
            drops=tuple(round(share * steps) for share in train.decay_at),
            cosine=train.schedule == "cosine",
            cosine_from=train.cosine_from,
            cosine_end=train.cosine_end,
        )

    def learning_rate(self, step: int) -> float:
        """The learning rate of the step that follows `step` finished ones."""
        return float(self._table[step])

    @cached_property
    def _table(self) -> np.ndarray:
        """[steps + 1], computed once, so that the loop never waits for a device to tell it one."""
        decay = optax.piecewise_constant_schedule(self.peak, {at: 0.1 ** self.drops.count(at) for at in self.drops})
        if self.cosine:
            flat = min(round(self.cosine_from * self.steps), self.steps - 1)
            falling = optax.cosine_decay_schedule(self.peak, self.steps - flat, self.cosine_end)
            decay = optax.join_schedules([optax.constant_schedule(self.peak), falling], [flat])
        warmup = optax.linear_schedule(self.warmup_start if self.warmup_steps else 1.0, 1.0, self.warmup_steps)
        with jax.enable_x64():
            table = jax.jit(jax.vmap(lambda step: decay(step) * warmup(step)))(np.arange(self.steps + 1.0))
            return np.asarray(table)
