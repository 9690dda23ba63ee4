"""Filling in the config values that follow from the data."""

import copy
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from data_pipeline.images.calibration import check_ranges, fit_radiometry
from data_pipeline.resolution import common_resolution, resample_scene
from data_pipeline.tiling import TileSpec
from jaxrot.checkpoints.weights.backbone import resolve_backbone
from jaxrot.config.tiles import tile_spec
from jaxrot.ops.anchors import cluster_ratios
from jaxrot.training import sizes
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
        config.model.retinanet.field_norm &= resumed.model.retinanet.field_norm  # its weights have those shapes
    # The scales may be yet to come, so only the size of a scene is asked of this tiling.
    unscaled = TileSpec((1, 1), scales=(), resolution=data.resolution or 0.0)
    scenes = [resample_scene(scene, unscaled) for scene in scenes]
    quads = np.concatenate([scene.objects.quads for scene in scenes if scene.objects])
    _resolve_sizes(config, scenes, quads, resumed is None and (cover_long or not data.scales))
    for scene in (*scenes, *scored):  # one that cannot be resampled stops the run now, and not at its end
        resample_scene(scene, tile_spec(config))
    _resolve_anchors(config.model, quads)
    resolve_backbone(config)
    return config


def _resolve_radiometry(data: ConfigDict, scenes: list[Scene], scored: Sequence[Scene]) -> None:
    objects = {scene.image: scene.objects.quads for scene in scenes if scene.objects}
    radiometry = fit_radiometry([scene.image for scene in scenes], data.bands, data.stretch, objects)
    data.bands, data.stretch = radiometry.bands, radiometry.stretch
    check_ranges([*objects, *(scene.image for scene in scored)], radiometry)


def _resolve_sizes(config: ConfigDict, scenes: list[Scene], quads: np.ndarray, cover_long: bool) -> None:
    data, min_side = config.data, config.augment.min_side
    if not data.scales:
        scale = sizes.scale_for(quads, data.object_size, min(data.tile or [sizes.LARGEST_TILE]))
        data.scales = (sizes.keep_thin_classes(scenes, scale, min_side),)
    if data.fit:
        data.tile = data.tile or sizes.fitting_tile(scenes, data.object_size)
        scales = [scale for scene in scenes for scale in sizes.input_scales(scene, tile_spec(config))]
        data.scale_range = data.scale_range or (min(scales), max(scales))
    else:
        data.tile = data.tile or sizes.cutting_tile(quads * max(data.scales), data.gap)
        if cover_long:
            spec = cover_long_objects(scenes, tile_spec(config), min_side)
            data.scales, data.long_scales = spec.scales, spec.long_scales
    if config.augment.crop < 0:
        config.augment.crop = sizes.crop_for(sizes.input_quads(scenes, tile_spec(config)), data.tile)


def _resolve_anchors(model: ConfigDict, quads: np.ndarray) -> None:
    upright, head = np.ptp(quads, axis=1), model.retinanet
    model.rpn.ratios = model.rpn.ratios or cluster_ratios(upright, model.rpn.clusters)
    if head.clusters and not head.ratios:
        head.ratios = cluster_ratios(upright if head.anchors == "H" else sizes.own_sides(quads), head.clusters)
