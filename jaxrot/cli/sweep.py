"""`sweep`: train each row of overrides with each seed, and compare the rows."""

import argparse
import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:VARIANT]",
        help="a sweep's file or a shipped sweep's name; :demo, :cpu or :submit takes that variant of its base config",
    )
    options.add_overrides(parser)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the dataset (default: data/DATASET)")
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="where the runs are kept (default: runs/NAME)")
    parser.add_argument(
        "--base", metavar="FILE[:VARIANT]", help="the config that the rows change (default: the file's)"
    )
    parser.add_argument("--seeds", type=seed_list, metavar="0,1,2", help="the seeds (default: the file's)")
    parser.add_argument("--target-ap50", type=float, metavar="AP", help="report the steps to this AP50, from 0 to 1")
    parser.add_argument("--list", action="store_true", help="show each run's state and folder, and train nothing")


def seed_list(text: str) -> list[int]:
    return [int(seed) for seed in text.split(",")]


def train_and_evaluate(config: Any, data: Path, path: Path, chosen: Collection[str]) -> dict | None:
    from jaxrot import api
    from jaxrot.checkpoints.workdir import Workdir
    from jaxrot.sweep.cost import measure_cost

    run = api.train_and_evaluate(config, data, Workdir(path), chosen)
    return run.metrics and run.metrics | measure_cost(run.detector, data)


def run(args: argparse.Namespace) -> None:
    from jaxrot.config.loading import find_file, split_variant
    from jaxrot.config.user_code import beside
    from jaxrot.outputs import Origin, Outputs
    from jaxrot.sweep.plan import load_sweep, plan_runs
    from jaxrot.sweep.records import read_record

    sweep, name = load_sweep(args.config, args.base, args.seeds)
    if args.target_ap50 is not None:
        sweep = replace(sweep, target_ap50=args.target_ap50)
    root = args.workdir or Path("runs", name)
    file = find_file(split_variant(args.config)[0], "ablations", "sweep")
    with beside(file.parent):  # where the parts that its rows name are
        runs = plan_runs(sweep, root, args.overrides)
    if args.list:
        for each in runs:
            state = "finished" if read_record(each)["finished"] else "begun" if each.workdir.steps() else "waiting"
            print(f"{state:<9} {each.workdir.path}  {each.row.overrides}".rstrip())
        return
    if (root / "config.json").exists():
        raise InputError(f"{root} holds a single run, whose report a sweep would replace. Give another --workdir.")

    from jaxrot.sweep.report import SWEEP_FILES, write_report
    from jaxrot.sweep.runner import train_runs

    outputs = Outputs(root, Origin("sweep", file, (f"{file.stem}: {sweep.title}",)))
    outputs.check(SWEEP_FILES, "--workdir")
    diverged = []
    for each, finished in train_runs(runs, args.data, train_and_evaluate):
        diverged += [str(each)] * (not finished)
        write_report(sweep, runs, outputs)
    print(write_report(sweep, runs, outputs), end="")
    logger.info("Wrote table.md, runs.csv and report.html in %s", root)
    if diverged:
        raise FloatingPointError(f"These runs diverged, and the table leaves them out: {'; '.join(diverged)}.")
