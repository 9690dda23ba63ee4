"""`train`: tile the data, train or resume, then evaluate."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from data_pipeline.errors import InputError
from jaxrot.cli import options

if TYPE_CHECKING:
    from ml_collections import ConfigDict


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
    options.add_hosts(parser)
    parser.epilog = "Without --config, the run in --workdir resumes by the config that it saved."


def run(args: argparse.Namespace) -> None:
    from jaxrot.checkpoints.workdir import Workdir
    from jaxrot.config.checks import flatten
    from jaxrot.config.loading import apply_overrides, load_config

    if args.config:
        config, name = load_config(args.config, args.overrides)
        workdir, data = Workdir(args.workdir or Path("runs", name)), args.data
        chosen = {override.partition("=")[0] for override in args.overrides}
        if workdir.steps():
            from jaxrot.training.inputs import check_same_start

            check_same_start(workdir, config)
    else:
        if not (args.workdir and Workdir(args.workdir).config.exists()):
            raise InputError("Name a config with --config, or a run to resume with --workdir.")
        workdir = Workdir(args.workdir)
        config = workdir.read_config()
        apply_overrides(config, args.overrides)
        data, chosen = args.data or workdir.data(), set(flatten(config))
    options.connect_hosts(args)
    train_and_evaluate(config, data or Path("data", config.data.name), workdir.path, chosen=chosen)


def train_and_evaluate(config: "ConfigDict", data: Path, path: Path, chosen: Collection[str] = ()) -> dict | None:
    """The whole command. Returns what metrics.json holds, or None if the evaluated split has no labels.

    `chosen` are the config keys that the user set, which fine-tuning does not inherit.
    """
    from jaxrot.checkpoints.workdir import Workdir
    from jaxrot.training.preflight import check_inputs

    workdir = Workdir(path)
    check_inputs(config, data, workdir)

    from jaxrot.checkpoints.exports import model_ids
    from jaxrot.checkpoints.saved_steps import restore_variables
    from jaxrot.devices import hosts
    from jaxrot.inference.detector import Detector
    from jaxrot.outputs import Origin, Outputs
    from jaxrot.reports.evaluate_split import evaluate_split, is_labelled
    from jaxrot.training.experiment import open_experiment
    from jaxrot.training.loop import record_validation

    with open_experiment(config, data, workdir, chosen) as experiment:
        dataset, split = experiment.dataset, config.data.eval_split
        detector: Detector | None = None

        def evaluate(variables: dict, step: int, out: Outputs | None = None) -> dict | None:
            nonlocal detector
            if detector is None:
                detector = Detector(experiment.config, variables, step=step)
            else:
                detector = detector.with_variables(variables, step)
            return evaluate_split(
                detector, dataset, split, out=out, trained_on=workdir.trained_on(), log=workdir.read_log()
            )

        experiment.train(validate=evaluate if is_labelled(dataset.splits[split]) else None)

        # From the disk, not from memory: the figure is the one that `evaluate` will give.
        variables, step = restore_variables(workdir)
        origin = Origin("evaluate", workdir.path, model_ids(workdir, variables))
        metrics = evaluate(variables, step, out=Outputs(workdir.path, origin))
        if hosts.is_first():
            record_validation(workdir, step, metrics)
        return metrics
