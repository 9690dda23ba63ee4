"""The training loop. It takes any iterator of batches, and evaluation is a callback."""

import functools
import itertools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Mesh

from data_pipeline.batch import Batch
from jaxrot.checkpoints.saved_steps import CheckpointWriter
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.devices import hosts
from jaxrot.devices.mesh import data_mesh, replicate, shard_batch, to_host
from jaxrot.training.feed import Feed
from jaxrot.training.journal import Journal
from jaxrot.training.schedule import Schedule
from jaxrot.training.step import Clock, Outcome, State, TrainStep

logger = logging.getLogger(__name__)

Validate = Callable[[dict, int], dict | None]  # (variables on the host, step) -> metrics with "ap50", "ap75" and "map"


@dataclass(frozen=True)
class Loop:
    """Takes the steps of a schedule, and logs, saves and validates on the way. Every process runs it."""

    train_step: TrainStep
    schedule: Schedule
    workdir: Workdir
    seed: int = 0
    log_every: int = 50
    checkpoint_every: int = 1000
    keep_checkpoints: int = 3
    validate_every: int = 0
    max_non_finite: int = 10
    validate: Validate | None = None
    describe_tile: Callable[[int], str] = str

    def run(self, state: State, start: int, batches: Iterator[Batch]) -> None:
        """Trains from `state`, which is on the host and has had `start` steps. `batches` are this process's shares.

        When this returns, the last checkpoint is on the disk. After SIGTERM or SIGINT it saves and raises SystemExit.
        """
        mesh = data_mesh()
        with closing(Feed(batches, mesh)) as feed:
            self._run(replicate(state, mesh), start, feed, mesh)

    def _run(self, state: State, start: int, feed: Feed, mesh: Mesh) -> None:
        first = next(feed)
        size = len(first.tiles)

        @functools.cache
        def signals(received: int) -> jax.Array:
            return shard_batch(np.full(size // jax.process_count(), received, np.int32), mesh)

        def arguments(step: int, batch: Batch, received: int) -> tuple:
            progress, rate = step / self.schedule.steps, self.schedule.learning_rate(step)
            return batch, Clock.at(self.seed, step, progress, rate), signals(received)

        logger.info("Compiling the training step.")
        compiled = self.train_step.jit(mesh).lower(state, *arguments(start, first, 0)).compile()
        validated = any(line["step"] == start for line in self.workdir.read_validation())
        hosts.barrier()

        with ExitStack() as stack:
            received = stack.enter_context(_catching_signals())
            books = _Books(self, start, size, feed, stack)
            if self._validates(start) and not validated:  # The run was killed while it validated.
                books.validate(start, state)

            done, running = start, None
            for batch in itertools.chain([first], feed):
                state, outcome = compiled(state, *arguments(done, batch, max(received)))
                done += 1
                # Outcomes are read one step late, so that the devices never wait for Python.
                if running is not None:
                    books.finish(done - 1, running)
                running = outcome
                last = done == self.schedule.steps
                if last or books.signal or done % self.checkpoint_every == 0 or self._validates(done):
                    books.finish(done, running)
                    running = None
                    books.save(done, state)
                    if last or books.signal:
                        break
                    if self._validates(done):
                        books.validate(done, state)
            else:
                raise ValueError(f"The batches ran out after step {done} of {self.schedule.steps}.")
        hosts.barrier()
        # A signal that came too late for a step to carry it to the other processes must not part this one from them.
        if stopped_by := books.signal or (max(received) if jax.process_count() == 1 else 0):
            logger.info("Stopped and saved at step %d. The same command resumes.", done)
            raise SystemExit(128 + stopped_by)

    def _validates(self, step: int) -> bool:
        due = self.validate_every > 0 and step % self.validate_every == 0
        return due and self.validate is not None and 0 < step < self.schedule.steps


def record_validation(workdir: Workdir, step: int, metrics: dict | None) -> dict[str, float]:
    """Enters a checkpoint's scores, once, in the list that the best is chosen from, and returns them."""
    if metrics is None or metrics["ap50"] is None:
        return {}
    scores = {name: metrics[name] for name in ("ap50", "ap75", "map")}
    if all(line["step"] != step for line in workdir.read_validation()):
        workdir.append_validation({"step": step, **scores})
    return scores


class _Books:
    """What follows a step. Every process comes to the same decisions, and the first one writes."""

    def __init__(self, loop: Loop, start: int, batch_size: int, feed: Feed, stack: ExitStack) -> None:
        self.signal = 0
        self._loop = loop
        self._non_finite: list[tuple[int, list[int]]] = []  # the steps in a row that were skipped, with their tiles
        self._journal: Journal | None = None
        self._writer: CheckpointWriter | None = None
        if hosts.is_first():
            steps = loop.schedule.steps
            self._writer = stack.enter_context(
                closing(CheckpointWriter(loop.workdir, start, steps, loop.keep_checkpoints))
            )
            self._journal = stack.enter_context(closing(Journal(loop.workdir, start, steps, batch_size, feed)))

    def finish(self, step: int, outcome: Outcome) -> None:
        """Waits for step number `step`, counted from 1."""
        loop = self._loop
        finite, received = jax.device_get((outcome.finite, outcome.signal))
        self.signal = max(self.signal, int(received))
        if finite:
            self._non_finite.clear()
        else:
            self._skip(step, np.asarray(outcome.tiles).tolist())
        if self._journal and self._writer:
            self._writer.check()
            self._journal.count(outcome.metrics if finite else None)
            if step % loop.log_every == 0 or step in (1, loop.schedule.steps):
                self._journal.log(step, loop.schedule.learning_rate(step - 1))

    def save(self, step: int, state: State) -> None:
        if self._writer:
            self._writer.save(step, state)

    def validate(self, step: int, state: State) -> None:
        assert self._loop.validate is not None
        logger.info("Validating step %d.", step)
        began = time.monotonic()
        metrics = self._loop.validate(to_host({name: state[name] for name in ("params", "batch_stats")}), step)
        if self._journal:
            self._journal.leave_out(time.monotonic() - began)
            self._journal.plot(step, "validation", record_validation(self._loop.workdir, step, metrics))
        hosts.barrier()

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


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and SIGINT in a list that starts as [0]. A second Ctrl-C interrupts at once."""
    received = [0]

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python delivers signals to the main thread only.
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
