"""Prediction shared between processes: each takes some of the images, and all learn how the others fared."""

import io
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from data_pipeline.errors import InputError
from jaxrot.devices.hosts import barrier, process_count, process_index
from jaxrot.inference.predictions import Predictions


def own_share(costs: Sequence[float]) -> list[int]:
    """The indices that this host works on. Every host computes the same balanced split."""
    loads, own = np.zeros(process_count()), []
    for index in np.argsort(np.negative(costs), kind="stable").tolist():
        host = loads.argmin()
        loads[host] += costs[index]
        if host == process_index():
            own.append(index)
    return sorted(own)


def gather(own: dict[int, Predictions]) -> dict[int, Predictions]:
    """The union of all hosts' predictions. Every host must call this, even with none."""
    if process_count() == 1:
        return own
    return {index: found for share in _gather_bytes(_pack(own)) for index, found in _unpack(share).items()}


def on_every_host(work: Callable[[], Any]) -> list[Any]:
    """What `work` returns in each process, which JSON must be able to hold. An InputError in any is raised in all."""
    if process_count() == 1:
        return [work()]
    try:
        outcome = {"value": work()}
    except InputError as error:
        outcome = {"error": str(error)}
    outcomes = [json.loads(share) for share in _gather_bytes(json.dumps(outcome).encode())]
    if errors := dict.fromkeys(outcome["error"] for outcome in outcomes if "error" in outcome):
        raise InputError("\n".join(errors))
    return [outcome["value"] for outcome in outcomes]


@contextmanager
def warning_everywhere() -> Iterator[None]:
    """Lets every process warn, and not only the first: no other knows about the images in its share."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("jaxrot", "data_pipeline")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(min(logger.level, logging.WARNING))
        yield


def leave() -> None:
    """Parts from the other processes, which must all call it. Each can then exit without bringing down the rest."""
    if process_count() > 1:
        import jax

        jax.distributed.shutdown()


def _gather_bytes(own: bytes) -> list[bytes]:
    from jax.experimental import multihost_utils

    barrier()  # Hosts can finish minutes apart, which is longer than a collective waits.
    sizes = multihost_utils.process_allgather(np.array(len(own), np.int32))
    # A power of two, so that gathering again seldom compiles again.
    padded = np.frombuffer(own.ljust(1 << int(sizes.max()).bit_length()), np.uint8)
    shares = multihost_utils.process_allgather(padded)
    return [share[:size].tobytes() for share, size in zip(shares, sizes, strict=True)]


def _pack(own: dict[int, Predictions]) -> bytes:
    """As an array of numbers, JAX would round predictions to float32."""
    buffer = io.BytesIO()
    np.save(buffer, np.array([(index, found.capped_tiles) for index, found in own.items()], int))
    for found in own.values():
        for array in (found.quads, found.scores, found.labels):
            np.save(buffer, array)
    return buffer.getvalue()


def _unpack(packed: bytes) -> dict[int, Predictions]:
    buffer = io.BytesIO(packed)
    return {
        index: Predictions(np.load(buffer), np.load(buffer), np.load(buffer), capped_tiles)
        for index, capped_tiles in np.load(buffer).tolist()
    }
