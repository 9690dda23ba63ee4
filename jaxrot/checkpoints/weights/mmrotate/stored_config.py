"""The config that MMRotate stores in a checkpoint. It is Python text, which is parsed here and never run."""

import ast
from collections.abc import Sequence
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.mmrotate.later_line import translate_config
from jaxrot.config.settings import as_tuples, flatten

Stored = dict[str, Any]  # by dotted key, in MMRotate 0.3's words

_SECTIONS = ("model", "data", "test_dataloader")
_MAX_CHARACTERS = 1_000_000  # MMRotate's own have under 20,000


def read_stored_config(meta: dict[str, Any]) -> Stored:
    """The config in a checkpoint's metadata, which 0.3 calls `config` and 1.x `cfg`. It is empty if there is none."""
    later = parse_stored_config(meta.get("cfg"))
    return translate_config(later) if later else parse_stored_config(meta.get("config"))


def override_stored(stored: Stored, overrides: Sequence[str]) -> None:
    """Applies each KEY=VALUE to every key that ends with KEY. A whole key under `model` may be a new one."""
    for override in overrides:
        name, equals, text = override.partition("=")
        keys = [key for key in stored if f".{key}".endswith(f".{name}")]
        if not (equals and stored and (keys or name.startswith("model."))):
            fault = "it has no value" if not equals else "there is no such key" if stored else "no config is stored"
            raise InputError(f"--stored={override}: {fault}. Give KEY=VALUE, with a key that a refusal has named.")
        try:
            value = as_tuples(ast.literal_eval(text))
        except (SyntaxError, ValueError):  # a bare word
            value = text
        stored.update(dict.fromkeys(keys or [name], value))


def parse_stored_config(text: object) -> Stored:
    """The values of the model and its test data by dotted key, such as "model.roi_head.bbox_head.0.num_classes".

    A list of dicts is keyed by position, and any other list becomes a tuple. The result is empty unless the text is
    as mmcv writes it: nothing but literals and `dict(...)`.
    """
    if not isinstance(text, str) or len(text) > _MAX_CHARACTERS:
        return {}
    try:
        sections = {}
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in _SECTIONS:
                    sections[name] = _value(value)
        values = flatten(sections)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}
    return values if "model.type" in values else {}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Dict() as inner], keywords=[]):
            return _value(inner)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {str(keyword.arg): _value(keyword.value) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return {str(key and _value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            items = tuple(map(_value, elements))
            nested = any(isinstance(item, dict) for item in items)
            return {str(position): item for position, item in enumerate(items)} if nested else items
    return ast.literal_eval(node)
