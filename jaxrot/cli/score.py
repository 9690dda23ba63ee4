"""`score`: score any detector's result files against label files."""

import argparse
from pathlib import Path

from jaxrot.cli import trained
from jaxrot.evaluation.protocols import PROTOCOLS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", type=Path, required=True, metavar="DIR", help="DOTA text or XML labels, one per image"
    )
    parser.add_argument(
        "--detections", type=Path, required=True, metavar="DIR", help="Task1_CLASS.txt or Task2_CLASS.txt files"
    )
    parser.add_argument("--protocol", choices=list(PROTOCOLS), default="dota-v1.0", help="(default: %(default)s)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where metrics.json and report.html go")


def run(args: argparse.Namespace) -> None:
    from jaxrot.evaluation.report import write_report
    from jaxrot.evaluation.score import score_files
    from jaxrot.evaluation.table import format_table

    trained.check_out(args.out, args.labels)
    metrics = score_files(args.labels, args.detections, args.protocol)
    print(format_table(metrics))
    write_report(args.out, metrics)
