"""`train`: tile the data, train or resume, then evaluate."""

import argparse
import time
from pathlib import Path

from jaxrot.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=False)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the dataset (default: data/DATASET, or without --config the run's own)",
    )
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="where the run is kept (default: runs/NAME[-VARIANT])"
    )
    parser.add_argument(
        "--minutes",
        type=float,
        metavar="M",
        help="train for as many steps as let the whole command end in this time, unless --config.train.steps is given",
    )
    options.add_trust(parser)
    options.add_hosts(parser)
    parser.epilog = "Without --config, a run in --workdir resumes by the config that it saved, and a new run is `auto`."


def run(args: argparse.Namespace) -> None:
    started = time.monotonic()

    from jaxrot.api import train

    options.connect_hosts(args)
    train(
        args.config,
        args.data,
        args.workdir,
        args.overrides,
        minutes=args.minutes,
        trust_code=args.trust_code,
        started=started,
    )
