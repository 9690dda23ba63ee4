"""Trains the runs that are not finished. Several processes may work on one sweep: each takes the next free run."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import filelock
import jax
from ml_collections import ConfigDict

from data_pipeline.dataset import open_dataset
from jaxrot.config.code_record import code_record
from jaxrot.config.data import data_folder
from jaxrot.config.labels import label_options
from jaxrot.losses import build_box_loss
from jaxrot.sweep.plan import Run
from jaxrot.sweep.records import check_record, data_digest, read_record, write_record
from jaxrot.training.preflight import check_inputs, ensure_data

logger = logging.getLogger(__name__)

Train = Callable[[ConfigDict, Path, Path, Collection[str]], dict | None]  # (config, data, workdir, chosen) -> metrics


def train_runs(runs: Sequence[Run], given: Path | None, train: Train) -> Iterator[tuple[Run, bool]]:
    """Checks every run, then trains them in order. Yields each that it has trained, with False if it diverged."""
    leading = max((run.config for run in runs), key=lambda config: config.data.heading)  # Its labels serve every row.
    data = data_folder(given, leading)
    for number, (run, digest) in enumerate(zip(runs, _check(runs, data, leading), strict=True), start=1):
        run.workdir.path.mkdir(parents=True, exist_ok=True)
        try:
            claim = filelock.FileLock(run.workdir.path / ".claim").acquire(blocking=False)
        except filelock.Timeout:
            logger.info("Another process is training %s.", run)
            continue
        with claim:
            check_record(run, digest)  # Another process may have been here since the first check.
            if not read_record(run)["finished"]:
                logger.info("Run %d of %d: %s, in %s", number, len(runs), run, run.workdir.path)
                yield run, _train(run, digest, data, train)


def _train(run: Run, digest: str, data: Path, train: Train) -> bool:
    code = code_record(run.config)
    write_record(run, digest, code)
    try:
        write_record(run, digest, code, finished=True, metrics=train(run.config, data, run.workdir.path, run.chosen))
    except FloatingPointError as error:
        logger.warning("%s diverged: %s", run, error)
        return False
    finally:
        jax.clear_caches()  # or every run's compiled programs would stay in memory
    return True


def _check(runs: Sequence[Run], data: Path, leading: ConfigDict) -> list[str]:
    """Each run's `data_digest`. What would stop the last run stops the sweep before the first.

    Generated scenes are drawn as the `leading` config asks.
    """
    digests, by_reading = [], {}
    for run in runs:
        if not read_record(run)["finished"]:
            check_inputs(run.config, data, run.workdir)
            if run.config.seed == runs[0].config.seed:
                build_box_loss(**run.config.loss.to_dict()).check()
        section = run.config.data
        splits = tuple(dict.fromkeys((*section.train_splits, section.eval_split)))
        reading = splits, tuple(section.classes), label_options(run.config)
        if reading not in by_reading:
            ensure_data(leading, data)
            by_reading[reading] = data_digest(open_dataset(data, *reading))
        digests.append(by_reading[reading])
        check_record(run, digests[-1])
    return digests
