"""The device mesh, and arrays on their way to it and back. One device is a mesh of one."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from data_pipeline.errors import InputError

BATCH_AXIS = "data"


def data_mesh(local: bool = False) -> Mesh:
    """The mesh of every device, or of this process's if `local`."""
    return mesh_of(jax.local_devices() if local else jax.devices())


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """One axis, "data", over `devices`. Each process's are adjacent."""
    ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(ordered), (BATCH_AXIS,), axis_types=(jax.sharding.AxisType.Auto,))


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
