"""`train`: tile the data, train or resume, then evaluate."""

import argparse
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
    options.add_trust(parser)
    options.add_hosts(parser)
    parser.epilog = "Without --config, the run in --workdir resumes by the config that it saved."


def run(args: argparse.Namespace) -> None:
    from jaxrot.api import train

    options.connect_hosts(args)
    train(args.config, args.data, args.workdir, args.overrides, trust_code=args.trust_code)
