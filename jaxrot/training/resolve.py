"""Filling in the config values that follow from the data."""

import copy
import math
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from data_pipeline.images.calibration import check_ranges, fit_radiometry
from data_pipeline.resolution import common_resolution, resample_scene
from data_pipeline.tiling import TileSpec
from jaxrot.checkpoints.weights.backbone import resolve_backbone
from jaxrot.config.part_types import DataStats
from jaxrot.config.parts import HEAD, head_config
from jaxrot.config.tiles import tile_spec
from jaxrot.models.build import build_backbone
from jaxrot.training import sizes
from jaxrot.training.auto import choose_open_keys
from jaxrot.training.long_objects import cover_long_objects

_KEPT = ("bands", "stretch", "resolution", "scales", "long_scales")  # by a run that resumes


def resolve_config(
    config: ConfigDict, dataset: Dataset, resumed: ConfigDict | None = None, cover_long: bool = False
) -> ConfigDict:
    """A copy of `config` that a network can be built from. Values that are already set are kept.

    Args:
        resumed: the saved config of the run that goes on. Its inputs stay as they were, whatever the data now implies.
        cover_long: add the scales that long objects need, as to a derived scale, though `data.scales` is set.
    """
    config = copy.deepcopy(config)
    data = config.data
    scenes = [scene for split in data.train_splits for scene in dataset.splits[split]]
    if not any(scene.objects for scene in scenes):
        splits = ", ".join(data.train_splits)
        raise InputError(f"{dataset.root}: no objects to train on in {splits}. Add labels, or set data.train_splits.")

    data.classes = tuple(dataset.classes)
    data.protocol = data.protocol or dataset.protocol
    scored = dataset.splits.get(data.eval_split, ())
    if resumed is None:
        _resolve_radiometry(data, scenes, scored)
        if data.resolution is None:
            data.resolution = common_resolution([scene for scene in scenes if scene.objects])
    else:
        data.update({key: resumed.data[key] for key in _KEPT if data[key] in (None, ())})
        if HEAD.same(config, resumed):
            head = head_config(config)
            HEAD.write(config, head.resume(HEAD.stored_values(resumed, head)))
    # The scales may be yet to come, so only the size of a scene is asked of this tiling.
    unscaled = TileSpec((1, 1), scales=(), resolution=data.resolution or 0.0)
    scenes = [resample_scene(scene, unscaled) for scene in scenes]
    quads = np.concatenate([scene.objects.quads for scene in scenes if scene.objects])
    cover_long = cover_long or not data.scales
    choose_open_keys(config, scenes, resumed)
    resolve_backbone(config)
    _resolve_sizes(config, scenes, quads, resumed is None and cover_long)
    for scene in (*scenes, *scored):  # one that cannot be resampled stops the run now, and not at its end
        resample_scene(scene, tile_spec(config))
    if config.predict.window and not config.predict.image_sizes:
        config.predict.image_sizes = _usual_sizes(scenes)
    HEAD.write(config, head_config(config).resolve(_describe(config, scenes, quads)))
    return config


def _resolve_radiometry(data: ConfigDict, scenes: list[Scene], scored: Sequence[Scene]) -> None:
    objects = {scene.image: scene.objects.quads for scene in scenes if scene.objects}
    radiometry = fit_radiometry([scene.image for scene in scenes], data.bands, data.stretch, objects)
    data.bands, data.stretch = radiometry.bands, radiometry.stretch
    check_ranges([*objects, *(scene.image for scene in scored)], radiometry)


def _resolve_sizes(config: ConfigDict, scenes: list[Scene], quads: np.ndarray, cover_long: bool) -> None:
    data, min_side = config.data, config.augment.min_side
    multiple = math.lcm(32, build_backbone(config).spec.multiple)

    def rounded(*sides: int) -> tuple[int, ...]:
        return tuple(-(-side // multiple) * multiple for side in sides)

    if not data.scales:
        scale = sizes.scale_for(quads, data.object_size, min(data.tile or [sizes.LARGEST_TILE]))
        data.scales = (sizes.keep_thin_classes(scenes, scale, min_side),)
    if data.fit:
        data.tile = data.tile or rounded(*sizes.fitting_tile(scenes, data.object_size))
        scales = [scale for scene in scenes for scale in sizes.input_scales(scene, tile_spec(config))]
        data.scale_range = data.scale_range or (min(scales), max(scales))
    else:
        data.tile = data.tile or rounded(*sizes.cutting_tile(quads * max(data.scales), data.gap))
        if cover_long:
            spec = cover_long_objects(scenes, tile_spec(config), min_side)
            data.scales, data.long_scales = spec.scales, spec.long_scales
    if config.augment.crop < 0:
        (config.augment.crop,) = rounded(sizes.crop_for(sizes.input_quads(scenes, tile_spec(config)), data.tile))


def _usual_sizes(scenes: list[Scene], count: int = 64) -> tuple[tuple[int, int], ...]:
    """The widths and heights of up to `count` scenes, spread evenly from the smallest to the largest."""
    found = sorted(((scene.width, scene.height) for scene in scenes), key=lambda size: (math.prod(size), size))
    count = 1 if found[0] == found[-1] else min(count, len(found))
    return tuple(found[(2 * k + 1) * len(found) // (2 * count)] for k in range(count))


def _describe(config: ConfigDict, scenes: list[Scene], quads: np.ndarray) -> DataStats:
    spec, numbers = tile_spec(config), {name: number for number, name in enumerate(config.data.classes)}
    labelled = [(max(sizes.input_scales(scene, spec)), scene.objects.names) for scene in scenes if scene.objects]
    scales = np.concatenate([np.full(len(names), scale) for scale, names in labelled])
    labels = np.array([numbers[name] for _, names in labelled for name in names])
    return DataStats(sizes.own_sides(quads), np.ptp(quads, axis=1), scales, labels)
