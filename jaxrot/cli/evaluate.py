"""`evaluate`: score a trained detector on a split, and write a report."""

import argparse
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options, trained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trained.add_model(parser)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the dataset (default: data/DATASET)")
    parser.add_argument("--split", help="one without labels gives the zip for DOTA's server (default: the run's own)")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where metrics.json and report.html go (default: the work directory)"
    )
    options.add_hosts(parser)


def run(args: argparse.Namespace) -> None:
    from data_pipeline.dataset import open_dataset
    from jaxrot.checkpoints.workdir import Workdir
    from jaxrot.config.labels import label_options
    from jaxrot.inference.loading import load_for, read_config
    from jaxrot.outputs import Outputs

    workdir, config = Workdir(args.workdir), read_config(args.workdir, args.overrides)
    data, split = args.data or Path("data", config.data.name), args.split or config.data.eval_split
    out = args.out or workdir.path
    if not data.exists():
        raise InputError(f"There is no dataset at {data}. Name its folder with --data=DIR.")
    trained.check_out(out, data)
    if out.resolve() != workdir.path.resolve():
        trained.check_not_a_model(out)
    options.connect_hosts(args)
    dataset = open_dataset(data, [split], config.data.classes, label_options(config), workdir.trained_on())

    from jaxrot.reports.evaluate_split import evaluate_split

    detector, origin = load_for("evaluate", args.workdir, args.step, args.overrides)
    outputs = Outputs(out, origin)
    evaluate_split(detector, dataset, split, out=outputs, trained_on=workdir.trained_on(), log=workdir.read_log())
