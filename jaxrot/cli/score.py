"""`score`: score any detector's result files against label files."""

import argparse
from pathlib import Path

from jaxrot.evaluation.protocols import PROTOCOLS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", type=Path, required=True, metavar="DIR", help="DOTA text or XML labels, one per image"
    )
    parser.add_argument(
        "--detections", type=Path, required=True, metavar="DIR", help="Task1_CLASS.txt or Task2_CLASS.txt files"
    )
    parser.add_argument("--protocol", choices=list(PROTOCOLS), help="(default: as the labels imply, else dota-v1.0)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where metrics.json and report.html go")


def run(args: argparse.Namespace) -> None:
    from jaxrot.evaluation.score import score_files
    from jaxrot.outputs import Origin, Outputs
    from jaxrot.outputs.places import check_not_a_model, check_out
    from jaxrot.reports.report import REPORT_FILES, report_files
    from jaxrot.reports.table import format_table

    check_out(args.out, args.labels)
    check_not_a_model(args.out)
    outputs = Outputs(args.out, Origin("score", args.detections))
    outputs.check(REPORT_FILES)
    metrics = score_files(args.labels, args.detections, args.protocol)
    outputs.write(report_files(metrics))
    print(format_table(metrics))
