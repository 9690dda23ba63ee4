"""`jaxrot convert`: an MMRotate checkpoint becomes a work directory."""

import argparse
import logging
import uuid
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "--from",
        dest="source",
        type=Path,
        required=True,
        metavar="FILE.pth",
        help="an MMRotate checkpoint of the detector that --config names; docs/mmrotate.md lists them",
    )
    parser.add_argument(
        "--stored",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="correct each setting stored in the file whose key ends so, as in angle_range=le90; may be repeated",
    )
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR", help="the folder to write")


def run(args: argparse.Namespace) -> None:
    from jaxrot.checkpoints.weights.files import read_weights
    from jaxrot.config.loading import load_config

    config, _ = load_config(args.config, args.overrides)
    workdir = Workdir(args.workdir)
    _check_empty(workdir)
    file = read_weights(args.source.expanduser())

    from jaxrot.checkpoints.saved_steps import save_variables
    from jaxrot.checkpoints.weights.mmrotate.importer import import_detector

    chosen = [override.partition("=")[0] for override in args.overrides]
    config, variables = import_detector(config, file, chosen, args.stored)
    with workdir.lock():
        _check_empty(workdir)  # Another command may have begun here meanwhile.
        save_variables(workdir, variables)
        workdir.update_run(id=uuid.uuid4().hex)
        workdir.write_config(config)  # last: a folder with a config is a whole one
    data = config.data
    logger.info(
        "Wrote %s, with the classes %s. Images are %s %d × %d pixels.\n"
        "Which scenes these weights have seen is unknown: MMRotate's own configs train on the validation split too.",
        workdir.path,
        ", ".join(data.classes),
        "resized to fit" if data.fit else "cut into tiles of",
        *data.tile[::-1],
    )


def _check_empty(workdir: Workdir) -> None:
    if workdir.path.is_file() or workdir.present():
        raise InputError(f"{workdir.path} already holds something that would be overwritten. Give a new --workdir.")
