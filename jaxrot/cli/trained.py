"""The flags of the commands that open a trained model, and the check on where they write."""

import argparse
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options


def add_model(parser: argparse.ArgumentParser) -> None:
    """`args.workdir`, `args.step` and `args.overrides`, the arguments of `jaxrot.load`."""
    parser.add_argument(
        "--workdir", type=Path, required=True, metavar="DIR", help="what train, convert or export wrote"
    )
    parser.add_argument(
        "--step", type=options.checkpoint_step, metavar="N|best", help="the checkpoint (default: the latest)"
    )
    options.add_overrides(parser)


def check_out(out: Path, protected: Path | None = None) -> None:
    """Refuses an output folder that is a file, or lies inside the input folder `protected`."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if protected is not None and out.resolve().is_relative_to(protected.resolve()):
        raise InputError(f"{out} is inside the data in {protected}, where nothing is ever written. Give another --out.")


def check_not_a_model(out: Path) -> None:
    """Refuses to put a report into a work directory or an export, where it would pass for that model's."""
    from jaxrot.checkpoints.workdir import Workdir

    try:
        Workdir(out).read_config()
    except InputError:
        return
    raise InputError(f"{out} holds a model, and its reports are that model's own. Give another --out.")
