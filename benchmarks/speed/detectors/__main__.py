"""Times converted detectors against MMRotate on one core, by processor time: predicting a tile, and a training step.

    python -m benchmarks.speed.detectors --peer=PEER/bin/python --out=DIR --only=oriented_rcnn,csl

Any case of benchmarks/parity/cases.py will do, given a peer of its line. DIR keeps MMRotate's weights and times, so
that running this again times only our side.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.parity.cases import FULL
from benchmarks.speed import workloads
from benchmarks.speed.options import add_only, interpreter
from benchmarks.speed.timing import Result, WorkerError, ask, format_seconds, hardware
from jaxrot.cli.launch import HUGE_PAGES
from jaxrot.reports.table import markdown_table

_HEADER = ["Detector", "Work", "jaxrot", "MMRotate", "Ratio", "Outside mmcv's ops", "Ratio", "Detections"]
_WORK = ("predict", "train")
_CPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def compare(name: str, args: argparse.Namespace) -> tuple[Result, Result]:
    """Our result, and the peer's."""
    kept, checkpoint = (args.out.resolve() / f"{name}-{args.size}{suffix}" for suffix in (".json", ".pth"))
    arguments = {"name": name, "size": args.size, "repeats": args.repeats, "checkpoint": checkpoint}
    if not kept.exists():
        theirs = ask(args.peer, f"{__package__}.theirs", "detector", arguments, env=_CPU)
        kept.write_text(json.dumps(theirs, indent=1), encoding="utf-8")
    # A process for each, as both programs in one would need much more memory.
    ours = {work: ask(args.ours, f"{__package__}.ours", work, arguments, env=_CPU | HUGE_PAGES) for work in _WORK}
    return ours, json.loads(kept.read_text(encoding="utf-8"))


def lines(name: str, ours: Result, theirs: Result) -> Iterator[list[str]]:
    for work in _WORK:
        own, times = ours[work]["seconds"], (theirs[work][key] for key in ("seconds", "outside_ops"))
        against = [cell for seconds in times for cell in (format_seconds(seconds), f"{seconds / own:.2f}×")]
        found = f"{ours[work]['detections']} / {theirs['detections']}" if work == "predict" else ""
        yield [name, work, format_seconds(own), *against, found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, type=interpreter, metavar="PYTHON", help="MMRotate's Python")
    parser.add_argument(
        "--ours", type=interpreter, default=sys.executable, metavar="PYTHON", help="(default: this one)"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--size", type=int, default=workloads.TILE, help="of the tile (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=1, help="the calls that are timed, after one that is not")
    add_only(parser, FULL)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    table, failures = [], []
    for name in args.only:
        try:
            table += lines(name, *compare(name, args))
        except WorkerError as error:
            failures.append(f"{name}, which needs MMRotate {FULL[name].line}: {error}")
    print(f"{markdown_table(_HEADER, table)}\n\n{hardware()}. A tile of {args.size} pixels a side.")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
