"""`inspect`: count, plot and draw a dataset's labels, and list every problem."""

import argparse
import logging
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options, trained

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the dataset")
    options.add_config(parser, required=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for report.html and dataset.json")


def run(args: argparse.Namespace) -> None:
    from data_pipeline.dataset import survey_dataset
    from jaxrot.config.loading import load_config
    from jaxrot.evaluation.inspection import Inspection, format_summary
    from jaxrot.evaluation.inspection_page import write_inspection

    if args.overrides and not args.config:
        raise InputError("--config.KEY=VALUE changes a config. Name one with --config.")
    trained.check_out(args.out, args.data.parent if args.data.is_file() else args.data)
    if (args.out / "report.html").exists() and not (args.out / "dataset.json").exists():
        raise InputError(f"{args.out} holds a report.html that inspect did not write. Give another --out.")

    config = load_config(args.config, args.overrides)[0] if args.config else None
    dataset, problems = survey_dataset(
        args.data,
        classes=config.data.classes if config else (),
        expected=(*config.data.train_splits, config.data.eval_split) if config else (),
    )
    if config:
        from jaxrot.training.resolve import resolve_config

        try:
            config = resolve_config(config, dataset) if dataset.splits.keys() >= set(config.data.train_splits) else None
        except InputError as error:
            problems.error("unsuitable config", args.data, None, str(error).removeprefix(f"{args.data}: "))
            config = None
    inspection = Inspection(dataset, problems, config)
    write_inspection(inspection, args.out)
    print(format_summary(inspection.summary))
    problems.log_warnings()
    logger.info("Wrote %s and %s", args.out / "report.html", args.out / "dataset.json")
    problems.raise_errors(rest=f"{args.out / 'report.html'} lists them all.")
