"""Times the losses, the loader, start-up, and every command and public function at three sizes.

    python -m benchmarks.speed.interfaces --workdir=runs/rebidet_sa3_eas-demo --data=DIR

The work directory is that of a trained demo, and is only read. DIR holds dota/train, as for benchmarks.speed.
Compiled programs are kept in the usual cache, so a second run is much shorter than the first.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.speed.interfaces.growth import Growth, Target, format_growth, format_targets, three_sizes
from benchmarks.speed.options import add_only
from benchmarks.speed.timing import (
    ROOT,
    Finished,
    Result,
    WorkerError,
    ask,
    format_seconds,
    hardware,
    median_seconds,
    run,
)
from benchmarks.speed.workloads import OBJECTS
from data_pipeline.cache import cache_dir
from jaxrot.cli.launch import HUGE_PAGES

GROUPS = ("losses", "loader", "start", "recompiling", "functions", "detector", "step", "score", "commands")
_NEEDS = {"loader": "data", "recompiling": "workdir", "detector": "workdir", "commands": "workdir"}
_SCENES, _DETECTIONS = 50, 75_000


class Groups:
    """Each public method is one of `GROUPS`, and yields its rows."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self._small, self._scratch = args.small, scratch
        self._workdir, self._data = (path and path.resolve() for path in (args.workdir, args.data))
        compiled = str(cache_dir("benchmarks").resolve())
        self._env = {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": compiled, **HUGE_PAGES}

    def losses(self) -> Iterator[Target]:
        for title, name in (("EAS", "rebidet_sa3_eas"), ("The constraint loss", "retinanet_constraint")):
            times = self._probe("loss_share", name=name, small=self._small)
            share = times["loss"] / times["step"]
            measured = f"{share:.3%} ({format_seconds(times['loss'])} of {format_seconds(times['step'])})"
            yield Target(f"{title} with its gradient, in a step of `{name}`", measured, "under 2%", share < 0.02)

    def loader(self) -> Iterator[Target]:
        rate = self._probe("loader_rate", folder=self._data / "dota", small=self._small)["rate"]
        yield Target("The loader, 1024² tiles", f"{rate:.0f} tiles/s per core", "25 or more", rate >= 25)

    def start(self) -> Iterator[Target]:
        commands = ([], *([name] for name in ("train", "evaluate", "predict", "score", "inspect", "convert", "export")))
        slowest = max(median_seconds(lambda words=words: self._command(*words, "--help"), 1) for words in commands)
        yield Target("`--help`, the slowest command's", format_seconds(slowest), "under 1 s", slowest < 1)

        workdir, image = self._scratch / "full-size", self._scratch / "small.png"
        self._probe("write_model", workdir=workdir, image=image, small=self._small)
        self._command("predict", f"--workdir={workdir}", self._out(), image)
        again = self._command("predict", f"--workdir={workdir}", self._out(), image)
        measured = f"{format_seconds(again.seconds)}, {again.peak_gb:.2f} GB"
        yield Target(
            "A repeated `predict` on a small image, full-size model", measured, "under 10 s", again.seconds < 10
        )

    def recompiling(self) -> Iterator[Target]:
        counts = self._probe("recompilations", workdir=self._workdir)
        measured = f"{counts['later']} (the first image: {counts['first']})"
        yield Target("Compilations for images of new sizes", measured, "0", counts["first"] > 0 and not counts["later"])

    def functions(self) -> Iterator[Growth]:
        return (Growth(*row) for row in self._probe("arrays", "functions", small=self._small)["rows"])

    def detector(self) -> Iterator[Growth]:
        rows = self._probe("detector", "functions", workdir=self._workdir, small=self._small)["rows"]
        return (Growth(*row) for row in rows)

    def step(self) -> Iterator[Growth]:
        sizes = three_sizes(1 if self._small else OBJECTS)
        results = [self._probe("step_growth", objects=size) for size in sizes]
        seconds, megabytes = zip(*((result["seconds"], 1e3 * result["peak_gb"]) for result in results), strict=True)
        yield Growth("The demo's training step", "objects a tile", sizes, list(seconds), list(megabytes))

    def score(self) -> Iterator[Growth]:
        folder, sizes = self._scratch / "scored", three_sizes(150 if self._small else _DETECTIONS)
        self._probe("write_scored", folder=folder, sizes=sorted(set(sizes)))

        def flags(size: int) -> list:
            return [f"--labels={folder}/{size}/labelTxt", f"--detections={folder}/{size}/detections", self._out()]

        yield self._growth("score", flags, sizes, "detections")

    def commands(self) -> Iterator[Growth | Target]:
        folder, sizes = self._scratch / "scenes", [5, 5, 10] if self._small else three_sizes(_SCENES)
        self._probe("write_datasets", folder=folder, sizes=sorted(set(sizes)))
        model = f"--workdir={self._workdir}"
        one_step = ["--config=rebidet_sa3_eas:demo", "--config.train.steps=1", "--config.model.rpn.ratios=0.5,1,2"]
        commands: dict[str, Callable[[int], list]] = {
            "inspect": lambda size: [f"--data={folder}/{size}", self._out()],
            "train": lambda size: [*one_step, f"--data={folder}/{size}", self._out("workdir")],
            "evaluate": lambda size: [model, f"--data={folder}/{size}", self._out()],
            "predict": lambda size: [model, self._out(), f"{folder}/{size}/val/images"],
        }
        for name, flags in commands.items():
            if name in ("train", "evaluate"):  # compiles, for `predict` too
                self._command(name, *flags(sizes[0]))
            yield self._growth(name, flags, sizes, "scenes, a fifth of them for validation")
        export = self._command("export", model, self._out())
        yield Target("`export` of the demo", f"{format_seconds(export.seconds)}, {export.peak_gb:.2f} GB")

    def _growth(self, command: str, flags: Callable[[int], list], sizes: list[int], unit: str) -> Growth:
        runs = [self._command(command, *flags(size)) for size in sizes]
        return Growth(f"`{command}`", unit, sizes, [r.seconds for r in runs], [1e3 * r.peak_gb for r in runs])

    def _out(self, flag: str = "out") -> str:
        return f"--{flag}={tempfile.mkdtemp(dir=self._scratch)}/new"

    def _environment(self) -> dict[str, str]:
        """Compiled programs are shared, but no process finds its tiles already cut."""
        return self._env | {"JAXROT_CACHE": tempfile.mkdtemp(dir=self._scratch)}

    def _command(self, *words: object) -> Finished:
        return run([sys.executable, ROOT / "run.py", *words], self._environment())

    def _probe(self, task: str, module: str = "probes", **arguments: object) -> Result:
        return ask(sys.executable, f"benchmarks.speed.interfaces.{module}", task, arguments, env=self._environment())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workdir", type=Path, metavar="DIR")
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument(
        "--small", action="store_true", help="narrow networks and tiny inputs: proves the script, no more"
    )
    add_only(parser, GROUPS)
    args = parser.parse_args()
    for name in args.only:
        if name in _NEEDS and not getattr(args, _NEEDS[name]):
            parser.error(f"{name} needs --{_NEEDS[name]}; or leave it out with --only")

    rows, failed, load = [], False, os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as scratch:
        groups = Groups(args, Path(scratch))
        for name in args.only:
            print(f"Timing {name}", file=sys.stderr)
            try:
                rows.extend(getattr(groups, name)())
            except WorkerError as error:
                print(error, file=sys.stderr)
                failed = True
    for kind, format_rows in ((Target, format_targets), (Growth, format_growth)):
        if chosen := [row for row in rows if isinstance(row, kind)]:
            print(format_rows(chosen), end="\n\n")
    versions = ask(sys.executable, "benchmarks.speed.ours", "versions", {})
    print(f"{hardware()}; load {load:.1f} at the start. Python {versions['python']}, JAX {versions['jax']}.")
    if args.small:
        print("--small: these are not the sizes that the targets are for.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
