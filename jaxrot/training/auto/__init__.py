"""Choosing the keys that a config leaves open, as `auto` does: from the data, the devices and the time.

Each choice builds on the earlier ones as they stand in the config, so a key that the user sets steers the rest.
"""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from data_pipeline.scene import Scene
from jaxrot.config.checks import check_config
from jaxrot.config.open_keys import open_keys
from jaxrot.config.settings import flatten
from jaxrot.target import current_target
from jaxrot.training.auto.survey import Survey
from jaxrot.training.sizes import LARGEST_SCALE, two_digits

logger = logging.getLogger(__name__)

_USUAL_MINUTES = 15.0  # on one core, which is an effort of 1
_ACCELERATOR_SPEED = 100.0  # in cores
_OBJECTS_PER_EFFORT = 25_000  # so many are seen too seldom to be learnt by heart
_COARSER = 0.44  # each scale for long objects, over the one before
_STEP_CELLS = {4: 8500, 8: 4600}  # of the finest level in one batch at an effort of 1, by its stride


class Network(NamedTuple):
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    stem: int
    strided: int
    channels: int  # of the pyramid
    hidden: int  # units of a RoI stage


# By the least effort that pays for each.
_NETWORKS = {
    0: Network((32, 64, 128, 128), (1, 2, 1, 1), 32, 0, 48, 128),
    0.5: Network((32, 64, 128, 128), (1, 2, 2, 1), 64, 2, 64, 192),
    3: Network((48, 96, 192, 192), (1, 2, 2, 1), 64, 2, 96, 256),
    20: Network((64, 128, 256, 256), (2, 3, 4, 2), 96, 2, 128, 512),
}


def choose_open_keys(config: ConfigDict, scenes: Sequence[Scene], resumed: ConfigDict | None = None) -> None:
    """Fills the open keys in, in place, and says how. A run that resumes keeps the values that it had."""
    if resumed is not None:
        saved = flatten(resumed)
        config.update_from_flattened_dict({key: saved[key] for key in open_keys(config) if key in saved})
    if not (keys := open_keys(config)):
        return
    survey, effort = Survey(scenes), measure_effort(config.train.minutes)
    _choose_input(config, survey, effort)
    _choose_network(config, survey, effort)
    _choose_sampling(config, survey, effort)
    _choose_augmentation(config, survey, effort)
    check_config(config)
    logger.info(
        "Chosen for objects of about %.0f pixels, and %.3g times the work of %g minutes on one core:\n%s",
        *(survey.size(0.5), effort, _USUAL_MINUTES, "\n".join(f"  {key}={config[key]}" for key in keys)),
    )


def measure_effort(minutes: float | None) -> float:
    """The work that the devices can do in that time. No clock is read, so one command always gives one network."""
    if current_target().accelerator:
        speed = _ACCELERATOR_SPEED * jax.device_count()
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Narrow layers share out badly. Several hosts must agree, and may differ in their cores.
        speed = math.sqrt(cores) if jax.process_count() == 1 else jax.process_count()
    return speed * (minutes or _USUAL_MINUTES) / _USUAL_MINUTES


def _choose(config: ConfigDict, key: str, value: Any) -> Any:
    """Gives `key` this value if it is open, and returns what it then has."""
    if key in open_keys(config):
        config.update_from_flattened_dict({key: value})
    return flatten(config).get(key, value)


def _is_one_stage(config: ConfigDict) -> bool:
    """Such a network is meant to be quick, so it is a size smaller, and its cells are coarser."""
    return config.model.kind == "exact" and not config.model.exact.stages


