"""The length of a run and its learning rate. Plain Python: the step takes the rate as an argument."""

import math
from dataclasses import dataclass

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

    @classmethod
    def from_config(cls, train: ConfigDict, tiles_per_epoch: int) -> "Schedule":
        """`train` is the config's section of that name."""
        recipe_steps = math.ceil(train.epochs * tiles_per_epoch / train.batch_size)
        steps = train.steps or recipe_steps
        warmup_share = train.warmup_steps / recipe_steps if train.warmup_share is None else train.warmup_share
        peak = train.learning_rate
        if peak is None:
            # The rate follows the batch size: linearly for SGD, by the square root for Adam.
            power = 1.0 if train.optimizer == "sgd" else 0.5
            peak = train.base_learning_rate * (train.batch_size / train.base_batch_size) ** power
        return cls(
            steps=steps,
            peak=peak,
            warmup_steps=warmup_share * steps,
            warmup_start=train.warmup_start,
            drops=tuple(round(share * steps) for share in train.decay_at),
            cosine=train.schedule == "cosine",
        )

    def learning_rate(self, step: int) -> float:
        """The rate of the step that follows `step` finished ones."""
        if self.cosine:
            rate = self.peak * (1 + math.cos(math.pi * step / self.steps)) / 2
        else:
            rate = self.peak * 0.1 ** sum(step >= drop for drop in self.drops)
        if step < self.warmup_steps:
            rate *= self.warmup_start + (1 - self.warmup_start) * step / self.warmup_steps
        return rate
