"""Flags that the timing commands share."""

import argparse
import shutil
from collections.abc import Collection
from pathlib import Path


def add_only(parser: argparse.ArgumentParser, choices: Collection[str]) -> None:
    """`--only=A,B` gives `args.only`, which is all of `choices` by default."""

    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in choices]:
            raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}; choose from {', '.join(choices)}")
        return text.split(",")

    parser.add_argument("--only", type=names, default=list(choices), metavar="NAME,...", help=", ".join(choices))


def interpreter(text: str) -> str:
    """The absolute path of a program. Links are not followed, as that would leave a virtual environment."""
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program; give the path of a Python")
    return str(Path(found).absolute())
