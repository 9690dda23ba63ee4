"""Refusing config values that cannot work, before anything is read or compiled."""

import math
from collections.abc import Iterator

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.labels.options import BOX_FORMS
from jaxrot.config.open_keys import OPEN_KEYS
from jaxrot.config.parts import HEAD, ROLES, shipped_heads
from jaxrot.config.schema import default_config
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, SHARE, Rule, flatten, one_of, walk
from jaxrot.config.user_code import UNTRUSTED

_NAME = Rule(lambda value: isinstance(value, str), "text (put a name made of digits in quotes)")

# Each rule holds for its keys' values, or for every item of those that are tuples. Parts have their own.
_RULES: list[tuple[Rule, str, str]] = [
    (Rule(lambda seed: 0 <= seed < 2**32, f"from 0 to {2**32 - 1}"), "", "seed"),
    (POSITIVE, "data.", "scales long_scales object_size scale_range bands"),
    (NOT_NEGATIVE, "data.", "memory_gb generated_scenes gap resolution"),
    (SHARE, "data.", "empty_share oversample by_objects"),
    (_NAME, "data.", "rename_classes drop_classes ignore_classes"),
    (one_of("", *BOX_FORMS), "data.", "coco_boxes"),
    (_NAME, "data.", "train_splits heading_classes classes"),
    (Rule(lambda side: isinstance(side, int) and side > 0 and side % 32 == 0, "multiples of 32"), "data.", "tile"),
    (one_of("", "dota-v1.0", "dota-v1.5", "dota-v2.0", "hrsc2016", "hrsc2016-redet"), "data.", "protocol"),
    (SHARE, "augment.", "flips rotate shift focus balance grey swap_channels colour mosaic mixup mix_until"),
    (NOT_NEGATIVE, "augment.", "zoom"),
    (Rule(lambda side: side == -1 or (side >= 0 and side % 32 == 0), "a multiple of 32, 0 or -1"), "augment.", "crop"),
    (POSITIVE, "augment.", "min_side"),
    (one_of("auto", "float32", "bfloat16"), "model.", "dtype"),
    (POSITIVE, "train.", "epochs steps batch_size learning_rate base_learning_rate log_every checkpoint_every"),
    (POSITIVE, "train.", "minutes accumulate base_batch_size clip_norm keep_checkpoints max_non_finite"),
    (NOT_NEGATIVE, "train.", "weight_decay warmup_steps bias_gradient_factor plain_rate_factor validate_every"),
    (SHARE, "train.", "momentum decay_at warmup_share warmup_start cosine_from cosine_end ema_rate"),
    (NOT_NEGATIVE, "train.", "ema_warmup_steps plain_muon_factor"),
    (one_of("sgd", "adamw", "muon", "steerable_muon"), "train.", "optimizer"),
    (one_of("steps", "cosine"), "train.", "schedule"),
    (SHARE, "predict.", "score_threshold nms merge_nms"),
    (POSITIVE, "predict.", "candidates max_detections room window_shapes"),
    (Rule(lambda side: side in (0, -1) or 32 <= side <= 8192, "from 32 to 8192, 0 or -1"), "predict.", "window"),
    (Rule(lambda size: len(size) == 2 and min(size) >= 1, "(width, height) pairs"), "predict.", "image_sizes"),
    (NOT_NEGATIVE, "predict.", "tiles_per_device"),
    (one_of("seams", "nms"), "predict.", "merge"),
    (one_of("one", "flips", "turns", "all"), "predict.", "views"),
    (Rule(lambda zoom: 1 / 64 <= zoom <= 16, "from 1/64 to 16"), "predict.", "zooms"),
    (Rule(lambda pair: len(pair) == 2 and 0 <= pair[1] <= 1, "(class, IoU) pairs"), "predict.", "merge_nms_by_class"),
]


def check_config(config: ConfigDict) -> None:
    """Raises an InputError that lists every value that is out of range."""
    problems = [f"config key {key} is {config[key]!r}, but must be {wanted}." for key, wanted in _problems(config)]
    if problems:
        raise InputError("\n".join(problems))


def _problems(config: ConfigDict) -> Iterator[tuple[str, str]]:
    values = flatten(config)
    roles = [role for role in ROLES if not config[role.key].startswith(UNTRUSTED)]
    parts = [(HEAD, head) for head in shipped_heads()] + [(role, role.defaults(config[role.key])) for role in roles]
    fields = [field for role, part in parts for field in walk(part, role.prefix(part))]
    defaults = flatten(default_config()) | {key: usual for key, usual, _ in fields}
    rules = {key: uses["rule"] for key, _, uses in fields if uses.get("rule")}
    rules |= {section + name: rule for rule, section, names in _RULES for name in names.split()}

    unset = [key for key, value in values.items() if value is None and key not in OPEN_KEYS]
    alone = [(key, "set") for key in unset if defaults.get(key) is not None]
    alone += [("augment.flips", "3 numbers")] * (len(values["augment.flips"] or ()) != 3)
    alone += [("data.tile", "2 numbers, or () to derive them")] * (len(values["data.tile"] or ()) not in (0, 2))
    alone += [(key, rule.wanted) for key, rule in rules.items() if key in values and not rule.allows(values[key])]
    yield from alone or _conflicts(config)
    for role in [] if alone else roles:
        part = role.read(config)
        yield from ((role.prefix(part) + name, wanted) for name, wanted in part.conflicts())


def _conflicts(config: ConfigDict) -> Iterator[tuple[str, str]]:
    if (config.data.gap or 0) >= min(config.data.tile or (), default=math.inf) and not config.data.fit:
        yield "data.gap", f"less than data.tile, {config.data.tile}"
    if config.data.heading_classes and not config.data.heading:
        yield "data.heading_classes", "(), unless data.heading is True"
    overlap = min(config.data.tile or (), default=0) // 2 if config.data.fit else config.data.gap
    if 0 < config.predict.window < 2 * (overlap or 0):
        yield "predict.window", f"at least twice the windows' overlap of {overlap}"
    if sum(config.augment.flips) > 1 + 1e-9:
        yield "augment.flips", "probabilities that add up to at most 1"
    if config.augment.mixup and config.train.batch_size == 1:
        yield "augment.mixup", "0 unless train.batch_size is 2 or more, as it mixes the tiles of a batch"
    for key in ("data.train_splits", "predict.zooms"):
        if not config[key]:
            yield key, "at least one value"
