"""Refusing config values that cannot work, before anything is read or compiled."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.schema import default_config

Rule = tuple[Callable[[Any], bool], str]  # a test, and what it asks for


def _one_of(*choices: object) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(map(str, choices))}"


_POSITIVE: Rule = (lambda value: 0 < value < math.inf), "above 0"
_NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf), "at least 0"
_SHARE: Rule = (lambda value: 0 <= value <= 1), "between 0 and 1"
_THRESHOLD: Rule = (lambda value: 0 < value < 1), "above 0 and below 1"
_NAME: Rule = (lambda value: isinstance(value, str)), "text (put a name made of digits in quotes)"

# Each rule holds for its keys' values, or for every item of those that are tuples.
_RULES: list[tuple[Rule, str, str]] = [
    (((lambda seed: 0 <= seed < 2**32), f"from 0 to {2**32 - 1}"), "", "seed"),
    (_POSITIVE, "data.", "scales long_scales object_size scale_range bands"),
    (_NOT_NEGATIVE, "data.", "generated_scenes gap resolution"),
    (_SHARE, "data.", "empty_share oversample"),
    (_NAME, "data.", "train_splits classes"),
    (((lambda side: isinstance(side, int) and side > 0 and side % 32 == 0), "multiples of 32"), "data.", "tile"),
    (_one_of("", "dota-v1.0", "dota-v1.5", "dota-v2.0", "hrsc2016"), "data.", "protocol"),
    (_SHARE, "augment.", "flips rotate shift focus grey swap_channels colour"),
    (_NOT_NEGATIVE, "augment.", "zoom"),
    (((lambda side: side == -1 or (side >= 0 and side % 32 == 0)), "a multiple of 32, 0 or -1"), "augment.", "crop"),
    (_POSITIVE, "augment.", "min_side"),
    (_one_of("two_stage", "retinanet"), "model.", "kind"),
    (_one_of("auto", "float32", "bfloat16"), "model.", "dtype"),
    (_one_of(18, 34, 50, 101, 152), "model.", "backbone.depth"),
    (_one_of(-1, 0, 1, 2, 3, 4), "model.", "backbone.frozen_stages"),
    (_POSITIVE, "model.", "backbone.width pyramid.channels"),
    (_NOT_NEGATIVE, "model.pyramid.", "passes"),
    (_one_of(2, 3), "model.pyramid.", "first_level"),
    (_one_of("subsample", "on_backbone", "on_pyramid"), "model.pyramid.", "extra_levels"),
    (_one_of("nearest", "bilinear"), "model.pyramid.", "upsample"),
    (_POSITIVE, "model.rpn.", "scales ratios clusters samples candidates proposals train_candidates train_proposals"),
    (_SHARE, "model.rpn.", "positive_iou negative_iou rescue_iou positive_share nms"),
    (_one_of(1, 2, 3), "model.roi.", "stages"),
    (_one_of("random", "dprl", "hardest"), "model.roi.", "sampler"),
    (_POSITIVE, "model.roi.", "hidden pool grid finest_size samples stage1.stds stage2.stds stage3.stds"),
    (_THRESHOLD, "model.roi.", "positive_share stage1.iou stage2.iou stage3.iou"),
    (_POSITIVE, "model.retinanet.", "width scales ratios stds candidates"),
    (_NOT_NEGATIVE, "model.retinanet.", "depth norm_groups clusters focal_gamma"),
    (_THRESHOLD, "model.retinanet.", "positive_iou negative_iou focal_alpha"),
    (_POSITIVE, "train.", "epochs steps batch_size learning_rate base_learning_rate log_every checkpoint_every"),
    (_POSITIVE, "train.", "accumulate base_batch_size clip_norm keep_checkpoints max_non_finite"),
    (_NOT_NEGATIVE, "train.", "weight_decay warmup_steps bias_gradient_factor plain_rate_factor validate_every"),
    (_SHARE, "train.", "momentum decay_at warmup_share warmup_start"),
    (_one_of("sgd", "adamw", "muon"), "train.", "optimizer"),
    (_one_of("steps", "cosine"), "train.", "schedule"),
    (_SHARE, "predict.", "score_threshold nms merge_nms"),
    (_POSITIVE, "predict.", "candidates max_detections room"),
    (_NOT_NEGATIVE, "predict.", "tiles_per_device"),
    (_one_of("seams", "nms"), "predict.", "merge"),
    (_one_of("one", "flips", "turns", "all"), "predict.", "views"),
    (((lambda zoom: 1 / 64 <= zoom <= 16), "from 1/64 to 16"), "predict.", "zooms"),
    (((lambda pair: len(pair) == 2 and 0 <= pair[1] <= 1), "(class, IoU) pairs"), "predict.", "merge_nms_by_class"),
]
_LENGTHS = {"augment.flips": 3, "model.retinanet.stds": 5}
_LENGTHS |= {f"model.roi.stage{number}.stds": 5 for number in (1, 2, 3)}


def check_config(config: ConfigDict) -> None:
    """Raises an InputError that lists every value that is out of range."""
    problems = [f"config key {key} is {config[key]!r}, but must be {wanted}." for key, wanted in _problems(config)]
    if problems:
        raise InputError("\n".join(problems))


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> dict[str, Any]:
    """The values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, Mapping | ConfigDict)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def differences(before: ConfigDict, after: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """Each dotted key whose values differ, with both values as config.json would hold them."""
    old, new = (flatten(json.loads(json.dumps(config.to_dict()))) for config in (before, after))
    return {key: (old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)}


def _problems(config: ConfigDict) -> Iterator[tuple[str, str]]:
    values = flatten(config)
    alone = [
        (key, "set") for key, usual in flatten(default_config()).items() if values[key] is None and usual is not None
    ]
    alone += [(key, f"{length} numbers") for key, length in _LENGTHS.items() if len(values[key] or ()) != length]
    alone += [("data.tile", "2 numbers, or () to derive them")] * (len(values["data.tile"] or ()) not in (0, 2))
    for (test, wanted), section, names in _RULES:
        alone += [(section + name, wanted) for name in names.split() if not _passes(test, values[section + name])]
    yield from alone or _conflicts(config)


def _passes(test: Callable[[Any], bool], value: Any) -> bool:
    try:
        return value is None or all(map(test, value if isinstance(value, tuple) else (value,)))
    except TypeError:
        return False


def _conflicts(config: ConfigDict) -> Iterator[tuple[str, str]]:
    if config.data.gap >= min(config.data.tile, default=math.inf) and not config.data.fit:
        yield "data.gap", f"less than data.tile, {config.data.tile}"
    if sum(config.augment.flips) > 1 + 1e-9:
        yield "augment.flips", "probabilities that add up to at most 1"
    for key in ("data.train_splits", "model.rpn.scales", "predict.zooms"):
        if not config[key]:
            yield key, "at least one value"
    for key in ("model.backbone.width", "model.pyramid.channels"):
        if config.model.backbone.steerable and config[key] % 8:
            yield key, "a multiple of 8 in a steerable network"
