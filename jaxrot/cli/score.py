"""`score`: score any detector's result files against label files."""

import argparse
from pathlib import Path

from jaxrot.cli import options
from jaxrot.evaluation.protocols import PROTOCOLS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", type=Path, required=True, metavar="DIR", help="a dataset as `train` reads it, or only its labels"
    )
    parser.add_argument("--split", metavar="NAME", help="the split to score (default: every one that has labels)")
    parser.add_argument(
        "--detections", type=Path, required=True, metavar="DIR", help="Task1_CLASS.txt or Task2_CLASS.txt files"
    )
    parser.add_argument("--protocol", choices=list(PROTOCOLS), help="(default: as the labels imply, else dota-v1.0)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where metrics.json and report.html go")
    options.add_overrides(parser, example="data.drop_classes=tree")


def run(args: argparse.Namespace) -> None:
    from data_pipeline.labels.options import LabelOptions
    from jaxrot.evaluation.score import score_files
    from jaxrot.outputs import Origin, Outputs
    from jaxrot.outputs.places import check_not_a_model, check_out
    from jaxrot.reports.report import REPORT_FILES, report_files
    from jaxrot.reports.table import format_table

    check_out(args.out, args.labels.parent if args.labels.is_file() else args.labels)
    check_not_a_model(args.out)
    outputs = Outputs(args.out, Origin("score", args.detections))
    outputs.check(REPORT_FILES)
    reading = LabelOptions()
    if args.overrides:  # The config's packages take a while to load.
        from jaxrot.config.labels import options_from

        reading = options_from(args.overrides)
    metrics = score_files(args.labels, args.detections, args.protocol, args.split, reading)
    outputs.write(report_files(metrics))
    print(format_table(metrics))
