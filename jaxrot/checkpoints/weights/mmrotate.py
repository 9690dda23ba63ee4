"""An MMRotate 0.3 checkpoint of ReDet, RoI Transformer or rotated RetinaNet, as a config and its variables."""

import copy
import logging
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import caseless
from jaxrot import geometry
from jaxrot.checkpoints.weights import settings
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.names import TorchLayout
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.checkpoints.weights.stored_config import parse_stored_config
from jaxrot.config.checks import check_config
from jaxrot.losses import build_box_loss
from jaxrot.models.build import Variables, build_model, variable_shapes

logger = logging.getLogger(__name__)


class _Model(NamedTuple):
    title: str
    config: str  # the shipped config that builds it
    needs: dict[str, Any]  # values under `model` that make a config this model


_PYRAMID = {"pyramid.passes": 0, "pyramid.upsample": "nearest"}
_CASCADE = {"kind": "two_stage", "roi.stages": 2, "pyramid.first_level": 2, "pyramid.extra_levels": "subsample"}
_ONE_STAGE = {"kind": "retinanet", "pyramid.first_level": 3, "pyramid.extra_levels": "on_backbone"}
_TOWERS = {"retinanet.task": "oriented", "retinanet.anchors": "mmrotate", "retinanet.norm_groups": 0}
_REDET = _Model("ReDet", "redet", {"backbone.steerable": True} | _CASCADE | _PYRAMID)
_ROI_TRANSFORMER = _Model("RoI Transformer", "roi_transformer", _REDET.needs | {"backbone.steerable": False})
_RETINANET = _Model("RetinaNet", "retinanet", {"backbone.steerable": False} | _ONE_STAGE | _PYRAMID | _TOWERS)

_STDS = {"model.roi.stage1.stds", "model.roi.stage2.stds"}
_USUAL_CLASSES = {len(names): names for names in (*DOTA_CLASSES.values(), ("ship",))}
# The sizes of the training images are not stored. HRSC2016's are resized by factors within these.
_FITTED_SCALES = (0.5, 2.0)


def import_detector(
    config: ConfigDict, file: WeightsFile, chosen: Collection[str] = ()
) -> tuple[ConfigDict, Variables]:
    """A resolved copy of `config` and its variables, which give the answers that MMRotate gives with `file`.

    The config stored in the file replaces the values of `config`, apart from the `chosen` keys.
    """
    config, model = copy.deepcopy(config), _identify(file)
    _check_same_model(config, model, file)
    stored = parse_stored_config(file.meta.get("config"))
    try:
        _apply_stored(config, stored, chosen, file)
        units = settings.retinanet_units(stored)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{file.path}: its stored config is not MMRotate's ({error}). Get the file again.") from error
    _resolve(config, _classes(config, file), chosen)
    if not stored and model is _REDET and len(config.data.classes) == 1 and not set(chosen) >= _STDS:
        raise InputError(
            f"{file.path} holds a ReDet of one class and no config, so its angles may be on HRSC2016's scale or on "
            "DOTA's, which is ten times that. For MMRotate's HRSC2016 model, add "
            "--config.model.roi.stage1.stds=0.1,0.1,0.2,0.2,0.1 --config.model.roi.stage2.stds=0.05,0.05,0.1,0.1,0.05 "
            "--config.data.fit=true --config.data.tile=512,800. For DOTA's scale, end those stds with 1.0 and 0.5."
        )

    template = variable_shapes(build_model(config))
    layout = TorchLayout(config.model.backbone.steerable, config.model.pyramid.first_level, config.model.roi.pool)
    remedy = f"If it is a whole {model.title} of other sizes, set them with --config.model.KEY=VALUE."
    variables = load_state_dict(file, template, layout, remedy)
    if model is _RETINANET:
        output = variables["params"]["head"]["box_tower"]["output"]
        output.update({name: value * np.resize(units, value.shape[-1]) for name, value in output.items()})
    if not stored:
        logger.warning("%s holds no readable config, so --config is taken on trust. %s", file.path, _doubt(config))
    return config, variables


def _identify(file: WeightsFile) -> _Model:
    if "bbox_head.retina_cls.weight" in file.tensors:
        return _RETINANET
    if any(name.startswith("roi_head.bbox_head.1.") for name in file.tensors):
        return _REDET if any(name.endswith(".weights") for name in file.tensors) else _ROI_TRANSFORMER
    parts = sorted({name.partition(".")[0] for name in file.tensors})
    if "rbbox_head" in parts:
        found = "a detector from the original ReDet or AerialDetection code, which pools and scores in other ways"
    elif stored := parse_stored_config(file.meta.get("config")):
        found = f"a model of type {stored['model.type']}"
    else:
        found = f"a model whose parts are {', '.join(parts[:8]) or 'missing'}"
    raise InputError(
        f"{file.path} holds {found}. Only MMRotate 0.3's ReDet, RoI Transformer and rotated RetinaNet can be "
        f"converted. To train from its backbone alone, give `train` --config.model.backbone.weights={file.path}."
    )


