"""Training and evaluating from Python. The commands of the same names call these, and add only their flags.

A mistake raises InputError, a diverging run FloatingPointError, and Ctrl-C or SIGTERM a KeyboardInterrupt. The heavy
packages load only once the quick checks have passed.
"""

from __future__ import annotations

import copy
import itertools
import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.min_scores import stored_min_scores
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.data import data_folder
from jaxrot.config.loading import apply_overrides, load_config
from jaxrot.config.settings import flatten
from jaxrot.inference.loading import load_for, read_config
from jaxrot.installation import naming_missing_packages
from jaxrot.messages import showing_messages
from jaxrot.outputs import Outputs
from jaxrot.outputs.places import check_not_a_model, check_out
from jaxrot.training.interruption import raising_on_sigterm

if TYPE_CHECKING:
    from jaxrot.training.callbacks import Callback
    from jaxrot.training.experiment import Run

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = "auto"

Place = str | os.PathLike[str]


@contextmanager
def _attended() -> Iterator[None]:
    """Shows messages, and raises on SIGTERM. Not so in one of several processes: no handler runs while that waits."""
    spans_hosts = "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()
    with showing_messages(), naming_missing_packages(), nullcontext() if spans_hosts else raising_on_sigterm():
        yield


@_attended()
def train(
    config: Place | ConfigDict | None = None,
    data: Place | None = None,
    workdir: Place | None = None,
    overrides: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
    *,
    minutes: float | None = None,
    trust_code: bool = False,
    started: float | None = None,
) -> Run:
    """Tiles the data, trains or resumes, then evaluates.

    Args:
        config: `FILE.py[:VARIANT]`, a shipped config's `NAME[:VARIANT]`, or a config, which is not changed. With none,
            the run in `workdir` resumes by the config that it saved, and a new one is `auto`.
        data: the dataset; by default data/DATASET, or without a config the run's own.
        workdir: where the run is kept; by default runs/NAME[-VARIANT].
        overrides: "KEY=VALUE" texts, such as "train.steps=500".
        callbacks: each is called as `callback(step, metrics)` for every logged step and every validation.
        minutes: how long this call may take, all included. It is `train.minutes`, set before the `overrides`.
        trust_code: run the Python code that the work directory keeps or names.
        started: the `time.monotonic()` from which the minutes count, if that is before this call.
    """
    started = time.monotonic() if started is None else started
    _check_list(overrides, "overrides", str, '["train.steps=500"]')
    _check_list(callbacks, "callbacks", Callable, "[log], for a function log(step, metrics)")
    overrides = overrides if minutes is None else [f"train.minutes={minutes}", *overrides]
    chosen = {override.partition("=")[0] for override in overrides}
    if config is None and data and not workdir:
        workdir = _default_workdir(Path(data).expanduser())
    if by_default := config is None and bool(data and workdir and _is_new(Workdir(workdir))):
        config = DEFAULT_CONFIG
    if config is None:
        if not (workdir and Workdir(workdir).config.exists()):
            raise InputError("Name a config with --config, or only a dataset with --data, or a run with --workdir.")
        folder = Workdir(workdir)
        settings = folder.open_config(trust_code, training=True)
        apply_overrides(settings, overrides)
        data, chosen = data or folder.data(), set(flatten(settings))
    else:
        if isinstance(config, ConfigDict):
            settings, name = copy.deepcopy(config), config.data.name
            apply_overrides(settings, overrides)
        else:
            settings, name = load_config(str(Path(config).expanduser()), overrides)
        folder = Workdir(workdir or Path("runs", name))
        if folder.steps():
            from jaxrot.training.inputs import check_same_start

            check_same_start(folder, settings)
    data = data_folder(data, settings)
    return train_and_evaluate(settings, data, folder, chosen, callbacks, started=started, by_default=by_default)


