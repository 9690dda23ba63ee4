"""`evaluate`: score a trained detector on a split, and write a report."""

import argparse
from pathlib import Path

from jaxrot.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the dataset (default: the run's own, or else data/DATASET)"
    )
    parser.add_argument("--split", help="one without labels gives the zip for DOTA's server (default: the run's own)")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where metrics.json and report.html go (default: the work directory)"
    )
    options.add_hosts(parser)


def run(args: argparse.Namespace) -> None:
    from jaxrot.api import evaluate

    options.connect_hosts(args)
    evaluate(args.workdir, args.data, args.split, args.out, args.step, args.overrides, trust_code=args.trust_code)
