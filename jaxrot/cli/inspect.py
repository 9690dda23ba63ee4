"""`inspect`: count, plot and draw a dataset's labels, and list every problem."""

import argparse
import logging
from pathlib import Path

from data_pipeline.errors import InputError
from jaxrot.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the dataset")
    options.add_config(parser, required=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for report.html and dataset.json")


def run(args: argparse.Namespace) -> None:
    from data_pipeline.dataset import survey_dataset
    from jaxrot.config.labels import label_options, options_from
    from jaxrot.config.loading import load_config
    from jaxrot.outputs import Origin, Outputs
    from jaxrot.outputs.places import check_not_a_model, check_out
    from jaxrot.reports.inspection import Inspection, format_summary
    from jaxrot.reports.inspection_page import INSPECTION_FILES, inspection_files

    reading = None if args.config else options_from(args.overrides)
    check_out(args.out, args.data.parent if args.data.is_file() else args.data)
    check_not_a_model(args.out)
    outputs = Outputs(args.out, Origin("inspect", args.data))
    outputs.check(INSPECTION_FILES)

    config = load_config(args.config, args.overrides)[0] if args.config else None
    dataset, problems = survey_dataset(
        args.data,
        classes=config.data.classes if config else (),
        expected=(*config.data.train_splits, config.data.eval_split) if config else (),
        options=reading or label_options(config),
    )
    if config:
        from jaxrot.training.resolve import resolve_config

        try:
            config = resolve_config(config, dataset) if dataset.splits.keys() >= set(config.data.train_splits) else None
        except InputError as error:
            problems.error("unsuitable config", args.data, None, str(error).removeprefix(f"{args.data}: "))
            config = None
    inspection = Inspection(dataset, problems, config)
    outputs.write(inspection_files(inspection))
    print(format_summary(inspection.summary))
    problems.log_warnings()
    logger.info("Wrote %s and %s", args.out / "report.html", args.out / "dataset.json")
    problems.raise_errors(rest=f"{args.out / 'report.html'} lists them all.")
