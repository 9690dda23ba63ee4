"""Starts, resumes or extends the run in a work directory, for any model and any source of batches."""

import functools
import logging
import uuid
from collections.abc import Callable, Iterator

import jax
from ml_collections import ConfigDict

from data_pipeline.batch import Batch
from jaxrot.checkpoints.saved_steps import latest_checkpoint
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.devices import hosts
from jaxrot.training.budget import Budget
from jaxrot.training.callbacks import Callback
from jaxrot.training.compiled_step import CompiledStep
from jaxrot.training.loop import Loop, Validation
from jaxrot.training.resume import check_length
from jaxrot.training.schedule import Schedule
from jaxrot.training.step import State, TrainStep

logger = logging.getLogger(__name__)


def train_model(
    config: ConfigDict,
    workdir: Workdir,
    train_step: TrainStep,
    *,
    initial_variables: Callable[[], dict],
    batches: Callable[[int], Iterator[Batch]],
    tiles_per_epoch: int,
    scenes: set[str],
    report: Callback,
    validation: Callable[[int], Validation] = lambda steps: Validation(),
    describe_tile: Callable[[int], str] = str,
    budget: Budget | None = None,
) -> None:
    """Trains until the last checkpoint is on the disk.

    `initial_variables` is called only for a new run. `batches(n)` yields this process's share of each batch after the
    first n. `scenes` are the fingerprints of the scenes that the weights will have seen. `validation(steps)` is what a
    run of that length scores on its way. With a `budget`, `config.train.steps` is set to as many as fit.
    """
    train, step, checkpoint = config.train, CompiledStep(train_step), latest_checkpoint(workdir)
    start = checkpoint.step if checkpoint else 0

    @functools.cache
    def first_state() -> State:
        if checkpoint is None:
            return train_step.initial_state(initial_variables())
        return checkpoint.read("params", "batch_stats", "optimizer", *["average"] * bool(train_step.average))

    if budget is not None:
        peak = Schedule.from_config(train, tiles_per_epoch).peak
        train.steps = budget.fit_steps(step, first_state(), batches(start), start, peak)
        if checkpoint and train.steps < checkpoint.planned_steps:
            train.steps = checkpoint.planned_steps
            logger.warning("The run was begun with %d steps and cannot be shortened. It will take longer.", train.steps)
        if hosts.is_first():
            workdir.update_run(timed_steps=train.steps)
    schedule = Schedule.from_config(train, tiles_per_epoch)
    if checkpoint:
        check_length(workdir, checkpoint, schedule.steps)
    if start >= schedule.steps:
        if hosts.is_first():  # Its evaluation follows, by settings that `evaluate` must find too.
            workdir.write_config(config)
        return

    state = first_state()
    if hosts.is_first():
        workdir.write_config(config)
        workdir.write_trained_on(scenes | workdir.trained_on() if checkpoint else scenes)
        if checkpoint is None or "id" not in workdir.read_run():
            workdir.update_run(id=uuid.uuid4().hex)
    logger.info(
        "Training %s parameters for %d steps of %d tiles (%.1f epochs) at a learning rate of %.3g, on %d %s device(s).",
        f"{sum(value.size for value in jax.tree.leaves(state['params'])):,}",
        schedule.steps,
        train.batch_size,
        schedule.steps * train.batch_size / tiles_per_epoch,
        schedule.peak,
        jax.device_count(),
        jax.default_backend().upper(),
    )
    loop = Loop(
        step,
        schedule,
        workdir,
        report,
        validation(schedule.steps),
        seed=config.seed,
        log_every=train.log_every,
        checkpoint_every=train.checkpoint_every,
        keep_checkpoints=train.keep_checkpoints,
        max_non_finite=train.max_non_finite,
        describe_tile=describe_tile,
    )
    loop.run(state, start, batches(start))
