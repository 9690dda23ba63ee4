"""What a checkpoint says about its data: the classes, and how images reach the network."""

import logging
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import caseless
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.later_line import class_names
from jaxrot.checkpoints.weights.mmrotate.stored_config import Stored
from jaxrot.models.detection_model import IMAGENET_MEAN, IMAGENET_STD

logger = logging.getLogger(__name__)

_FITTED_DATASETS = ("HRSCDataset", "SARDataset")  # whose images are resized whole, and not cut into tiles
_USUAL_CLASSES = {len(names): names for names in (*DOTA_CLASSES.values(), ("ship",))}
# The sizes of the training images are not stored. HRSC2016's are resized by factors within these.
_FITTED_SCALES = (0.5, 2.0)


def reads_bgr(stored: Stored, usual: bool) -> bool:
    key = _test_key(stored, "to_rgb")
    return not stored[key] if key else usual


def refused_inputs(stored: Stored, bgr: bool) -> Iterator[tuple[str, Any]]:
    """The stored keys and values that normalise an image otherwise than we do."""
    for name, ours in {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}.items():
        if (key := _test_key(stored, name)) and not np.allclose(stored[key], ours[::-1] if bgr else ours, rtol=1e-3):
            yield key, stored[key]


def input_settings(stored: Stored) -> dict[str, Any]:
    """The size of the network's input, and whether images are resized or cut to it."""
    ours: dict[str, Any] = {}
    if key := _test_key(stored, "img_scale"):
        sides = np.array(stored[key], int).reshape(-1, 2)[0]  # the first, if there are several
        ours["data.tile"] = tuple(math.ceil(side / 32) * 32 for side in sorted(sides))
        ours["data.gap"] = round(ours["data.tile"][0] * 200 / 1024)
        ours["data.scales"] = (1.0,)
    if dataset := stored.get("data.test.type"):
        ours["data.fit"] = dataset in _FITTED_DATASETS
    if dataset == "HRSCDataset":
        ours["data.name"] = ours["data.protocol"] = "hrsc2016"
    return ours


def resolve_data(config: ConfigDict, file: WeightsFile, count: int, chosen: Collection[str]) -> None:
    """Fills in what a training run takes from its data, for a model of `count` classes."""
    data = config.data
    data.classes, data.generated_scenes, data.scales = _classes(config, file, count), 0, data.scales or (1.0,)
    if data.fit:
        data.scale_range = data.scale_range or _FITTED_SCALES
    for version, names in DOTA_CLASSES.items():
        if names == data.classes:
            data.update({key: version for key in ("name", "protocol") if f"data.{key}" not in chosen})


def _classes(config: ConfigDict, file: WeightsFile, count: int) -> tuple[str, ...]:
    """The config's names, or else the checkpoint's, or else the usual ones for their number."""
    names = config.data.classes or class_names(file.meta)
    if not names:
        names = _USUAL_CLASSES.get(count) or tuple(f"class{number}" for number in range(count))
        logger.warning(
            "%s does not name its classes. By their number they are taken to be %s. If they are not, convert it with "
            "--config.data.classes=NAME,NAME,...",
            file.path,
            ", ".join(names),
        )
    names = tuple(map(str, names)) if isinstance(names, list | tuple) else (str(names),)
    if len(names) != count or len(set(map(caseless, names))) != count:
        raise InputError(
            f"{file.path} scores {count} classes, which need as many different names, not {', '.join(names)}. "
            "Give them in their order, with --config.data.classes=NAME,NAME,..."
        )
    return names


def _test_key(stored: Stored, name: str) -> str | None:
    """The key of an argument of any step in the test pipeline."""
    keys = (key for key, value in stored.items() if key.startswith("data.test.pipeline.") and value is not None)
    return next((key for key in keys if key.endswith(f".{name}")), None)
