"""MMRotate 1.x's metadata in the words of 0.3, in which the parts state their rules."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_KEYS = {
    r"test_dataloader\.dataset\.(pipeline\..*)\.scale": r"data.test.\1.img_scale",
    r"test_dataloader\.dataset\.(.*)": r"data.test.\1",
    r"model\.data_preprocessor\.bgr_to_rgb": "data.test.pipeline.data_preprocessor.to_rgb",
    r"model\.(data_preprocessor\.(?:mean|std))": r"data.test.pipeline.\1",
    r"(.*\.bbox_coder)\.angle_version": r"\1.angle_range",
    r"(model\.test_cfg(?:\.rcnn)?\.nms)\.iou_threshold": r"\1.iou_thr",
}
_DEFAULTS = {
    "model.data_preprocessor.mean": (0, 0, 0),
    "model.data_preprocessor.std": (1, 1, 1),
    "model.data_preprocessor.bgr_to_rgb": False,
}
_TYPES = {
    "FakeRotatedAnchorGenerator": "RotatedAnchorGenerator",
    "DeltaXYWHTRBBoxCoder": "DeltaXYWHAOBBoxCoder",
    "DeltaXYWHTHBBoxCoder": "DeltaXYWHAHBBoxCoder",
    "DeltaXYWHHBBoxCoder": "DeltaXYWHBBoxCoder",
    "DeltaXYWHQBBoxCoder": "DeltaXYWHBBoxCoder",
}
_SMALLEST = 1e-9


def renamed(values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    """Each key as the template of the first regex in `names` that it matches, or else as it is."""

    def name(key: str) -> str:
        matches = (found.expand(new) for old, new in names.items() if (found := re.fullmatch(old, key)))
        return next(matches, key)

    return {name(key): value for key, value in values.items()}


def translate_config(values: dict[str, Any]) -> dict[str, Any]:
    """What differs for every model. A detector's own differences are its counterpart's to state."""
    values = renamed(_DEFAULTS | {key: value for key, value in values.items() if value is not None}, _KEYS)
    for key, value in values.items():
        if key.endswith(".type") and isinstance(value, str):
            name = value.rpartition(".")[2]  # without its library's
            values[key] = _TYPES.get(name, name)
    # An RPN keeps the sides above this, where 0.3 kept those from it up.
    if values.get(key := "model.test_cfg.rpn.min_bbox_size") in (0, -1):
        values[key] = _SMALLEST if values[key] == 0 else 0
    return values


def class_names(meta: dict[str, Any]) -> Any:
    """A checkpoint's, under either line's key. Early versions of 1.x spelled theirs in capitals."""
    dataset = meta.get("dataset_meta")
    dataset = dataset if isinstance(dataset, dict) else {}
    return dataset.get("classes") or dataset.get("CLASSES") or meta.get("CLASSES")
