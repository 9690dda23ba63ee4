"""From a work directory to a detector, or to an export."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.loading import apply_overrides
from jaxrot.workdir import Workdir

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

logger = logging.getLogger(__name__)

# With the `predict` section, the keys on which the weights do not depend.
ADJUSTABLE = (
    "model.dtype",
    "model.rpn.proposals",
    "model.rpn.candidates",
    "model.retinanet.candidates",
    "data.tile",
    "data.gap",
    "data.scales",
    "data.scale_range",
    "data.bands",
    "data.stretch",
    "data.protocol",
)


def load(
    workdir: str | os.PathLike, step: int | str | None = None, overrides: Sequence[str] = (), **options: Any
) -> Detector:
    """The detector in a work directory or an export.

    Args:
        workdir: what `train`, `convert` or `export` wrote.
        step: a checkpoint's step, or "best"; by default the latest.
        overrides: "KEY=VALUE" for config keys that the weights do not depend on.
        options: keys of the config's `predict` section, such as `score_threshold=0.3` or `views="flips"`.
    """
    config = read_config(workdir, [*overrides, *(f"predict.{key}={value}" for key, value in options.items())])

    from jaxrot.inference.detector import Detector
    from jaxrot.training.checkpoints import restore_variables
    from jaxrot.training.devices import enable_compilation_cache

    enable_compilation_cache()
    variables, restored_step = restore_variables(Workdir(workdir), step)
    return Detector(config, variables, step=restored_step)


def read_config(workdir: str | os.PathLike, overrides: Sequence[str] = ()) -> ConfigDict:
    """A work directory's config with the overrides that a trained model can take. This does not import JAX."""
    config = Workdir(workdir).read_config()
    for key in (override.partition("=")[0] for override in overrides):
        if not key.startswith("predict.") and key not in ADJUSTABLE:
            raise InputError(f"{key} cannot be set for a trained model. These can: predict.*, {', '.join(ADJUSTABLE)}.")
    apply_overrides(config, overrides)
    return config


def export(workdir: Path, out: Path, step: int | str | None = None, overrides: Sequence[str] = ()) -> None:
    """Writes what prediction needs, and the record of the training scenes, into `out`."""
    source, target = Workdir(workdir), Workdir(out)
    config = read_config(workdir, overrides)
    if target.checkpoints.exists() or (target.config.exists() and not target.weights.exists()):
        raise InputError(
            f"{out} holds a run or another config.json, which an export would replace. Give another --out."
        )

    from jaxrot.training.checkpoints import export_variables, restore_variables

    export_variables(target, *restore_variables(source, step))
    target.write_config(config)
    target.write_trained_on(source.trained_on())
    logger.info("Exported %.1f MB of weights to %s", target.weights.stat().st_size / 1e6, out)
