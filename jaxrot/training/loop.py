"""The training loop. It takes any iterator of batches, and reports to a callback."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import jax
import numpy as np

from data_pipeline.batch import Batch
from jaxrot.checkpoints.saved_steps import CheckpointWriter
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.devices import hosts
from jaxrot.devices.mesh import replicate, to_host
from jaxrot.training.callbacks import Callback, Metrics, Progress
from jaxrot.training.compiled_step import CompiledStep
from jaxrot.training.feed import Feed
from jaxrot.training.interruption import Interrupted, deferring_signals
from jaxrot.training.meter import Meter
from jaxrot.training.schedule import Schedule
from jaxrot.training.step import Clock, Outcome, State, model_variables

logger = logging.getLogger(__name__)

Validate = Callable[[dict, int], Metrics]  # (variables on the host, step) -> scores. Every process calls it.


@dataclass(frozen=True)
class Validation:
    """What scores the weights during a run."""

    whole: Validate | None = None  # "ap50", "ap75" and "map" of a checkpoint, which compete for the best
    every: int = 0
    sample: Validate | None = None  # a quick estimate under other names, which joins its step's line of the log
    sample_steps: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Loop:
    """Takes the steps of a schedule, and logs, saves and validates on the way. Every process runs it."""

    step: CompiledStep
    schedule: Schedule
    workdir: Workdir
    report: Callback
    validation: Validation
    seed: int
    log_every: int
    checkpoint_every: int
    keep_checkpoints: int
    max_non_finite: int
    describe_tile: Callable[[int], str]

    def run(self, state: State, start: int, batches: Iterator[Batch]) -> None:
        """Trains from `state`, which is on the host and has had `start` steps. `batches` are this process's shares.

        When this returns, the last checkpoint is on the disk. After SIGTERM or SIGINT it saves and raises Interrupted.
        """
        with closing(Feed(batches, self.step.mesh)) as feed:
            self._run(replicate(state, self.step.mesh), start, feed)

    def _run(self, state: State, start: int, feed: Feed) -> None:
        first = next(feed)
        self.step.compile(state, first)
        validated = any(line["step"] == start for line in self.workdir.read_validation())
        hosts.barrier()

        with ExitStack() as stack:
            received = stack.enter_context(deferring_signals())
            monitor = _Monitor(self, start, len(first.tiles), feed, stack)
            if self._validates(start) and not validated:  # The run was killed while it validated.
                monitor.validate(start, state)

            done, running = start, None
            for batch in itertools.chain([first], feed):
                clock = Clock.at(self.seed, done, done / self.schedule.steps, self.schedule.learning_rate(done))
                state, outcome = self.step(state, batch, clock, max(received))
                done += 1
                # Outcomes are read one step late, so that the devices never wait for Python.
                if running is not None:
                    monitor.finish(done - 1, running)
                running = outcome
                last, samples = done == self.schedule.steps, done in self.validation.sample_steps
                due = last or done % self.checkpoint_every == 0 or self._validates(done)
                if due or samples or monitor.signal:
                    monitor.finish(done, running, state if samples else None)
                    running = None
                    if due or monitor.signal:
                        monitor.save(done, state)
                    if last or monitor.signal:
                        break
                    if self._validates(done):
                        monitor.validate(done, state)
            else:
                raise ValueError(f"The batches ran out after step {done} of {self.schedule.steps}.")
        hosts.barrier()
        # A signal that came too late for a step to carry it to the other processes must not part this one from them.
        if stopped_by := monitor.signal or (max(received) if jax.process_count() == 1 else 0):
            logger.info("Stopped and saved at step %d. The same command resumes.", done)
            raise Interrupted(stopped_by, done)

    def _validates(self, step: int) -> bool:
        due = self.validation.every > 0 and step % self.validation.every == 0
        return due and 0 < step < self.schedule.steps


class _Monitor:
    """What follows a step. Every process comes to the same decisions, and the first one writes."""

    def __init__(self, loop: Loop, start: int, batch_size: int, feed: Feed, stack: ExitStack) -> None:
        self.signal = 0
        self._loop = loop
        self._non_finite: list[tuple[int, list[int]]] = []  # the steps in a row that were skipped, with their tiles
        self._progress: Progress | None = None
        self._writer: CheckpointWriter | None = None
        seconds, workdir, steps = 0.0, loop.workdir, loop.schedule.steps
        if hosts.is_first():
            self._writer = stack.enter_context(closing(CheckpointWriter(workdir, start, steps, loop.keep_checkpoints)))
            workdir.rewind(start)
            seconds = max((line["seconds"] for line in workdir.read_log()), default=0.0)
            self._progress = stack.enter_context(closing(Progress(start, steps, batch_size)))
        self._meter = Meter(start, seconds, batch_size, feed)

    def finish(self, step: int, outcome: Outcome, sampled: State | None = None) -> None:
        """Waits for step number `step`, counted from 1. `sampled` is its state, to be scored on the sample."""
        loop = self._loop
        finite, received = jax.device_get((outcome.finite, outcome.signal))
        self.signal = max(self.signal, int(received))
        if finite:
            self._non_finite.clear()
        else:
            self._skip(step, np.asarray(outcome.tiles).tolist())
        line: Metrics = {}
        if self._progress and self._writer:
            self._writer.check()
            self._progress.bar.update()
            if finite:
                self._meter.add(outcome.metrics)
            if sampled or step % loop.log_every == 0 or step in (1, loop.schedule.steps):
                line = self._meter.read(step, loop.schedule.learning_rate(step - 1))
            if line:
                self._progress(step, line)
        scores = self._score(loop.validation.sample, step, sampled) if sampled and not self.signal else {}
        if line:
            loop.report(step, line | scores)

    def save(self, step: int, state: State) -> None:
        if self._writer:
            self._writer.save(step, state)

    def validate(self, step: int, state: State) -> None:
        logger.info("Validating step %d.", step)
        self._loop.report(step, self._score(self._loop.validation.whole, step, state))
        hosts.barrier()

    def _score(self, validate: Validate | None, step: int, state: State) -> Metrics:
        assert validate is not None
        with self._meter.paused():
            return validate(to_host(model_variables(state)), step)

    def _skip(self, step: int, tiles: list[int]) -> None:
        loop = self._loop
        self._non_finite.append((step, tiles))
        logger.warning("Step %d was skipped: its loss or gradient is not finite. Tiles: %s.", step, self._names(tiles))
        if len(self._non_finite) >= min(loop.max_non_finite, loop.schedule.steps):
            first, first_tiles = self._non_finite[0]
            raise FloatingPointError(
                f"The loss or its gradient has not been finite from step {first} to step {step}. None of those steps "
                f"reached the weights or a checkpoint. Step {first} had the tiles {self._names(first_tiles)}. "
                "Check their labels with `inspect`, or start a run with a lower train.learning_rate."
            )

    def _names(self, tiles: list[int]) -> str:
        return "; ".join(map(self._loop.describe_tile, tiles))
