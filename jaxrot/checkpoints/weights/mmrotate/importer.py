"""An MMRotate checkpoint as a config and its variables."""

import copy
import logging
from collections.abc import Collection, Iterable, Sequence

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate import inputs
from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, DetectorCounterpart, Values
from jaxrot.checkpoints.weights.mmrotate.stored_config import Stored, override_stored, read_stored_config
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.config import user_code
from jaxrot.config.checks import check_config
from jaxrot.config.parts import BACKBONE, HEAD, NECK, Role, head_config, shipped_heads
from jaxrot.losses import build_box_loss
from jaxrot.models.build import Variables, build_model, variable_shapes

logger = logging.getLogger(__name__)


def import_detector(
    config: ConfigDict, file: WeightsFile, chosen: Collection[str] = (), overrides: Sequence[str] = ()
) -> tuple[ConfigDict, Variables]:
    """A resolved copy of `config` and its variables, which give the answers that MMRotate gives with `file`.

    The config stored in the file replaces the values of `config`, apart from the `chosen` keys. `overrides` are
    KEY=VALUE texts that correct the stored config.
    """
    config = copy.deepcopy(config)
    detector, parts = find_counterparts(config, file)
    file, stored = detector.file, detector.stored
    override_stored(stored, overrides)
    bgr = inputs.reads_bgr(stored, detector.bgr)
    _check_same_model(config, detector, parts.values())
    if stored:
        _apply_stored(detector, parts.values(), bgr, chosen)
    for part in parts.values():
        _update(config, part.switches(), chosen)
    config.model.backbone.weights = "none"
    inputs.resolve_data(config, file, detector.count_classes(), chosen)
    doubt = "" if stored else detector.doubt(chosen)

    remedy = f"If it is a whole {detector.title} of other sizes, set them with --config.model.KEY=VALUE."
    variables = load_state_dict(file, variable_shapes(build_model(config)), parts, remedy)
    for name, part in parts.items():
        part.finish({kind: tree[name] for kind, tree in variables.items() if name in tree})
    if not stored:
        logger.warning("%s holds no readable config, so --config is taken on trust. %s", file.path, doubt)
    return config, _for_rgb(variables, parts["backbone"]) if bgr else variables


def find_counterparts(config: ConfigDict, file: WeightsFile) -> tuple[DetectorCounterpart, dict[str, Counterpart]]:
    """The detector in `file`, and the counterpart of each of the config's parts, by its name among the variables."""
    detector = _identify(config, file, read_stored_config(file.meta))
    if type(detector) not in head_config(config).mmrotate():
        raise _another_model(detector, [f"{HEAD.key}={config[HEAD.key]}"])
    return detector, {"backbone": _part(BACKBONE, detector), "pyramid": _part(NECK, detector), "head": detector}


def _part(role: Role, detector: DetectorCounterpart) -> Counterpart:
    config = detector.config
    for counterpart in role.read(config).mmrotate():
        return counterpart(config, detector.file, detector.stored)
    raise _another_model(detector, [f"{role.key}={config[role.key]}, which describes no counterpart in MMRotate"])


def _identify(config: ConfigDict, file: WeightsFile, stored: Stored) -> DetectorCounterpart:
    """Of the detectors whose marks the file has, a user's own, or else the one with the most."""

    def marked(detectors: Iterable[type[DetectorCounterpart]]) -> list[DetectorCounterpart]:
        return [found for detector in detectors if (found := detector(config, file, stored)).recognised()]

    shipped: list[type[DetectorCounterpart]] = [detector for head in shipped_heads() for detector in head.mmrotate()]
    found = marked(head_config(config).mmrotate())
    if not (found and user_code.is_reference(config[HEAD.key])):
        found += marked(shipped)
    if found:
        return max(found, key=lambda detector: len(detector.marks))
    parts = sorted({name.partition(".")[0] for name in file.tensors})
    if "rbbox_head" in parts:
        held = "a detector from the original ReDet or AerialDetection code, which pools and scores in other ways"
    elif stored:
        held = f"a model of type {stored['model.type']}"
    else:
        held = f"a model whose parts are {', '.join(parts[:8]) or 'missing'}"
    raise InputError(
        f"{file.path} holds {held}. These of MMRotate's can be converted: "
        f"{', '.join(sorted({detector.title for detector in shipped}))}. "
        f"To train from its backbone alone, give `train` --config.model.backbone.weights={file.path}."
    )


def _check_same_model(config: ConfigDict, detector: DetectorCounterpart, parts: Iterable[Counterpart]) -> None:
    wrong = [f"{key}={config[key]}" for part in parts for key, value in part.needs().items() if config[key] != value]
    if build_box_loss(**config.loss.to_dict()).convention != detector.coder:
        wrong.append(f"loss.name={config.loss.name} with loss.coder={config.loss.coder}")
    if wrong:
        raise _another_model(detector, wrong)


def _another_model(detector: DetectorCounterpart, wrong: list[str]) -> InputError:
    return InputError(
        f"{detector.file.path} holds {detector.title}, and the config is another model: it has {', '.join(wrong)}. "
        f"Convert with --config={detector.recipe}. Any config can then start from the result, with train.init_from."
    )


def _apply_stored(
    detector: DetectorCounterpart, parts: Collection[Counterpart], bgr: bool, chosen: Collection[str]
) -> None:
    config, path, stored = detector.config, detector.file.path, detector.stored
    try:
        refused = dict(inputs.refused_inputs(stored, bgr))
        for part in parts:
            for key, (default, accepted) in part.rules().items():
                if (value := part.value(key, default)) not in accepted:
                    refused[f"model.{key}"] = value
        if refused:
            raise InputError(
                f"{path} was trained with settings that have no counterpart here, so its detections would be wrong: "
                f"{', '.join(f'{key}={value!r}' for key, value in refused.items())}. "
                "docs/mmrotate.md lists the MMRotate configs that convert. If a value only looks different, as 'v3' "
                "was once the name of 'le90', correct it with --stored=KEY=VALUE, as in --stored=angle_range=le90."
            )
        values = inputs.input_settings(stored) | {k: v for part in parts for k, v in part.settings().items()}
        changed = _update(config, values, chosen)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: its stored config is not MMRotate's ({error}). Get the file again.") from error
    try:
        check_config(config)
    except InputError as error:
        raise InputError(f"From the config stored in {path}:\n{error} Set it with --config.KEY=VALUE.") from error
    logger.info("From the checkpoint's config: %s.", ", ".join(f"{key}={value}" for key, value in changed.items()))


def _update(config: ConfigDict, values: Values, chosen: Collection[str]) -> Values:
    """Sets the values that the user has not, and returns those that changed."""
    changed = {key: x for key, x in values.items() if x is not None and key not in chosen and config[key] != x}
    config.update_from_flattened_dict(changed)
    return changed


def _for_rgb(variables: Variables, backbone: Counterpart) -> Variables:
    """The variables of a network that read BGR, made to read RGB."""
    flat, key = flatten_dict(variables, sep="/"), f"params/backbone/{backbone.input_layer}"
    if key not in flat:
        raise InputError(f"{backbone.file.path} reads BGR images, and {type(backbone).__name__} names no input_layer.")
    return unflatten_dict(flat | {key: flat[key][..., ::-1, :].copy()}, sep="/")
