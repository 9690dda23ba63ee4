"""Carries each class's trained weights to its place in a model with other classes."""

import copy
import logging
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from data_pipeline.labels.objects import ClassFinder
from jaxrot.config.part_types import ClassLayout
from jaxrot.config.parts import HEAD, head_config
from jaxrot.models.build import build_model, variable_shapes

logger = logging.getLogger(__name__)

_ODDS = 0.01  # of a new class in a softmax, against a typical trained one

Flat = dict[tuple[str, ...], np.ndarray]


def carry_classes(
    config: ConfigDict, source: ConfigDict, fresh: Flat, trained: Flat
) -> dict[tuple[str, ...], np.ndarray | None]:
    """Each variable that grows with the classes, with the trained values of the classes whose names match.

    It is None where nothing can be carried over.
    """
    classes, before = tuple(config.data.classes), tuple(source.data.classes)
    finder = ClassFinder(before)
    origins = [before.index(match) if (match := finder.find(name)) else -1 for name in classes]
    can_carry = max(origins) >= 0 and HEAD.same(config, source)
    if can_carry:
        kept, added = ([n for n, k in zip(classes, origins, strict=True) if (k >= 0) == known] for known in (1, 0))
        logger.info("Classes that keep their weights: %s. New: %s.", ", ".join(kept), ", ".join(added) or "none")

    wider = copy.deepcopy(config)
    wider.data.classes = (*classes, "one more")
    shapes, layouts = flatten_dict(variable_shapes(build_model(wider))), head_config(config).class_layers
    carried: dict[tuple[str, ...], np.ndarray | None] = {}
    for path in (path for path in fresh if shapes[path].shape != fresh[path].shape):
        carried[path], shape = None, np.array(fresh[path].shape)
        growth = shapes[path].shape - shape
        expected = tuple(shape + growth * (len(before) - len(classes)))
        if not (can_carry and path in trained and trained[path].shape == expected):
            continue
        layer = "/".join(path[2:-1])
        layout = next((layout for pattern, layout in layouts if fnmatchcase(layer, pattern)), None)
        if layout or (shape[growth > 0] == len(classes)).all():
            carried[path] = _rearrange(fresh[path], trained[path], growth, origins, layout or ClassLayout())
        else:
            logger.warning(
                "The head's `class_layers` do not say where each class lies in %s/%s, so it starts afresh.",
                layer,
                path[-1],
            )
    return carried


def _rearrange(
    fresh: np.ndarray, trained: np.ndarray, growth: np.ndarray, origins: Sequence[int], layout: ClassLayout
) -> np.ndarray:
    """`growth` is what a class adds to each axis. `origins` are the classes' trained indices, or -1 for a new one."""
    result, is_fresh = np.asarray(trained), np.zeros(fresh.shape, bool)
    for axis in np.flatnonzero(growth):
        groups = growth[axis] // layout.values
        rows = np.moveaxis(result, axis, 0)
        slots = rows.reshape(groups, -1, layout.values, *rows.shape[1:])
        others = fresh.shape[axis] // growth[axis] - len(origins)
        first, end = layout.before, layout.before + slots.shape[1] - others
        # A logit below the mean of the trained ones is never the largest, so the boxes that are refined stay the same.
        newcomer = slots[:, first:end].mean(axis=1, keepdims=True) + math.log(_ODDS) * (fresh.ndim == 1)
        order = np.array([*range(first), *(k + first if k >= 0 else -1 for k in origins), *range(end, slots.shape[1])])
        rows = np.concatenate([slots, newcomer], axis=1)[:, order].reshape(-1, *rows.shape[1:])
        result = np.moveaxis(rows, 0, axis)
        np.moveaxis(is_fresh, axis, 0)[np.tile(np.repeat(order < 0, layout.values), groups)] = not layout.softmax
    return np.where(is_fresh, fresh, result).astype(fresh.dtype)
