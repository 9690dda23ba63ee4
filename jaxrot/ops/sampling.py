"""Choosing which anchors or RoIs a loss is taken on."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.ops.assignment import Assignment
from jaxrot.ops.top_k import top_k

_DPRL_BINS = 3


class Sample(NamedTuple):
    """The positives come first, then the negatives, then any padding."""

    candidate: jax.Array  # [S] index into the candidates
    positive: jax.Array  # [S] bool
    valid: jax.Array  # [S] bool


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Takes up to `quota` positives, then uniformly drawn negatives until there are `size` in all.

    `method` matters only when there are more positives than the quota. "random" draws them uniformly and "hardest"
    takes the lowest IoUs. "dprl" cuts [`positive_iou`, 1] into three equal bins, draws a third of the quota from each,
    and makes up any shortfall from the lowest bin first.
    """

    size: int
    positive_share: float
    method: str = "random"
    positive_iou: float = 0.5

    @property
    def quota(self) -> int:
        return max(int(self.size * self.positive_share), 1)

    def __call__(self, key: jax.Array, assignment: Assignment) -> Sample:
        draws = random_priorities(key, assignment.iou.shape)
        positives, count = _highest(self._priority(draws, assignment), assignment.positive, self.quota)
        negatives, available = _highest(draws, assignment.negative, self.size)
        slot = jnp.arange(self.size)
        candidate = jnp.where(
            slot < count, positives.take(slot, mode="clip"), negatives.take(slot - count, mode="clip")
        )
        return Sample(candidate, slot < count, slot < count + available)

    def _priority(self, draws: jax.Array, assignment: Assignment) -> jax.Array:
        """[M], at least 0: positives are taken from the highest down."""
        if self.method == "random":
            return draws
        if self.method == "hardest":
            return 2 - assignment.iou
        position = (assignment.iou - self.positive_iou) / (1 - self.positive_iou)
        bins = jnp.clip(jnp.floor(position * _DPRL_BINS), 0, _DPRL_BINS - 1)
        members = assignment.positive & (bins == jnp.arange(_DPRL_BINS)[:, None])  # [bins, M]
        share = min(self.quota // _DPRL_BINS, len(draws))
        cuts = lax.top_k(jnp.where(members, draws, -1.0), share)[0].min(axis=1, keepdims=True, initial=1.0)
        drawn = jnp.any(members & (draws >= cuts), axis=0)
        return draws + jnp.where(drawn, _DPRL_BINS, _DPRL_BINS - 1 - bins)


def random_priorities(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The sampler's only randomness: a number in [0, 1) per candidate. The highest are taken first."""
    return jax.random.uniform(key, shape, jnp.float32)


def _highest(priority: jax.Array, eligible: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The indices of up to `count` eligible entries, and how many of them are real."""
    values, indices = top_k(jnp.where(eligible, priority, -1.0), count)
    return indices, jnp.sum(values >= 0)
