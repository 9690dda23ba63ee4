"""Filling in the config values that follow from the data."""

import copy

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from data_pipeline.images import fit_radiometry
from jaxrot.config.tiles import tile_spec
from jaxrot.models.weights.backbone import resolve_backbone
from jaxrot.ops.anchors import cluster_ratios
from jaxrot.training import sizes


def resolve_config(config: ConfigDict, dataset: Dataset) -> ConfigDict:
    """A copy of `config` that a network can be built from. Values that are already set are kept."""
    config = copy.deepcopy(config)
    data = config.data
    scenes = [scene for split in data.train_splits for scene in dataset.splits[split]]
    quads = np.concatenate([np.empty((0, 4, 2)), *(s.objects.quads for s in scenes if s.objects is not None)])
    if not len(quads):
        splits = ", ".join(data.train_splits)
        raise InputError(f"{dataset.root}: no objects to train on in {splits}. Add labels, or set data.train_splits.")

    data.classes = tuple(dataset.classes)
    data.protocol = data.protocol or dataset.protocol
    radiometry = fit_radiometry([scene.image for scene in scenes], data.bands, data.stretch)
    data.bands, data.stretch = radiometry.bands, radiometry.stretch
    _resolve_sizes(config, scenes, quads)
    _resolve_anchors(config.model, quads)
    resolve_backbone(config)
    return config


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