def train_and_evaluate(
    config: ConfigDict,
    data: Path,
    workdir: Workdir,
    chosen: Collection[str],
    callbacks: Sequence[Callback] = (),
    *,
    started: float | None = None,
    by_default: bool = False,
) -> Run:
    """`train`, for a config that is loaded, `by_default` if none was named.

    `chosen` are the keys that the user set: fine-tuning inherits others.
    """
    started = time.monotonic() if started is None else started

    from jaxrot.training.preflight import check_inputs

    check_inputs(config, data, workdir)

    from jaxrot.training.experiment import open_experiment

    with open_experiment(config, data, workdir, chosen, by_default) as experiment:
        return experiment.run(callbacks, started)


@_attended()
def evaluate(
    workdir: Place,
    data: Place | None = None,
    split: str | None = None,
    out: Place | None = None,
    step: int | str | None = None,
    overrides: Sequence[str] = (),
    *,
    trust_code: bool = False,
) -> dict[str, Any] | None:
    """Scores a trained detector on a split, writes metrics.json and report.html, and returns what the first holds.

    Args:
        workdir: what `train`, `convert` or `export` wrote.
        data: the dataset; by default the one that the run was trained on or, if that is not known, data/DATASET.
        split: by default the run's `data.eval_split`. One without labels gives the zip for DOTA's server, and None.
        out: where the files go; by default the work directory.
        step: a checkpoint's step, or "best"; by default the latest.
        overrides: "KEY=VALUE" for config keys that the weights do not depend on.
        trust_code: run the Python code that the work directory keeps or names.
    """
    from data_pipeline.dataset import open_dataset
    from jaxrot.config.labels import label_options

    _check_list(overrides, "overrides", str, '["predict.views=flips"]')
    folder, config = Workdir(workdir), read_config(workdir, overrides, trust_code)
    root, split = data_folder(data or folder.data(), config), split or config.data.eval_split
    out = Path(out or workdir).expanduser()
    if not root.exists():
        raise InputError(f"There is no dataset at {root}. Name its folder with --data=DIR.")
    check_out(out, root)
    is_own = out.resolve() == folder.path.resolve()
    if not is_own:
        check_not_a_model(out)
    dataset = open_dataset(root, [split], config.data.classes, label_options(config), folder.trained_on())

    from jaxrot.reports.evaluate_split import evaluate_split, keep_min_scores

    detector, origin = load_for("evaluate", folder.path, step, overrides, trust_code)
    outputs, weights, seen = Outputs(out, origin), origin.ids[0], folder.trained_on()
    # Weights get their score cuts from their first plain validation. No later evaluation changes what they count.
    validates = is_own and not overrides and split == config.data.eval_split and not stored_min_scores(folder, weights)
    if validates:
        detector.min_scores = {}
    metrics = evaluate_split(detector, dataset, split, out=outputs, trained_on=seen, log=folder.read_log())
    if validates and metrics and not metrics["trained_on_scenes"]:
        keep_min_scores(detector, metrics, folder, weights)
    return metrics


def _default_workdir(data: Path) -> Path:
    """runs/auto, unless another dataset's run is there. Then it is named after `data`, and numbered if need be."""
    usual, data = Path("runs", DEFAULT_CONFIG), data.resolve()
    own = usual.with_name(f"{usual.name}-{data.name}")
    paths = itertools.chain([usual, own], (own.with_name(f"{own.name}-{number}") for number in itertools.count(2)))
    candidates = [Workdir(path) for path in itertools.islice(paths, 2 + len(list(usual.parent.glob("*"))))]
    begun = [each for each in candidates if each.data() == data]
    # A run whose dataset has gone may be this one's, moved. The hashes of its scenes will tell.
    free = [each for each in candidates if each.data() is None or not each.steps()]
    if (path := [*begun, *free][0].path) != usual:
        logger.warning("This dataset's run is kept in %s, as %s was taken by another's.", path, usual)
    return path


def _is_new(workdir: Workdir) -> bool:
    """Whether no config has been named for it. Until the default one has a checkpoint, it is fitted anew each time."""
    return not workdir.config.exists() or (workdir.read_run().get("default_config", False) and not workdir.steps())


def _check_list(given: object, name: str, kind: Any, example: str) -> None:
    if not (isinstance(given, list | tuple) and all(isinstance(item, kind) for item in given)):
        raise InputError(f"{name} is {given!r}. Give a list, as in {name}={example}.")
