"""Weights on the disk: the Orbax checkpoints in a work directory.

The state is replicated, so one process writes it as plain NumPy arrays, and any number of devices can read it back.
A checkpoint gets its name only when it is whole, and a record of its files' hashes shows whether it has stayed so.

Orbax's CheckpointManager is not used. It names a folder before the hashes could be put in it, so a kill would leave
a checkpoint that passes for damaged, and it wants a checkpoint's score when it is saved, before that is validated.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from jaxrot.checkpoints.exports import read_export
from jaxrot.checkpoints.workdir import FORMAT_VERSION, Workdir
from jaxrot.devices.mesh import to_host

logger = logging.getLogger(__name__)

_RECORD = "record.json"
_PARTIAL = ".partial"
_OVERHEAD = 4096  # bytes that Orbax adds to each array, generously


class Checkpoint(NamedTuple):
    """A checkpoint whose files match their hashes."""

    folder: Path
    step: int
    planned_steps: int  # the length of the run when it was saved; 0 for weights that were imported

    def read(self, *parts: str) -> dict:
        """Those of "params", "batch_stats", "optimizer" and "average" that are asked for, as NumPy arrays."""
        with _checkpointer() as checkpointer:
            saved = {part: self.folder.resolve() / part for part in parts}
            return {part: checkpointer.restore(path) if path.exists() else {} for part, path in saved.items()}


def restore_variables(workdir: Workdir | Path | str, step: int | str | None = None) -> tuple[dict, int]:
    """A model's variables as NumPy arrays, and their step. `step` is a number, "best", or None for the latest.

    They are the moving average, if the run keeps one.
    """
    workdir = Workdir(workdir)
    if workdir.weights.exists():
        variables, exported_step = read_export(workdir)
        workdir.check_exported_step(step, exported_step)
        return variables, exported_step
    checkpoint = _last_checkpoint(workdir) if step is None else _chosen_checkpoint(workdir, step)
    return checkpoint.read("average")["average"] or checkpoint.read("params", "batch_stats"), checkpoint.step


def save_variables(workdir: Workdir | Path | str, variables: dict) -> None:
    """Writes weights that were not trained here as the checkpoint of step 0."""
    _write(Workdir(workdir), 0, 0, to_host(variables))


def latest_checkpoint(workdir: Workdir) -> Checkpoint | None:
    """The newest undamaged checkpoint, with a warning for each newer one. None if there has never been one."""
    steps = workdir.steps()
    for step in reversed(steps):
        try:
            return _verified(workdir, step)
        except InputError as damage:
            if step == steps[0]:
                raise InputError(
                    f"{damage} There is no older one. Restore a copy, or train anew in another --workdir."
                ) from damage
            logger.warning("%s Falling back to the one before.", damage)
    return None


class CheckpointWriter:
    """Saves in the background, and keeps the latest `keep` checkpoints and the best. Only one process has one."""

    def __init__(self, workdir: Workdir, start: int, planned_steps: int, keep: int) -> None:
        self._workdir, self._planned_steps, self._keep = workdir, planned_steps, keep
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future | None = None
        for step in workdir.steps():
            if step > start:  # The run fell back past it, and will want its name.
                aside = workdir.checkpoints / f"{step}.damaged"
                shutil.rmtree(aside, ignore_errors=True)
                (workdir.checkpoints / str(step)).rename(aside)

    def save(self, step: int, state: dict) -> None:
        """Returns once `state` is copied to the host."""
        self.wait()
        self._saving = self._thread.submit(self._save, step, to_host(state))

    def check(self) -> None:
        """Raises the error of a save that has failed."""
        if self._saving is not None and self._saving.done():
            self.wait()

    def wait(self) -> None:
        """Waits for the save in progress, and raises its error if it fails."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()

    def _save(self, step: int, state: dict) -> None:
        if not all(np.isfinite(value).all() for value in jax.tree.leaves(state)):
            raise FloatingPointError(
                f"The weights overflowed by step {step}, and were not saved. Lower train.learning_rate."
            )
        _write(self._workdir, step, self._planned_steps, state)
        best = self._workdir.best_step()
        for old in self._workdir.steps()[: -self._keep]:
            if old != best:  # Renamed first, so that a kill cannot leave half of it under its name.
                shutil.rmtree((self._workdir.checkpoints / str(old)).rename(self._workdir.checkpoints / _PARTIAL))


