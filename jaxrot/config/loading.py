"""Reading a config file, and overriding its keys."""

import ast
import difflib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot import configs
from jaxrot.config import user_code
from jaxrot.config.checks import check_config
from jaxrot.config.parts import ROLES
from jaxrot.config.settings import as_tuples, flatten

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_EXAMPLES = {int: "a whole number", float: "a number", bool: "true or false", tuple: "a tuple, such as '(0.5, 1.0)'"}
# A run's length is its steps, or else its minutes, or else its epochs. So that an override counts, it clears one.
_REPLACES = {"train.minutes": "steps", "train.epochs": "minutes"}


def load_config(spec: str, overrides: Sequence[str] = ()) -> tuple[ConfigDict, str]:
    """The config that `FILE.py[:VARIANT]` or a shipped config's `NAME[:VARIANT]` gives, and its run's name.

    `overrides` are `KEY=VALUE` texts, such as `train.steps=100`. A part that one of them names is looked for beside
    the calling config, in the working directory, and then beside this config.
    """
    file, variant = split_variant(spec)
    path = find_file(file)
    advice = (
        "A config file defines get_config(variant=''). It sets only the keys listed in docs/configs.md, "
        "and those of a part that it has named before."
    )
    config = call_in_file(path, "get_config", *([variant] if variant else []), advice=advice)
    with user_code.beside(path.parent, *reversed(user_code.search_path())):
        apply_overrides(config, overrides)
    return config, f"{path.stem}-{variant}" if variant else path.stem


def split_variant(spec: str) -> tuple[str, str]:
    """`FILE[:VARIANT]` as its two parts. A colon within a path starts no variant."""
    file, _, variant = spec.rpartition(":")
    return (spec, "") if not file or Path(variant).name != variant or variant.endswith(".py") else (file, variant)


def find_file(file: str, folder: str = "", kind: str = "config") -> Path:
    """The file at that path, or else the one of that name that is shipped in configs/`folder`."""
    shipped = Path(configs.__path__[0], folder)
    path = Path(file)
    choices = [path, shipped / f"{path.stem}.py"] if path.parent in (Path(), Path("configs", folder)) else [path]
    for choice in [*(near / path for near in user_code.search_path()[:-1] if near != shipped), *choices]:
        if choice.is_file():
            return choice
    names = ", ".join(sorted(found.stem for found in shipped.glob("[!_]*.py")))
    raise InputError(f"{file}: no such {kind}. Give a file's path, or one of: {names}.")


def call_in_file(path: Path, function: str, *arguments: str, advice: str) -> Any:
    """Calls a function in a user's file. A mistake there becomes an InputError with its line, and `advice`."""
    with user_code.running(path, advice):
        return vars(user_code.run_file(path))[function](*arguments)


def apply_overrides(config: ConfigDict, overrides: Sequence[str]) -> None:
    """Sets each `KEY=VALUE` in place, then checks the whole config. Parts are named first, as they bring keys."""
    naming = tuple(f"{role.key}=" for role in ROLES)
    for override in sorted(overrides, key=lambda override: not override.startswith(naming)):
        key, _, text = override.partition("=")
        section, field = locate_key(config, flatten(config), key, f"--config.{key}")
        section[field] = _parse(text, section.get_type(field), f"--config.{override}")
        if key in _REPLACES and section[field] is not None:
            section[_REPLACES[key]] = None
    check_config(config)


def locate_key(config: ConfigDict, keys: Collection[str], key: str, source: str) -> tuple[ConfigDict, str]:
    """The section that holds a dotted key, which must be among `keys`, and the key's last part."""
    if key not in keys:
        close = [known for known in keys if known.endswith(f".{key}")] or difflib.get_close_matches(key, keys)
        advice = f"Did you mean {' or '.join(close)}?" if close else "docs/configs.md lists the keys."
        raise InputError(f"{source}: no such config key. {advice}")
    section, _, field = key.rpartition(".")
    return config[section] if section else config, field


def _parse(text: str, kind: type, source: str) -> Any:
    """The value that `text` spells for a field of type `kind`."""
    if kind is str:
        return text
    if text == "None" and kind is not tuple:
        return None
    try:
        if kind is bool:
            return _BOOLEANS[text.lower()]
        return _parse_tuple(text) if kind is tuple else kind(text)
    except (KeyError, ValueError):
        raise InputError(f"{source}: the value must be {_EXAMPLES[kind]}.") from None


def _parse_tuple(text: str) -> tuple[Any, ...]:
    """A Python tuple or list, one value, or bare words with commas between them."""
    try:
        value = as_tuples(ast.literal_eval(text))
    except (SyntaxError, ValueError):
        return tuple(word.strip() for word in text.strip("()[]").split(",") if word.strip())
    return value if isinstance(value, tuple) else (value,)
