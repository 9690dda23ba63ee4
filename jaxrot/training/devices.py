"""The device mesh, and arrays on their way to it and back. One device is a mesh of one."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from data_pipeline.cache import cache_dir
from data_pipeline.errors import InputError

BATCH_AXIS = "data"
_CACHE_BYTES = 4 << 30


def data_mesh(local: bool = False) -> Mesh:
    """One axis, "data", over every device, or over this process's if `local`. Each process's devices are adjacent."""
    devices = sorted(jax.local_devices() if local else jax.devices(), key=lambda d: (d.process_index, d.id))
    return Mesh(np.array(devices), (BATCH_AXIS,), axis_types=(jax.sharding.AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    """A whole copy on each device."""
    return NamedSharding(mesh, PartitionSpec())


def over_batch(mesh: Mesh) -> NamedSharding:
    """The first axis split evenly over the devices."""
    return NamedSharding(mesh, PartitionSpec(BATCH_AXIS))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts NumPy arrays that every process holds on every device."""
    sharding = replicated(mesh)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x), x.shape), tree)


def shard_batch(tree: Any, mesh: Mesh) -> Any:
    """Joins each process's share [B / processes, ...] of a batch into arrays [B, ...] split over the devices."""
    sharding = over_batch(mesh)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def to_host(tree: Any) -> Any:
    """NumPy copies of replicated arrays, which stay whole when the next step reuses the originals' memory."""
    return jax.tree.map(np.array, tree)


def check_batch_size(batch_size: int, accumulate: int, devices: int) -> None:
    """Refuses a batch whose micro-batches do not divide over the devices."""
    unit = devices * accumulate
    if batch_size % unit:
        below = batch_size // unit * unit
        nearest = " or ".join(str(size) for size in (below, below + unit) if size)
        parts = f"{devices} device(s)" + (f" and {accumulate} micro-batches" if accumulate > 1 else "")
        raise InputError(
            f"A batch of {batch_size} tiles does not divide over {parts}. Set --config.train.batch_size to {nearest}."
        )


def enable_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache, unless JAX was given a folder already. Call it before compiling."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