def _checkpointer() -> ocp.Checkpointer:
    """One that works alone, whatever other processes do."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _write(workdir: Workdir, step: int, planned_steps: int, state: dict) -> None:
    partial = workdir.checkpoints.resolve() / _PARTIAL
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        _check_room(partial, sum(value.nbytes + _OVERHEAD for value in jax.tree.leaves(state)))
        with _checkpointer() as checkpointer:
            for part, tree in state.items():
                if jax.tree.leaves(tree):
                    checkpointer.save(partial / part, tree)
        files = {path.relative_to(partial).as_posix(): file_hash(path) for path in partial.rglob("*") if path.is_file()}
        record = {"format_version": FORMAT_VERSION, "step": step, "planned_steps": planned_steps, "sha256": files}
        (partial / _RECORD).write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
        for name in (*files, _RECORD):
            with (partial / name).open("rb+") as file:
                os.fsync(file.fileno())
        partial.rename(workdir.checkpoints / str(step))
    except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
        shutil.rmtree(partial, ignore_errors=True)
        steps = workdir.steps()
        kept = f"The checkpoint of step {steps[-1]} is intact. " if steps else ""
        raise OSError(
            f"The checkpoint of step {step} could not be written to {workdir.checkpoints}. Is the disk full? "
            f"{kept}Make room, and run the same command again.\nThe cause: {str(error).partition(' [source')[0]}"
        ) from error


def _check_room(folder: Path, size: int) -> None:
    """Meets a full disk or quota before Orbax does, which prints a traceback for every array."""
    if sys.platform == "linux":
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)


def _verified(workdir: Workdir, step: int) -> Checkpoint:
    folder = workdir.checkpoints / str(step)
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        changed = [name for name, expected in record["sha256"].items() if file_hash(folder / name) != expected]
        checkpoint = Checkpoint(folder, step, record["planned_steps"])
    except FileNotFoundError as error:
        raise InputError(f"The checkpoint {folder} is damaged: {error.filename} is missing.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The checkpoint {folder} is damaged: its {_RECORD} cannot be read.") from error
    if changed:
        raise InputError(f"The checkpoint {folder} is damaged: {changed[0]} has changed since it was written.")
    return checkpoint


def _last_checkpoint(workdir: Workdir) -> Checkpoint:
    """Only training falls back from a damaged one, as it makes up the steps."""
    steps = workdir.steps()
    if not steps:
        raise InputError(f"{workdir.path} has no checkpoint yet. Let `train` run until it saves one.")
    try:
        checkpoint = _verified(workdir, steps[-1])
    except InputError as damage:
        older = f", run `jaxrot train --workdir={workdir.path}` to make it again, or use an older one of {steps[:-1]}"
        raise InputError(f"{damage} Restore a copy{older + ' with --step' if steps[:-1] else ''}.") from damage
    if checkpoint.step < checkpoint.planned_steps:
        logger.warning("%s has not finished training: this is step %d of %d.", workdir.path, *checkpoint[1:])
    return checkpoint


def _chosen_checkpoint(workdir: Workdir, step: int | str) -> Checkpoint:
    steps = workdir.steps()
    chosen = workdir.best_step() if step == "best" else int(step)
    if chosen is None:
        raise InputError(f"No checkpoint in {workdir.path} has been validated, so none is the best. Leave --step out.")
    if chosen not in steps:
        raise InputError(f"{workdir.path} has no checkpoint of step {step}. Choose one of {steps}.")
    return _verified(workdir, chosen)
