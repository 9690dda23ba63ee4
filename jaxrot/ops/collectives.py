"""Sums over the devices that share a batch. Each device traces its own tiles under `shard_map`."""

from typing import Any

import jax
from jax import lax


def sum_over_devices(tree: Any) -> Any:
    """Each array summed over the devices. Outside `shard_map` the batch is whole, and this changes nothing."""
    return lax.psum(tree, jax.sharding.get_abstract_mesh().manual_axes)


def device_count() -> int:
    """How many devices `sum_over_devices` sums over."""
    return sum_over_devices(1)
