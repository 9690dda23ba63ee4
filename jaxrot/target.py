"""The kind of device that a program is traced for. Operations read it to choose their form.

Every form runs on every device and gives the same results, up to rounding. Only the speed differs.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Target(NamedTuple):
    accelerator: bool
    bfloat16: bool  # it multiplies bfloat16 faster than float32: a TPU, or NVIDIA's Ampere and later
    portable: bool = False  # it is traced for an export, whose runtime has its own fast convolutions and fuses little

    @property
    def xla_cpu(self) -> bool:
        """Whether XLA will run it on a CPU, so that the forms in `jaxrot.ops.cpu` pay."""
        return not (self.accelerator or self.portable)


CPU = Target(accelerator=False, bfloat16=False)
GPU = Target(accelerator=True, bfloat16=True)
PORTABLE = Target(accelerator=False, bfloat16=False, portable=True)

_stated = jax.make_user_context(None)  # part of the key of jit's caches, so one target never gets another's trace


def target_of(device: Any) -> Target:
    """The target that suits a device, which may be one that is only compiled for."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return Target(device.platform != "cpu", device.platform == "tpu" or (major.isdigit() and int(major) >= 8))


def cpu_has_bfloat16() -> bool:
    """Whether Linux reports that this CPU has AVX-512's bfloat16 instructions."""
    facts = Path("/proc/cpuinfo")
    return facts.exists() and b"avx512_bf16" in facts.read_bytes()


def targeting(target: Target) -> AbstractContextManager:
    """Within this context, networks are built and operations are traced for `target`."""
    return _stated(target)


def current_target(mesh: jax.sharding.Mesh | None = None) -> Target:
    """The target that `targeting` has stated. Outside any program, it is that of `mesh` or of the local devices."""
    return _stated.value or target_of(jax.local_devices()[0] if mesh is None else mesh.devices.flat[0])


def map_items(function: Callable, *items: Any) -> Any:
    """`function` over the first axis of `items`: all at once on an accelerator, and in turn on a CPU."""
    if current_target().accelerator:
        return jax.vmap(function)(*items)
    return jax.lax.map(lambda item: function(*item), items)


def map_fused(function: Callable, *items: Any, block: int) -> Any:
    """`vmap` of a function whose large temporary arrays XLA fuses away. An export takes `block` items at a time."""
    if not current_target().portable or len(items[0]) <= block:
        return jax.vmap(function)(*items)
    count = len(items[0])
    blocks = [
        jnp.pad(x, [(0, -count % block)] + [(0, 0)] * (x.ndim - 1)).reshape(-1, block, *x.shape[1:]) for x in items
    ]
    results = jax.lax.map(lambda block: jax.vmap(function)(*block), blocks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)
