"""Checks that take no time, made before any heavy package loads."""

import logging
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.backbone import check_backbone_weights
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.parts import head_config
from jaxrot.outputs import Origin, Outputs

logger = logging.getLogger(__name__)

_SOURCES = {
    "dota": "DOTA (academic use only) is at https://captain-whu.github.io/DOTA/dataset.html",
    "hrsc": "HRSC2016 is at https://aistudio.baidu.com/aistudio/datasetdetail/54106",
}
_DEMO = (
    "The demo needs no download: run `make demo`, or `jaxrot --config=rebidet_sa3_eas:demo` "
    "(in a checkout, `python run.py --config=configs/rebidet_sa3_eas.py:demo`)."
)


def check_inputs(config: ConfigDict, data: Path, workdir: Workdir) -> None:
    """Raises InputError for a bad work directory, and once for all that must first be downloaded."""
    _check_workdir(workdir, data)
    if config.data.heading:
        head_config(config).with_headings()  # A head that has none refuses.

    missing = []
    if not data.exists() and not config.data.generated_scenes:
        missing.append(_missing_data(config, data))
    if not workdir.steps():  # A run that resumes has its weights.
        if config.train.init_from:
            _check_source(Workdir(config.train.init_from))
        else:
            try:
                check_backbone_weights(config)
            except InputError as error:
                missing.append(str(error))
    if missing:
        raise InputError("\n\n".join([*missing, _DEMO]))


def ensure_data(config: ConfigDict, data: Path) -> None:
    """Draws the scenes of a config that asks for generated ones, unless the folder exists."""
    if config.data.generated_scenes and not data.exists():
        from data_pipeline.dataset.generated import generate_dataset

        logger.info("Drawing %d scenes into %s.", config.data.generated_scenes, data)
        generate_dataset(data, config.data.generated_scenes, heading=config.data.heading)


def _check_workdir(workdir: Workdir, data: Path) -> None:
    if workdir.path.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"The work directory {workdir.path} is inside the dataset {data}, where nothing is ever written. "
            "Give a --workdir outside it."
        )
    if workdir.path.is_file():
        raise InputError(f"{workdir.path} is a file. Give a folder as --workdir.")
    workdir.check_has_weights()
    if workdir.weights.exists():
        raise InputError(
            f"{workdir.path} is an export, which cannot resume. "
            f"To fine-tune it, give another --workdir and --config.train.init_from={workdir.path}."
        )
    if workdir.present():
        try:
            workdir.read_config()
        except InputError as error:
            raise InputError(f"Training would overwrite files in {workdir.path}. {error}") from error
    # The run ends with an evaluation, which must not be what finds this out.
    Outputs(workdir.path, Origin("evaluate", workdir.path)).check(
        [workdir.metrics.name, workdir.report.name], "--workdir"
    )


def _check_source(source: Workdir) -> None:
    source.read_config()
    source.check_has_weights()
    if not (source.steps() or source.weights.exists()):
        raise InputError(f"train.init_from names {source.path}, which has no checkpoint yet. Train it first.")


def _missing_data(config: ConfigDict, data: Path) -> str:
    splits = ", ".join(f"{split}/" for split in dict.fromkeys((*config.data.train_splits, config.data.eval_split)))
    sources = [f"{source}\n" for name, source in _SOURCES.items() if config.data.name.startswith(name)]
    return (
        f"There is no dataset at {data}.\n{''.join(sources)}"
        f"Put it there as {splits}, each with images/ and labelTxt/, or name your dataset's folder with --data=DIR."
    )
