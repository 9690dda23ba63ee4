"""Folders that results must not go to."""

from pathlib import Path

from data_pipeline.errors import InputError


def check_out(out: Path, protected: Path | None = None) -> None:
    """Refuses an output folder that is a file, or lies inside the input folder `protected`."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if protected is not None and out.resolve().is_relative_to(protected.resolve()):
        raise InputError(f"{out} is inside the data in {protected}, where nothing is ever written. Give another --out.")


def check_not_a_model(out: Path) -> None:
    """Refuses to put a report into a work directory or an export, where it would pass for that model's."""
    if not (out / "config.json").exists():
        return
    from jaxrot.checkpoints.workdir import Workdir  # `score` needs no config, whose packages are slow to load.

    try:
        Workdir(out).read_config()
    except InputError:
        return
    raise InputError(f"{out} holds a model, and its reports are that model's own. Give another --out.")
