"""Filling in the config values that follow from the data."""

import copy

import numpy as np
import shapely
from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset, Scene
from data_pipeline.errors import InputError
from data_pipeline.images import fit_radiometry
from data_pipeline.tiling import plan_windows
from jaxrot.config.tiles import tile_spec
from jaxrot.models.weights.backbone import resolve_backbone
from jaxrot.ops.anchors import cluster_ratios

_LARGEST_SCALE = 4.0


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
    data.scales = data.scales or (_scale_for(quads, data.object_size, min(data.tile)),)
    if data.fit:
        data.scale_range = data.scale_range or _fitting_scales(scenes, config)
    config.model.rpn.ratios = config.model.rpn.ratios or cluster_ratios(quads, config.model.rpn.clusters)
    resolve_backbone(config)
    return config


def _scale_for(quads: np.ndarray, object_size: float, tile: int) -> float:
    """The scale at which the median object has a √area of `object_size`, if 98% of objects then fit in a tile."""
    median = np.sqrt(np.median(shapely.area(shapely.polygons(quads))))
    longest = np.quantile(np.ptp(quads, axis=1).max(axis=1), 0.98)
    scale = min(object_size / max(median, 1.0), 0.8 * tile / max(longest, 1.0), _LARGEST_SCALE)
    return float(f"{scale:.2g}")


def _fitting_scales(scenes: list[Scene], config: ConfigDict) -> tuple[float, float]:
    scales = [float(plan_windows(scene.width, scene.height, tile_spec(config))[0].scale) for scene in scenes]
    return min(scales), max(scales)
