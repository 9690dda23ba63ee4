"""The config that MMRotate stores in a checkpoint. It is Python text, which is parsed here and never run."""

import ast
from typing import Any

from jaxrot.config.settings import flatten

Stored = dict[str, Any]  # what `parse_stored_config` returns

_SECTIONS = ("model", "data")
_MAX_CHARACTERS = 1_000_000  # MMRotate's own have under 20,000


def parse_stored_config(text: object) -> Stored:
    """The values under `model` and `data` by dotted key, such as "model.roi_head.bbox_head.0.num_classes".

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
