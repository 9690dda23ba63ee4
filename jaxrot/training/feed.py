"""Batches on their way to the devices."""

import time
from collections.abc import Iterator

from jax.sharding import Mesh

from data_pipeline.batch import Batch
from data_pipeline.read_ahead import read_ahead
from jaxrot.devices.mesh import shard_batch


class Feed(Iterator[Batch]):
    """Takes this process's shares and gives whole batches on the devices. Another thread sends them during the step."""

    def __init__(self, shares: Iterator[Batch], mesh: Mesh) -> None:
        self.waited = 0.0  # seconds, so far
        self._batches = read_ahead(shard_batch(share, mesh) for share in shares)

    def __next__(self) -> Batch:
        start = time.monotonic()
        batch = next(self._batches)
        self.waited += time.monotonic() - start
        return batch

    def close(self) -> None:
        self._batches.close()
