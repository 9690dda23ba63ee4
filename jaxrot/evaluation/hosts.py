"""Evaluation shared between hosts: each predicts its own scenes, and all end with every scene's detections."""

import io
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrot.inference.predictions import Predictions
from jaxrot.training.hosts import barrier


def own_share(costs: Sequence[float]) -> list[int]:
    """The indices that this host works on. Every host computes the same balanced split."""
    loads, own = np.zeros(jax.process_count()), []
    for index in np.argsort(np.negative(costs), kind="stable").tolist():
        host = loads.argmin()
        loads[host] += costs[index]
        if host == jax.process_index():
            own.append(index)
    return sorted(own)


def gather(own: dict[int, Predictions]) -> dict[int, Predictions]:
    """The union of all hosts' predictions. Every host must call this, even with none."""
    if jax.process_count() == 1:
        return own
    barrier()  # Hosts can finish minutes apart, which is longer than a collective waits.
    packed = _pack(own)
    sizes = multihost_utils.process_allgather(np.array(len(packed), np.int32))
    # A power of two, so that evaluating again seldom compiles again.
    padded = np.pad(packed, (0, (1 << int(sizes.max()).bit_length()) - len(packed)))
    shares = [_unpack(share) for share in multihost_utils.process_allgather(padded)]
    return {index: found for share in shares for index, found in share.items()}


def _pack(own: dict[int, Predictions]) -> np.ndarray:
    """Predictions as bytes [B] uint8: as an array of numbers, JAX would round them to float32."""
    buffer = io.BytesIO()
    np.save(buffer, np.array([(index, found.capped_tiles) for index, found in own.items()], int))
    for found in own.values():
        for array in (found.quads, found.scores, found.labels):
            np.save(buffer, array)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _unpack(packed: np.ndarray) -> dict[int, Predictions]:
    buffer = io.BytesIO(packed.tobytes())
    return {
        index: Predictions(np.load(buffer), np.load(buffer), np.load(buffer), capped_tiles)
        for index, capped_tiles in np.load(buffer).tolist()
    }
