"""An exponential moving average (EMA) of a run's weights and norm statistics, which then stands for the model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from ml_collections import ConfigDict


@dataclass(frozen=True)
class MovingAverage:
    """The newest values' share starts at 1 and decays towards `rate`, so the random first weights leave no trace."""

    rate: float
    warmup_steps: int = 0  # in which that share's excess falls by a factor of e

    @classmethod
    def from_config(cls, train: ConfigDict) -> "MovingAverage | None":
        """`train` is the config's section of that name."""
        return cls(train.ema_rate, train.ema_warmup_steps) if train.ema_rate else None

    def update(self, average: dict, variables: dict, step: ArrayLike) -> dict:
        """`average` moved towards the `variables` that the step after `step` finished ones gave."""
        excess = jnp.exp(-(step + 1) / self.warmup_steps) if self.warmup_steps else 0.0
        share = jnp.where(step == 0, 1.0, self.rate + (1 - self.rate) * excess)
        return jax.tree.map(lambda old, new: old + share * (new - old), average, variables)