def _choose_input(config: ConfigDict, survey: Survey, effort: float) -> None:
    """The scale and the finest stride, which put about four cells across an object; then crops, tiles and overlap."""
    data, (smallest, thinnest) = config.data, survey.smallest_class()
    across = 3.2 if _is_one_stage(config) else 4.0
    cell = min(survey.size(0.5) / across, survey.size(0.1) / 2, smallest / 3, thinnest / 1.5)  # in scene pixels
    detail = float(np.clip(effort**0.12, 1, 1.6))
    cell = min(cell, max(cell / detail, 4))  # More time buys finer cells, but is not spent on enlarging the image.
    is_large = cell * max(data.scales) >= 8 if data.scales else cell >= 12
    stride = 2 ** _choose(config, "model.pyramid.first_level", 3 if is_large else 2)
    scale = min(stride / cell * (1.25 if stride > 4 else 1), LARGEST_SCALE)
    scale = max(data.scales or [1.0 if 0.92 < scale < 1.1 else two_digits(scale)])

    wanted = np.clip(survey.length(0.9) * scale, 24 * stride, 32 * stride * detail)
    wanted = min([32 * math.ceil(wanted / 32), *(data.tile or ())])
    crop = max(_choose(config, "augment.crop", wanted), 0) or wanted
    gap = _choose(config, "data.gap", min([crop, *(data.tile or ())]) // 2)
    if data.fit:  # Its own rules then give the tile, from this size of object.
        data.object_size = data.object_size if data.tile is not None else scale * survey.size(0.5)
        _choose(config, "data.tile", ())
    side = _thriftiest_tile(survey.scene_sizes * scale, 32 * math.ceil(max(2 * crop, 2 * gap, 256) / 32), gap)
    _choose(config, "data.tile", (side, side))

    scales = [scale]
    while survey.length(0.97) * scales[-1] > 1.25 * crop and len(scales) < 3 and not data.fit:
        scales.append(two_digits(_COARSER * scales[-1]))
    if data.scales is None:
        data.scales, data.long_scales = tuple(scales), tuple(scales[1:])


def _choose_network(config: ConfigDict, survey: Survey, effort: float) -> None:
    sizes = [network for least, network in _NETWORKS.items() if effort >= least]
    widths, depths, stem, strided, channels, hidden = sizes[max(len(sizes) - 1 - _is_one_stage(config), 0)]
    first = config.model.pyramid.first_level
    if first > 2:  # No output is as fine as the first stage, whose work goes to the coarser ones.
        stem = min(stem, widths[0] * 3 // 2)
        widths, depths = (stem, *widths[1:3], widths[3] * 3 // 2), (0, max(depths[1] - 1, 1), *depths[2:])
    elif survey.length(0.97) * max(config.data.scales or [1]) < 6 * 16:  # nothing for cells of 32 pixels to find
        widths, depths = widths[:3], depths[:3]
    given = config.model.backbone.get("depths")
    widths = _choose(config, "model.backbone.widths", (*widths, widths[-1])[: len(given)] if given else widths)
    _choose(config, "model.backbone.depths", (*depths, 1)[: len(widths)])
    _choose(config, "model.backbone.stem", stem)
    _choose(config, "model.backbone.strided", strided)
    _choose(config, "model.pyramid.channels", channels)
    _choose(config, "model.exact.dense.channels", 16 * math.ceil(channels * (0.5 if first == 2 else 0.75) / 16))
    _choose(config, "model.exact.hidden", hidden)
    _choose(config, "model.exact.finest_size", 20.0 if first == 2 else 32.0)


def _choose_sampling(config: ConfigDict, survey: Survey, effort: float) -> None:
    """The batch, the tiles that it is drawn from, and the room for objects in a tile."""
    data, stride = config.data, 2**config.model.pyramid.first_level
    side = min(data.tile or [256])
    cells = (max(config.augment.crop, 0) or side) ** 2 / stride**2
    unit = jax.device_count() * config.train.accumulate
    batch = _STEP_CELLS[min(stride, 8)] / cells * max(effort, 1) ** 0.4
    _choose(config, "train.batch_size", unit * max(round(batch / unit), math.ceil(4 / unit)))
    _choose(config, "data.memory_gb", 12.0 if current_target().accelerator else 4.0)

    counts, empty = survey.crowds(max(side - data.gap, 32) / max(data.scales or [1]))
    _choose(config, "data.empty_share", two_digits(min(0.5 * len(counts) / max(empty, 1), 1)))
    room = 64 * int(np.clip(np.ceil(np.quantile(counts, 0.98) * 10 / 64), 4, 32))
    for key in ("model.exact.candidates", "predict.candidates"):
        _choose(config, key, room)
    for key in ("model.exact.proposals", "predict.max_detections"):
        _choose(config, key, room // 2)


def _choose_augmentation(config: ConfigDict, survey: Survey, effort: float) -> None:
    """The more often each object will be seen, the more it is varied. Boxes that follow the axes are seldom turned."""
    strength = float(np.clip(math.log10(effort * _OBJECTS_PER_EFFORT / len(survey)), 0, 1))
    _choose(config, "augment.zoom", two_digits(0.15 + 0.15 * strength))
    _choose(config, "augment.colour", two_digits(0.1 + 0.1 * strength))
    _choose(config, "augment.rotate", two_digits(0.4 * strength + (0.0 if survey.alignment() > 0.4 else 0.35)))
    _choose(config, "augment.upright_classes", survey.upright_classes())


def _thriftiest_tile(images: np.ndarray, least: int, gap: int) -> int:
    """The side, of a few from `least` on, whose tiles cover `images` [S, 2] with the fewest pixels."""

    def pixels(side: int) -> float:
        return np.maximum(np.ceil((images - gap) / (side - gap)), 1).prod(1).sum() * side**2

    return min(range(least, least + 96, 32), key=pixels)
