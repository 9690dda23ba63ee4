"""Whether a command may go on with the run that a work directory holds, and from where."""

import copy
import logging

from ml_collections import ConfigDict

from data_pipeline.dataset.areas import EVERYWHERE
from data_pipeline.dataset.classes import HRSC_PROTOCOL
from data_pipeline.errors import InputError
from jaxrot.checkpoints.saved_steps import Checkpoint
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.labels import LABEL_KEYS
from jaxrot.config.parts import adjustable_keys
from jaxrot.config.stored import differences

logger = logging.getLogger(__name__)

# Keys, or their beginnings, that may change within a run. The run's length is checked by `check_length`.
_FREE_KEYS = (
    *("train.steps", "train.epochs", "train.log_every", "train.checkpoint_every", "train.keep_checkpoints"),
    *("train.minutes", "train.validate_every", "train.max_non_finite", "train.accumulate"),
    *("model.backbone.remat", "data.memory_gb", "predict."),
    *LABEL_KEYS,  # A change in how the labels are read shows in them.
)


def check_same_run(workdir: Workdir, config: ConfigDict) -> None:
    """Refuses a resolved config that would not continue the saved run. Without a checkpoint nothing is at stake."""
    steps = workdir.steps()
    if not steps:
        return
    if steps == [0]:
        raise InputError(
            f"{workdir.path} holds imported weights, not a run to resume. "
            f"To fine-tune them, give another --workdir and --config.train.init_from={workdir.path}."
        )
    changed = [
        f"  {key}: was {old!r}, is now {new!r}\n"
        for key, (old, new) in differences(workdir.read_config(), config).items()
        if not key.startswith(_FREE_KEYS) and key not in adjustable_keys(config)
    ]
    if changed:
        raise InputError(
            f"{workdir.path} holds a run with another config:\n{''.join(changed)}"
            "Put these back, or resume it by its saved config, with no --config: "
            f"`jaxrot train --workdir={workdir.path}`. {start_anew(workdir)}"
        )


def start_anew(workdir: Workdir) -> str:
    """What to do with a run that cannot go on."""
    return (
        "To start afresh, give another --workdir. "
        f"To fine-tune this run there, add --config.train.init_from={workdir.path}."
    )


def keep_whole_images(config: ConfigDict, saved: ConfigDict) -> ConfigDict:
    """`config`, guessing no area of interest if its run did not, as none of an earlier format did."""
    if config.data.aoi or saved.data.aoi != EVERYWHERE:
        return config
    config = copy.deepcopy(config)
    config.data.aoi = EVERYWHERE
    return config


def keep_hrsc_protocol(config: ConfigDict, saved: ConfigDict, chosen: bool) -> ConfigDict:
    """`config` with the one of HRSC2016's protocols that its run has been scored by, unless another is `chosen`."""
    if chosen or not all(each.data.protocol.startswith(HRSC_PROTOCOL) for each in (config, saved)):
        return config
    config = copy.deepcopy(config)
    config.data.protocol = saved.data.protocol
    return config


def keep_timed_steps(workdir: Workdir, config: ConfigDict, chosen: bool) -> ConfigDict:
    """`config` with the steps that `train.minutes` gave its run before, unless more minutes have been `chosen`.

    Until there is a checkpoint, any other change has them timed anew too.
    """
    if config.train.steps or not config.train.minutes or not workdir.config.exists():
        return config
    saved = workdir.read_config()
    steps, minutes = saved.train.steps, saved.train.minutes
    if not (steps and minutes) or steps != workdir.read_run().get("timed_steps"):
        return config
    kept = copy.deepcopy(config)
    kept.train.steps = steps
    if not workdir.steps():
        return config if differences(saved, kept) else kept
    if chosen and config.train.minutes > minutes:
        return config
    logger.info("The run's %d steps were timed for %g minutes. Only more --minutes change them.", steps, minutes)
    kept.train.minutes = minutes
    return kept


def check_length(workdir: Workdir, checkpoint: Checkpoint, steps: int) -> None:
    """Refuses to go on from `checkpoint` as a run of fewer `steps` than it was planned with."""
    planned = checkpoint.planned_steps
    if steps < planned:
        raise InputError(
            f"{workdir.path} holds a run of {planned} steps, and train.steps or train.epochs now gives {steps}. "
            f"A run can only be extended. Set --config.train.steps={planned} or more, or give another --workdir."
        )
    if steps > planned:
        logger.info("Extending the run from %d to %d steps, on the schedule of the longer run.", planned, steps)
    if checkpoint.step < steps:
        logger.info("Resuming from step %d of %d.", checkpoint.step, steps)
    else:
        logger.info("The run has finished its %d steps. Raise --minutes or --config.train.steps to extend it.", steps)
