"""Filling in the config values that follow from the data."""

import copy
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.calibration import check_ranges, fit_radiometry
from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from jaxrot.config.tiles import tile_spec
from jaxrot.models.weights.backbone import resolve_backbone
from jaxrot.ops.anchors import cluster_ratios
from jaxrot.training import sizes

_KEPT = ("bands", "stretch")  # by a run that resumes


def resolve_config(config: ConfigDict, dataset: Dataset, resumed: ConfigDict | None = None) -> ConfigDict:
    """A copy of `config` that a network can be built from. Values that are already set are kept.

    Args:
        resumed: the saved config of the run that goes on. Its inputs stay as they were, whatever the data now implies.
    """
    config = copy.deepcopy(config)
    data = config.data
    scenes = [scene for split in data.train_splits for scene in dataset.splits[split]]
    quads = np.concatenate([np.empty((0, 4, 2)), *(s.objects.quads for s in scenes if s.objects is not None)])
    if not len(quads):
        splits = ", ".join(data.train_splits)
        raise InputError(f"{dataset.root}: no objects to train on in {splits}. Add labels, or set data.train_splits.")

    data.classes = tuple(dataset.classes)
    data.protocol = data.protocol or dataset.protocol
    if resumed is None:
        _resolve_radiometry(data, scenes, dataset.splits.get(data.eval_split, ()))
    else:
        data.update({key: resumed.data[key] for key in _KEPT if data[key] in (None, ())})
    _resolve_sizes(config, scenes, quads)
    _resolve_anchors(config.model, quads)
    resolve_backbone(config)
    return config


def _resolve_radiometry(data: ConfigDict, scenes: list[Scene], scored: Sequence[Scene]) -> None:
    objects = {scene.image: scene.objects.quads for scene in scenes if scene.objects}
    radiometry = fit_radiometry([scene.image for scene in scenes], data.bands, data.stretch, objects)
    data.bands, data.stretch = radiometry.bands, radiometry.stretch
    check_ranges([*objects, *(scene.image for scene in scored)], radiometry)


def _resolve_sizes(config: ConfigDict, scenes: list[Scene], quads: np.ndarray) -> None:
    data = config.data
    data.scales = data.scales or (sizes.scale_for(quads, data.object_size, min(data.tile or [sizes.LARGEST_TILE])),)
    if data.fit:
        data.tile = data.tile or sizes.fitting_tile(scenes, data.object_size)
        scales = [scale for scene in scenes for scale in sizes.input_scales(scene, tile_spec(config))]
        data.scale_range = data.scale_range or (min(scales), max(scales))
    else:
        data.tile = data.tile or sizes.cutting_tile(quads * max(data.scales), data.gap)
    if config.augment.crop < 0:
        config.augment.crop = sizes.crop_for(sizes.input_quads(scenes, tile_spec(config)), data.tile)


def _resolve_anchors(model: ConfigDict, quads: np.ndarray) -> None:
    upright, head = np.ptp(quads, axis=1), model.retinanet
    model.rpn.ratios = model.rpn.ratios or cluster_ratios(upright, model.rpn.clusters)
    if head.clusters and not head.ratios:
        head.ratios = cluster_ratios(upright if head.anchors == "H" else sizes.own_sides(quads), head.clusters)