def _check_same_model(config: ConfigDict, model: _Model, file: WeightsFile) -> None:
    wrong = [f"model.{key}={config.model[key]}" for key, value in model.needs.items() if config.model[key] != value]
    if build_box_loss(**config.loss.to_dict()).coder(geometry.BoxCoder()) != geometry.BoxCoder():
        wrong.append(f"loss.name={config.loss.name} with loss.coder={config.loss.coder}")
    if wrong:
        raise InputError(
            f"{file.path} holds {model.title}, and the config is another model: it has {', '.join(wrong)}. "
            f"Convert with --config={model.config}. Any config can then start from the result, with train.init_from."
        )


def _apply_stored(config: ConfigDict, stored: settings.Stored, chosen: Collection[str], file: WeightsFile) -> None:
    if not stored:
        return
    if unsupported := list(settings.unsupported_settings(stored, config.model.kind)):
        raise InputError(
            f"{file.path} was trained with settings that have no counterpart here, so its detections would be wrong: "
            f"{', '.join(unsupported)}. docs/mmrotate.md lists the MMRotate configs that convert."
        )
    values = settings.translate_settings(stored, config.model.kind)
    changed = {key: value for key, value in values.items() if key not in chosen and config[key] != value}
    config.update_from_flattened_dict(changed)
    try:
        check_config(config)
    except InputError as error:
        raise InputError(f"From the config stored in {file.path}:\n{error} Set it with --config.KEY=VALUE.") from error
    logger.info("From the checkpoint's config: %s.", ", ".join(f"{key}={value}" for key, value in changed.items()))


def _classes(config: ConfigDict, file: WeightsFile) -> tuple[str, ...]:
    """The config's names, or else the checkpoint's, or else the usual ones for the number of its outputs."""

    def outputs(layer: str) -> int:
        if f"{layer}.bias" not in file.tensors:
            raise InputError(f"{file.path} is missing {layer}.bias. Give a whole checkpoint.")
        return file.tensors[f"{layer}.bias"].size

    if config.model.kind == "retinanet":
        count = 5 * outputs("bbox_head.retina_cls") // max(outputs("bbox_head.retina_reg"), 1)
    else:
        count = outputs("roi_head.bbox_head.0.fc_cls") - 1
    names = config.data.classes or file.meta.get("CLASSES")
    if not names:
        names = _USUAL_CLASSES.get(count) or tuple(f"class{number}" for number in range(count))
        logger.warning(
            "%s does not name its classes. By their number they are taken to be %s. If they are not, convert it with "
            "--config.data.classes=NAME,NAME,...",
            file.path,
            ", ".join(names),
        )
    names = tuple(map(str, names)) if isinstance(names, list | tuple) else (str(names),)
    if len(names) != count or len(set(map(caseless, names))) != count:
        raise InputError(
            f"{file.path} scores {count} classes, which need as many different names, not {', '.join(names)}. "
            "Give them in their order, with --config.data.classes=NAME,NAME,..."
        )
    return names


def _resolve(config: ConfigDict, classes: tuple[str, ...], chosen: Collection[str]) -> None:
    """Fills in what a training run takes from its data, and switches on mmcv's way of pooling."""
    data, backbone = config.data, config.model.backbone
    data.classes, data.generated_scenes, data.scales = classes, 0, data.scales or (1.0,)
    if data.fit:
        data.scale_range = data.scale_range or _FITTED_SCALES
    for version, names in DOTA_CLASSES.items():
        if names == classes:
            data.update({key: version for key in ("name", "protocol") if f"data.{key}" not in chosen})
    backbone.update(weights="none", follow_weights=False)
    if backbone.frozen_stages is None:
        backbone.frozen_stages = 1
    if backbone.frozen_statistics is None:
        backbone.frozen_statistics = not backbone.steerable
    if config.model.kind == "two_stage":
        quirks = {"model.roi.mmcv_offset": True, "model.roi.mmcv_blend": backbone.steerable}
        config.update_from_flattened_dict({key: value for key, value in quirks.items() if key not in chosen})


def _doubt(config: ConfigDict) -> str:
    """What a checkpoint without its config most often needs to be told."""
    if config.model.kind == "retinanet":
        return "Its angles are read as radians, which is right for le90 and oc, and wrong for le135."
    stds = " and ".join(str(config.model.roi[stage].stds[4]) for stage in ("stage1", "stage2"))
    return (
        f"It is read as le90, with angle stds of {stds}. MMRotate's DOTA configs have 1.0 and 0.5, and its HRSC2016 "
        "config has 0.1 and 0.05: docs/mmrotate.md gives the overrides for that."
    )
