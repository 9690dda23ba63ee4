"""Times jaxrot and MMRotate 0.3.4 in turn on the CPU, each row and side in a process of its own.

    python -m benchmarks.speed --peer=PEER/bin/python --data=DIR --peer-results=peer.json
    python -m benchmarks.speed --peer-results=peer.json --only=redet_train    # our side again, while tuning

benchmarks/parity/install_peer.sh installs the peer. DIR holds dota/train/{images,labelTxt} for `tiling` and
scoring/{labelTxt,detections} for `score`. The status is 1 if a process failed, whatever the targets say.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.options import add_only, interpreter
from benchmarks.speed.rows import ROWS, Measured, Row, format_results
from benchmarks.speed.timing import Result, WorkerError, ask, format_seconds, hardware
from jaxrot.cli.launch import HUGE_PAGES

_OURS, _THEIRS, _THEIR_FILES = (f"benchmarks.speed.{name}" for name in ("ours", "theirs", "their_files"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=interpreter, metavar="PYTHON", help="MMRotate's Python")
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument(
        "--ours",
        type=interpreter,
        action="extend",
        nargs="+",
        metavar="PYTHON",
        help="the first is judged (default: this one)",
    )
    parser.add_argument(
        "--devkit", type=Path, metavar="DIR", help="DOTA_devkit, with polyiou built for the peer's Python"
    )
    parser.add_argument(
        "--peer-results", type=Path, metavar="FILE", help="keeps the peer's rows; those in it are not run again"
    )
    parser.add_argument(
        "--small", action="store_true", help="narrow networks and few boxes: proves the script, no more"
    )
    add_only(parser, ROWS)
    args = parser.parse_args()
    args.ours = args.ours or [sys.executable]
    for name in args.only:
        if (folder := ROWS[name].folder) and not (args.data and (args.data / folder).is_dir()):
            parser.error(f"the row {name} needs --data=DIR with a folder {folder}; or leave it out with --only")
    return args


class Comparison:
    """Runs rows. A failure is reported and costs only its own cell."""

    def __init__(self, args: argparse.Namespace, cache: str) -> None:
        self.args, self.failed, self.reused = args, False, []
        # The cache starts empty, so that the time and memory of compiling are the same in every run.
        self.env = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "JAXROT_CACHE": cache}
        file = args.peer_results
        self._kept = json.loads(file.read_text(encoding="utf-8")) if file and file.exists() else {}

    def measure(self, name: str) -> Measured:
        row, devkit = ROWS[name], self.args.devkit
        inputs = {"folder": str((self.args.data / row.folder).resolve())} if row.folder else {"small": self.args.small}
        arguments = row.arguments | inputs
        ours = [self._ask(python, _OURS, row.task, arguments) for python in self.args.ours]
        if name == "score":
            arguments["devkit"] = devkit and str(devkit.resolve())
            row = _score_row(row, bool(devkit))
        theirs = self.ask_peer(name, _THEIR_FILES if row.folder else _THEIRS, row.task, arguments)
        return Measured(row._replace(target=None) if self.args.small else row, ours, theirs)

    def ask_peer(self, name: str, module: str, task: str, arguments: Result) -> Result | None:
        key = json.dumps([task, arguments, hardware()])
        if key in self._kept:
            self.reused.append(name)
        elif self.args.peer and (result := self._ask(self.args.peer, module, task, arguments)):
            self._kept[key] = result
            if self.args.peer_results:
                self.args.peer_results.write_text(json.dumps(self._kept, indent=1), encoding="utf-8")
        return self._kept.get(key)

    def _ask(self, python: str, module: str, task: str, arguments: Result) -> Result | None:
        try:
            result = ask(python, module, task, arguments, env=self.env | (HUGE_PAGES if module == _OURS else {}))
        except WorkerError as error:
            print(error, file=sys.stderr)
            self.failed = True
            return None
        result.setdefault("seconds", result["process_seconds"])
        if "check" in result:
            print(
                f"{python} {task} {arguments}: {format_seconds(result['seconds'])}, {result['check']}", file=sys.stderr
            )
        return result


def _score_row(row: Row, devkit: bool) -> Row:
    """The target is set against DOTA_devkit, so it says nothing about another peer."""
    if devkit:
        return row._replace(title=f"{row.title} (peer: DOTA_devkit)")
    return row._replace(title=f"{row.title} (peer: MMRotate's `eval_rbbox_map`)", target=None)


def main() -> int:
    args, load = parse_arguments(), os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as cache:
        comparison = Comparison(args, cache)
        versions = [ask(python, _OURS, "versions", {}) for python in args.ours]
        rate = ask(args.ours[0], _OURS, "floor", {"small": args.small}, env=comparison.env)["rate"]
        measured = [comparison.measure(name) for name in args.only]
        reused = ", ".join(comparison.reused)
        peer = comparison.ask_peer("versions", _THEIRS, "versions", {})
    print(format_results(measured, [f"Python {v['python']}, JAX {v['jax']}" for v in versions], rate))
    print(f"\n{hardware()}; load {load:.1f} at the start. Matrix products reach {rate / 1e9:.0f} GFLOP/s.")
    if peer:
        print(f"Peer: {peer['text']}." + (f" From an earlier run: {reused}." if reused else ""))
    if args.small:
        print("--small: these are not the sizes that the rows name.")
    return int(comparison.failed)


if __name__ == "__main__":
    sys.exit(main())
