"""The training step as the devices run it."""

import logging
from typing import Any

import jax
import numpy as np

from data_pipeline.batch import Batch
from jaxrot.devices.mesh import data_mesh, shard_batch
from jaxrot.training.step import Clock, Outcome, State, TrainStep

logger = logging.getLogger(__name__)


class CompiledStep:
    """One program over all devices, which the timing of a run and the run itself share."""

    def __init__(self, train_step: TrainStep) -> None:
        self.mesh = data_mesh()
        self._train_step = train_step
        self._program: Any = None
        self._signals: dict[int, jax.Array] = {}

    def compile(self, state: State, batch: Batch) -> None:
        """Compiles for arrays like these, unless that has been done."""
        if self._program is None:
            logger.info("Compiling the training step.")
            arguments = state, batch, Clock.at(0, 0, 0.0, 0.0), self._beside(batch, 0)
            self._program = self._train_step.jit(self.mesh).lower(*arguments).compile()

    def __call__(self, state: State, batch: Batch, clock: Clock, signal: int) -> tuple[State, Outcome]:
        """Starts a step, which uses `state` up. The highest `signal` of any host comes back to all in the outcome."""
        return self._program(state, batch, clock, self._beside(batch, signal))

    def _beside(self, batch: Batch, signal: int) -> jax.Array:
        if signal not in self._signals:
            share = np.full(len(batch.tiles) // jax.process_count(), signal, np.int32)
            self._signals[signal] = shard_batch(share, self.mesh)
        return self._signals[signal]
