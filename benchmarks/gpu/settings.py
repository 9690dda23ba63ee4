"""What the parts of the check share: one config and one shape of batch, so that the step is compiled once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed import networks
from data_pipeline.batch import Batch

CAPACITY = 256  # object slots in a tile


class Settings(NamedTuple):
    small: bool
    batch: int
    dtype: str
    out: str
    spec: str = "rebidet_sa3_eas"
    overrides: Sequence[str] = ()

    def config(self) -> ConfigDict:
        config = networks.timed_config(self.spec, self.dtype, self.small, self.overrides)
        config.train.batch_size = self.batch
        return config

    def noise_batch(self) -> Batch:
        return with_capacity(networks.noise_batch(self.config(), self.batch))


def with_capacity(batch: Batch) -> Batch:
    """`batch` with empty object slots added, up to `CAPACITY`."""

    def pad(slots: np.ndarray) -> np.ndarray:
        return np.pad(slots, [(0, 0), (0, CAPACITY - slots.shape[1])] + [(0, 0)] * (slots.ndim - 2))

    return batch._replace(quads=pad(batch.quads), labels=pad(batch.labels), valid=pad(batch.valid))
