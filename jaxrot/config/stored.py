"""A config as JSON holds it. It has every key that its run depends on, so a changed default alters no stored model."""

import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config import user_code
from jaxrot.config.loading import locate_key
from jaxrot.config.parts import ROLES, unused_keys
from jaxrot.config.schema import default_config
from jaxrot.config.settings import as_tuples, flatten

FORMAT_VERSION = 4

# By version: the keys that its configs may lack, each with the value that means what those runs did.
# A new key of a part in use, or of any other section, needs a new version and a line here. A new head needs neither.
_ADDED_AFTER: dict[int, dict[str, Any]] = {
    1: {
        "augment.crop": 0,
        "augment.focus": 0.8,
        "data.long_scales": (),
        "data.min_label_score": None,
        "data.resolution": None,
        "model.backbone.kind": "resnet",
        "model.retinanet.clusters": 0,
        # Steerable towers had a scale for each channel. In any other, the key does nothing.
        "model.retinanet.field_norm": lambda saved: (
            not (saved.get("model.retinanet.steerable") and saved.get("model.retinanet.norm_groups"))
        ),
        "model.retinanet.stds": (1.0,) * 5,
        "model.retinanet.steerable": False,
        "predict.room": 16,
        "train.plain_rate_factor": 1.0,
    },
    2: {
        "data.aoi": "all",
        "data.class_property": "",
        "data.coco_boxes": "",
        "data.drop_classes": (),
        "data.heading": False,
        "data.heading_classes": (),
        "data.ignore_classes": (),
        "data.rename_classes": (),
        "predict.image_sizes": (),
        "predict.turn_windows": False,
        "predict.window": 0,
        "predict.window_shapes": 6,
        "train.minutes": None,
        "model.backbone.exact": False,
        "model.pyramid.norm": False,
        "model.rpn.min_score": 0.0,
        "train.cpu_bfloat16": False,
        "data.by_objects": 0.0,
        "data.memory_gb": 0.0,
        "augment.inside": False,
        "augment.balance": 0.0,
    },
    3: {
        "model.backbone.strided": 0,
        "model.exact.vote": False,
        "model.pyramid.kind": "fpn",
        "augment.mosaic": 0.0,
        "augment.mixup": 0.0,
        "augment.mix_until": 0.9,
        "model.roi.adaptive_grid": False,
        "model.rpn.keep_empty": False,
        "train.cosine_from": 0.0,
        "train.cosine_end": 0.0,
        "train.plain_muon_factor": 0.0,
        "train.ema_rate": 0.0,
        "train.ema_warmup_steps": 2000,
    },
}


def config_to_dict(config: ConfigDict) -> dict[str, Any]:
    """The values as JSON gives them back. The names of a user's parts lose their folders."""
    saved = json.loads(json.dumps(config.to_dict()))
    for role in ROLES:
        section = saved
        for name in role.section.split("."):
            section = section[name]
        section[role.field] = user_code.portable(section[role.field])
    return saved


def config_from_dict(
    saved: Mapping[str, Any], version: int = FORMAT_VERSION, trusted: Mapping[str, str] | None = None
) -> ConfigDict:
    """The config that `config_to_dict` wrote in that format version.

    A user's part is run only if `trusted` has a reference for its key. The others refuse to load, now and later.
    """
    values = flatten(saved)
    for earlier in range(version, FORMAT_VERSION):
        added = _ADDED_AFTER.get(earlier, {})
        values = {key: value(values) if callable(value) else value for key, value in added.items()} | values
    config, sealed = default_config(), []
    for role in ROLES:
        if user_code.is_reference(name := str(values.get(role.key, config[role.key]))):
            name = (trusted or {}).get(role.key) or user_code.UNTRUSTED + name
        config[role.section][role.field] = name
        sealed += [f"{role.section}."] * name.startswith(user_code.UNTRUSTED)

    known = flatten(config)
    for key in values.keys() - flatten(saved).keys() - known.keys():  # added to a part that this run did not have
        del values[key]
    for key, value in values.items():
        if key in (role.key for role in ROLES):
            continue
        try:
            if key not in known and key.startswith(tuple(sealed)):
                _add(config, key, as_tuples(value))
            else:
                section, field = locate_key(config, known, key, f"the saved config's {key}")
                section[field] = as_tuples(value)
        except TypeError as error:
            raise InputError(f"the saved config's {key}: {error}. Restore its earlier value.") from error
    if missing := sorted(set(known) - set(values) - unused_keys(config)):
        raise InputError(
            f"the saved config lacks {', '.join(missing)}. Restore it, or add the values that it was trained with."
        )
    return config


def differences(before: ConfigDict, after: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """Each dotted key whose values differ, with both values as config.json would hold them, but for unused keys."""
    old, new = (flatten(config_to_dict(config)) for config in (before, after))
    keys = sorted(set(old | new) - (unused_keys(before) & unused_keys(after)))
    return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}


def _add(config: ConfigDict, key: str, value: Any) -> None:
    """Adds a key of a part whose code, which defines its keys, is not run."""
    *sections, field = key.split(".")
    with config.unlocked():
        section = config
        for name in sections:
            if name not in section:
                section[name] = ConfigDict()
            section = section[name]
        section[field] = value
