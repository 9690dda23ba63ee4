"""Frozen dataclasses as sections of the config: a field is a key, with its default, its range and its uses."""

import dataclasses
import math
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from data_pipeline.errors import InputError

T = TypeVar("T")

_TYPES = (bool, int, float, str, tuple)  # that a flag can spell and JSON can hold


class Rule(NamedTuple):
    """What a value must be. For a tuple, it is what each item must be."""

    test: Callable[[Any], bool]
    wanted: str  # completes "must be ..."

    def allows(self, value: Any) -> bool:
        try:
            return value is None or all(map(self.test, value if isinstance(value, tuple) else (value,)))
        except TypeError:
            return False


def one_of(*choices: object) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(map(str, choices))}")


POSITIVE = Rule(lambda value: 0 < value < math.inf, "above 0")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "at least 0")
SHARE = Rule(lambda value: 0 <= value <= 1, "between 0 and 1")
THRESHOLD = Rule(lambda value: 0 < value < 1, "above 0 and below 1")


def setting(
    default: T, rule: Rule | None = None, *, inherited: bool = False, adjustable: bool = False, decides: str = ""
) -> T:
    """A dataclass field with more than a default.

    Args:
        rule: a value that breaks it stops the run before it starts.
        inherited: trained weights rely on it, so fine-tuning takes it from its source.
        adjustable: trained weights do not depend on it, so prediction may override it.
        decides: the field beside it that is derived from it. Setting this one keeps that from being inherited.
    """
    uses = {"rule": rule, "inherited": inherited, "adjustable": adjustable, "decides": decides}
    return dataclasses.field(default=default, metadata=uses)


def walk(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """The dotted key, the value and the uses of each field, nested dataclasses' fields included."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from walk(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, value, field.metadata


def to_section(settings: Any) -> ConfigDict:
    """A dataclass's values as config keys, each of the type that its field declares."""
    section, hints = ConfigDict(), typing.get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        value, hint = getattr(settings, field.name), hints[field.name]
        if value is None:
            hint = next((kind for kind in typing.get_args(hint) if kind is not type(None)), hint)
        kind = typing.get_origin(hint) or hint
        if dataclasses.is_dataclass(value):
            section[field.name] = to_section(value)
        elif value is None and kind in _TYPES:
            section[field.name] = placeholder(kind)
        elif isinstance(value, _TYPES):
            section[field.name] = float(typing.cast(float, value)) if kind is float else value
        else:
            raise InputError(
                f"{type(settings).__name__}.{field.name} cannot be a config key. "
                "Make it a bool, an int, a float, a str, a tuple of those, or a frozen dataclass."
            )
    return section


def from_section(defaults: T, section: ConfigDict) -> T:
    """A dataclass like `defaults`, with the section's values."""
    template: Any = defaults
    values = {field.name: section[field.name] for field in dataclasses.fields(template)}
    nested = {k: from_section(getattr(template, k), v) for k, v in values.items() if isinstance(v, ConfigDict)}
    return dataclasses.replace(template, **values | nested)


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> dict[str, Any]:
    """The values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, Mapping | ConfigDict)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def as_tuples(value: Any) -> Any:
    """Lists, as JSON has them, made tuples at every depth."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value
