"""The check on options that are one of a few names."""

from collections.abc import Collection

from data_pipeline.errors import InputError


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    """Refuses a `value` of the config's `key` that is not among the `choices`."""
    if value not in choices:
        raise InputError(f"{key} is {value!r}. Set it to one of: {', '.join(choices)}.")
