"""Checks that take no time, made before any heavy package loads."""

import math
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.models.weights.backbone import check_backbone_weights
from jaxrot.workdir import Workdir

_SOURCES = {
    "dota": "DOTA (academic use only) is at https://captain-whu.github.io/DOTA/dataset.html",
    "hrsc": "HRSC2016 is at https://aistudio.baidu.com/aistudio/datasetdetail/54106",
}
_DEMO = (
    "The demo needs no download: run `make demo`, or `jaxrot --config=rebidet_sa3_eas:demo` "
    "(in a checkout, `python run.py --config=configs/rebidet_sa3_eas.py:demo`)."
)
_CHOICES = {"optimizer": ("sgd", "adamw"), "schedule": ("steps", "cosine")}
_POSITIVE = (
    *("epochs", "steps", "batch_size", "accumulate", "base_batch_size", "clip_norm"),
    *("log_every", "checkpoint_every", "keep_checkpoints", "max_non_finite"),
)
_NOT_NEGATIVE = (
    *("learning_rate", "base_learning_rate", "weight_decay", "warmup_steps", "bias_gradient_factor"),
    "validate_every",
)
_SHARES = ("momentum", "warmup_share", "warmup_start")


def check_inputs(config: ConfigDict, data: Path, workdir: Workdir) -> None:
    """Raises InputError for a bad setting or work directory, and once for all that must first be downloaded."""
    _check_settings(config)
    _check_workdir(workdir, data)

    missing = []
    if not data.exists() and not config.data.generated_scenes:
        missing.append(_missing_data(config, data))
    if not workdir.steps():  # A run that resumes has its weights.
        if config.train.init_from:
            Workdir(config.train.init_from).read_config()
        else:
            try:
                check_backbone_weights(config)
            except InputError as error:
                missing.append(str(error))
    if missing:
        raise InputError("\n\n".join([*missing, _DEMO]))


def _check_settings(config: ConfigDict) -> None:
    def require(holds: bool, key: str, expected: str) -> None:
        if not holds:
            raise InputError(f"The config key {key} is {config[key]!r}. Make it {expected}.")

    train = {key: value for key, value in config.train.items() if value is not None}
    for key, value in train.items():
        if key in _CHOICES:
            require(value in _CHOICES[key], f"train.{key}", " or ".join(map(repr, _CHOICES[key])))
        elif key in _POSITIVE:
            require(0 < value < math.inf, f"train.{key}", "a number above 0")
        elif key in _NOT_NEGATIVE:
            require(0 <= value < math.inf, f"train.{key}", "0 or more")
        elif key in _SHARES:
            require(0 <= value <= 1, f"train.{key}", "a number from 0 to 1")
    require(all(0 <= share <= 1 for share in train["decay_at"]), "train.decay_at", "shares of the run, from 0 to 1")
    require(0 <= config.seed < 2**32, "seed", f"a whole number from 0 to {2**32 - 1}")
    require(len(config.data.train_splits) > 0, "data.train_splits", "name at least one split")


def _check_workdir(workdir: Workdir, data: Path) -> None:
    if workdir.path.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"The work directory {workdir.path} is inside the dataset {data}, where nothing is ever written. "
            "Give a --workdir outside it."
        )
    if workdir.path.is_file():
        raise InputError(f"{workdir.path} is a file. Give a folder as --workdir.")
    if workdir.weights.exists():
        raise InputError(
            f"{workdir.path} is an export, which cannot resume. "
            f"To fine-tune it, give another --workdir and --config.train.init_from={workdir.path}."
        )
    written = (workdir.config, workdir.checkpoints, workdir.log, workdir.validation, workdir.metrics, workdir.report)
    if any(path.exists() for path in written):
        try:
            workdir.read_config()
        except InputError as error:
            raise InputError(f"Training would overwrite files in {workdir.path}. {error}") from error


def _missing_data(config: ConfigDict, data: Path) -> str:
    splits = ", ".join(f"{split}/" for split in dict.fromkeys((*config.data.train_splits, config.data.eval_split)))
    sources = [f"{source}\n" for name, source in _SOURCES.items() if config.data.name.startswith(name)]
    return (
        f"There is no dataset at {data}.\n{''.join(sources)}"
        f"Put it there as {splits}, each with images/ and labelTxt/, or name your dataset's folder with --data=DIR."
    )
