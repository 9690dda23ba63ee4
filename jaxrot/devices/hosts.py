"""Several processes that train or evaluate together. With one process, nothing here waits, connects or imports JAX."""

import collections
import ipaddress
import itertools
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from data_pipeline.errors import InputError
from jaxrot.devices.slurm import own_gpus

logger = logging.getLogger(__name__)

# Tiling or compiling may take hours. A dead process is noticed by its missing heartbeat, not by this limit.
_BARRIER_MILLISECONDS = 24 * 3600 * 1000
_barriers = itertools.count()


def connect(coordinator: str | None, count: int | None, index: int | None, *, slurm: bool, timeout: int) -> None:
    """Joins `count` processes as number `index`. With `slurm`, what is None comes from Slurm's variables."""
    import jax

    gpus = own_gpus(os.environ) if slurm else None
    if count is not None and index is not None and not 0 <= index < count:
        raise InputError(f"--process-id={index} must be at least 0 and below --process-count={count}.")
    if timeout < 1:
        raise InputError(f"--peer-timeout={timeout} must be at least 1 second.")
    # JAX listens on every interface unless told otherwise, which processes on one machine do not need.
    bind_address = coordinator if coordinator is not None and _is_loopback(coordinator) else None

    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    # By default XLA divides the tuning of a program's kernels among the processes, and each waits for the others' part.
    # One that finds the program in its own cache, or has no image to predict, would never send that.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}".strip()
    logger.info("Waiting for the other processes.")
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="slurm" if slurm else "deactivate",  # Other methods ask cloud metadata servers.
        coordinator_bind_address=bind_address,
        heartbeat_timeout_seconds=timeout,
    )
    if slurm and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        jax.config.update("jax_cuda_visible_devices", "all" if gpus is None else ",".join(map(str, gpus)))
    _check_devices()
    if not is_first():
        for package in ("jaxrot", "data_pipeline"):
            logging.getLogger(package).setLevel(logging.ERROR)


def _check_devices() -> None:
    """Each process reads an equal share of a batch."""
    import jax

    counts = collections.Counter(device.process_index for device in jax.devices())
    if len(set(counts.values())) > 1:
        raise InputError(
            f"The processes have {', '.join(str(counts[index]) for index in sorted(counts))} devices. "
            "Give each the same number; with Slurm, by --gpus-per-node."
        )


def process_count() -> int:
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def process_index() -> int:
    return sys.modules["jax"].process_index() if "jax" in sys.modules else 0


def is_first() -> bool:
    """Whether this is the one process that writes."""
    return process_index() == 0


def barrier() -> None:
    """Waits for every process. Call it before a collective that may come after long uneven work: those time out."""
    if process_count() > 1:
        import orbax.checkpoint as ocp

        ocp.multihost.get_barrier_sync_fn()(key=f"jaxrot-{next(_barriers)}", timeout_ms=_BARRIER_MILLISECONDS)


@contextmanager
def first_goes_first() -> Iterator[None]:
    """The first process runs the block alone. The others then run it too, and find what it prepared."""
    if not is_first():
        barrier()
    yield
    if is_first():
        barrier()


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--coordinator={address} must be HOST:PORT, as in node1:29500.")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
