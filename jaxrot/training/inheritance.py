"""The settings that a fine-tuned run takes from its source, because the weights rely on them."""

import copy
import logging
from collections.abc import Collection, Sequence

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.dataset import Scene
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from jaxrot.config.parts import BACKBONE, HEAD, NECK, neck_config
from jaxrot.config.settings import walk
from jaxrot.config.stored import differences
from jaxrot.losses import build_box_loss

logger = logging.getLogger(__name__)

# Setting a key on the command line also keeps these, which it is there to decide, from being inherited.
_DECIDES = {
    "data.object_size": ("data.scales", "data.long_scales", "data.tile"),
    "data.scales": ("data.long_scales",),
}
_INPUT = ("data.fit", "data.scales", "data.resolution", "data.bands", "data.stretch", "model.pyramid.first_level")
_RGB = (1, 2, 3)


def inherit(config: ConfigDict, source: ConfigDict, chosen: Collection[str] = ()) -> ConfigDict:
    """`config` with the settings that the weights of `source` need, apart from the `chosen` keys."""
    config = copy.deepcopy(config)
    chosen = {*chosen, *(key for deciding in chosen for key in _DECIDES.get(deciding, ()))}
    keys = []
    for role in (role for role in (BACKBONE, NECK, HEAD) if role.same(config, source)):
        part = role.read(config)
        prefix, values = role.prefix(part), role.stored_values(source, part)
        keys += [prefix + name for name in part.inherited(values) if name in values]
        deciding = [(key, uses["decides"]) for key, _, uses in walk(part, prefix) if uses.get("decides")]
        chosen |= {f"{key.rpartition('.')[0]}.{decided}" for key, decided in deciding if key in chosen}
    keys += ["data.resolution"] * (source.data.resolution is not None)
    if HEAD.same(config, source):
        keys += [
            f"{NECK.section}.{name}" for name in neck_config(config).head_relies_on if name in source.model.pyramid
        ]
        if source.data.fit == config.data.fit:
            keys += ["data.tile"] if source.data.fit else ["data.scales", "data.long_scales"]
    keys += ["model.pyramid.channels"] * (config.model.pyramid.channels is None)
    wanted = {key: source[key] for key in keys}
    if HEAD.same(config, source) and box_coding(config) != box_coding(source):
        wanted["loss.coder"] = box_coding(source)
    kept = {key: value for key, value in wanted.items() if key not in chosen and config[key] != value}
    if "loss.coder" in kept and box_coding(config, coder=kept["loss.coder"]) != kept["loss.coder"]:
        del kept["loss.coder"]  # The loss works in one form alone.
    config.update_from_flattened_dict({**kept, "model.backbone.weights": "none"})
    if kept:
        logger.info("Kept from the trained weights: %s.", ", ".join(f"{key}={value}" for key, value in kept.items()))
    return config


def inherit_heading(config: ConfigDict, source: ConfigDict, chosen: Collection[str] = ()) -> ConfigDict:
    """`config` with the `data.heading` of `source`. It comes before the rest, as it decides how labels are read."""
    if source.data.heading and not config.data.heading and "data.heading" not in chosen and HEAD.same(config, source):
        logger.info("Kept from the trained weights: data.heading=True.")
        config = copy.deepcopy(config)
        config.data.heading = True
    return config


def box_coding(config: ConfigDict, **loss: str) -> str:
    """The `loss.coder` that is in effect, which some losses decide themselves. `loss` replaces keys of that section."""
    return build_box_loss(**config.loss.to_dict() | loss).convention


def inherit_values(config: ConfigDict, asked: ConfigDict, source: ConfigDict, scenes: Sequence[Scene]) -> None:
    """Gives a resolved `config` the source's stretch where that suits its `scenes`, and says what still differs.

    `asked` is the config before it was resolved.
    """
    data, trained = config.data, source.data
    if (data.bands or _RGB) == (trained.bands or _RGB):
        if not asked.data.stretch and data.stretch != trained.stretch and _alike(data.stretch, trained.stretch):
            data.stretch = trained.stretch
            logger.info("Kept from the trained weights: data.stretch=%s.", data.stretch)
    elif not asked.data.bands and trained.bands and _has_bands(scenes[0], trained.bands):
        theirs, own = (",".join(map(str, bands)) for bands in (trained.bands, data.bands or _RGB))
        raise InputError(
            f"The weights in {config.train.init_from} were trained on the bands {theirs}, and these images' colours "
            f"are in {own}. Set --config.data.bands={theirs} if they are of the same kind, or else to {own}."
        )
    changed = [f"{key} from {old} to {new}" for key, (old, new) in differences(source, config).items() if key in _INPUT]
    if changed:
        logger.warning("The trained weights get another input than they had: %s.", "; ".join(changed))


def _alike(one: tuple, other: tuple) -> bool:
    """Whether two stretches share, in every band, half of the values that either covers: as one sensor's do."""
    if not (one and other):
        return False
    low, high = np.stack(np.broadcast_arrays(np.array(one), np.array(other))).transpose(2, 0, 1)  # each [2, bands]
    return bool((high.min(0) - low.max(0) >= (high.max(0) - low.min(0)) / 2).all())


def _has_bands(scene: Scene, bands: tuple[int, ...]) -> bool:
    try:
        with open_image(scene.image, Radiometry(bands)):
            return True
    except InputError:
        return False
