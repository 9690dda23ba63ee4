"""Checks of `train` that take too long for the test suite. They need Linux, and `network` needs strace.

    python benchmarks/robustness.py kills      # SIGKILL at random moments, then compare with an unbroken run
    python benchmarks/robustness.py memory     # resident memory over 5,000 steps
    python benchmarks/robustness.py network    # the network calls of train, evaluate and predict

Each runs the real command, with the smallest real model, on generated scenes. The status is 1 if a check fails.
"""

import argparse
import collections
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from jaxrot.checkpoints.workdir import Workdir  # noqa: E402

MOMENTS = ("tiling", "starting", "training", "saving", "evaluating")  # of each broken run, in this order
KILL_STEPS, KILL_CHECKPOINT_EVERY = 60, 10
# When TFDS imports urllib3, that binds a socket to ::1 and closes it, to learn whether the system has IPv6.
IPV6_PROBE = re.compile(r'bind\(.*sin6_port=htons\(0\).*"::1"')
FLAT = 0.02  # the largest growth of memory, as a share, that counts as none


class Run:
    """One work directory with its own tile cache. The scenes and the compiled programs are shared."""

    def __init__(self, scratch: Path, name: str, **train: int) -> None:
        self.data, self.folder = scratch / "data", scratch / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.workdir, self.tiles = Workdir(self.folder / "run"), self.folder / "cache/tiles"
        self.train = [
            f"--config={ROOT / 'tests/fixtures/tiny.py'}",
            "--config.data.generated_scenes=20",
            f"--data={self.data}",
            f"--workdir={self.workdir.path}",
            *(f"--config.train.{key}={value}" for key, value in train.items()),
        ]
        self._started = 0.0
        self._environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAXROT_CACHE": str(self.tiles.parent),
            "JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled"),
        }

    def start(self, words: list[str], under: tuple[str, ...] = ()) -> subprocess.Popen:
        self._started = time.time()
        with (self.folder / "output.txt").open("w") as output:
            command = [*under, sys.executable, str(ROOT / "run.py"), *words]
            return subprocess.Popen(command, env=self._environment, stdout=output, stderr=output)

    def finish(self, process: subprocess.Popen) -> None:
        if process.wait():
            sys.exit(f"The command failed:\n{(self.folder / 'output.txt').read_text()}")

    def step(self) -> int:
        log = self.workdir.read_log()
        return log[-1]["step"] if log else 0

    def is_tiling(self) -> bool:
        return self._has_partial(self.tiles)

    def is_saving(self) -> bool:
        return self._has_partial(self.workdir.checkpoints)

    def _has_partial(self, folder: Path) -> bool:
        """Whether the latest process has a half-written folder there. An earlier one may have left its own."""
        try:
            return any(path.stat().st_mtime > self._started for path in folder.glob("*.partial"))
        except FileNotFoundError:
            return False

    def result(self) -> tuple:
        """The final state's bytes, every logged step with its loss, and the scores."""
        import jax

        from jaxrot.checkpoints.saved_steps import latest_checkpoint

        checkpoint = latest_checkpoint(self.workdir)
        assert checkpoint is not None
        state = [value.tobytes() for value in jax.tree.leaves(checkpoint.read("params", "batch_stats", "optimizer"))]
        log = [(line["step"], line["loss"]) for line in self.workdir.read_log()]
        return state, log, self.workdir.metrics.read_bytes()


def kills(scratch: Path, args: argparse.Namespace) -> bool:
    """A kill is survived if the run that it hit ends with the unbroken run's weights, moments, log and scores."""
    settings = {"steps": KILL_STEPS, "checkpoint_every": KILL_CHECKPOINT_EVERY}
    unbroken = Run(scratch, "unbroken", **settings)
    unbroken.finish(unbroken.start(unbroken.train))
    expected = unbroken.result()

    draw, hits, survived = random.Random(args.seed), collections.Counter[str](), 0
    for number in range(args.runs):
        run = Run(scratch, f"broken-{number}", **settings)
        moments = [_kill(run, moment, draw) for moment in MOMENTS]
        same = run.start(run.train).wait() == 0 and run.result() == expected
        print(f"Run {number}: killed while {', '.join(moments)}: {'identical' if same else 'DIFFERENT'}", flush=True)
        hits.update(moments)
        survived += same * len(moments)
    print(f"{survived} of {hits.total()} kills survived: {dict(hits)}")
    return survived == hits.total()


def _kill(run: Run, moment: str, draw: random.Random) -> str:
    """Starts the run and kills it at a random time within `moment`. Returns what it was found to have been doing."""
    step = draw.randint(2, KILL_STEPS // 2)
    cues: dict[str, tuple[Callable[[], bool], float]] = {  # what to wait for, and the longest further wait
        "tiling": (run.is_tiling, 0.5),
        "starting": (lambda: True, 10.0),
        "training": (lambda: run.step() >= step, 0.05),
        "saving": (lambda: run.step() > KILL_STEPS // 2 and run.is_saving(), 0.3),
        "evaluating": (lambda: KILL_STEPS in run.workdir.steps(), 2.0),
    }
    cue, longest = cues[moment]
    process = run.start(run.train)
    while process.poll() is None and not cue():
        time.sleep(0.02)
    time.sleep(draw.uniform(0, longest))
    if process.poll() is not None:
        run.finish(process)
        sys.exit(f"The run ended before it could be killed while {moment}.")
    process.kill()
    process.wait()
    if run.is_tiling() or run.is_saving():
        return "tiling" if run.is_tiling() else "saving"
    return "evaluating" if KILL_STEPS in run.workdir.steps() else "training" if run.step() else "starting"


def memory(scratch: Path, args: argparse.Namespace) -> bool:
    """Compares the run's second fifth with its last: the first holds compilation and the allocators' growth."""
    run = Run(scratch, "memory", steps=args.steps, log_every=50, checkpoint_every=args.steps // 20)
    process, fifths = run.start(run.train), collections.defaultdict(list)
    while process.poll() is None and (step := run.step()) < args.steps:
        if step:
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            fifths[5 * step // args.steps].append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        time.sleep(0.5)
    run.finish(process)
    means = [sum(fifths[fifth]) / len(fifths[fifth]) for fifth in range(5)]
    print(f"Mean resident MB in each fifth of {args.steps} steps:", ", ".join(f"{mean:.0f}" for mean in means))
    return means[-1] <= (1 + FLAT) * means[1]


def network(scratch: Path, args: argparse.Namespace) -> bool:
    """Traces every thread and child, from an empty tile cache. strace makes any `connect` or `bind` fail."""
    run, calls = Run(scratch, "network", steps=3), "connect,bind,listen,sendto,sendmsg,sendmmsg"
    workdir = f"--workdir={run.workdir.path}"
    commands = {
        "train": run.train,
        "evaluate": [workdir, f"--data={run.data}"],
        "predict": [workdir, f"--out={run.folder / 'found'}", str(run.data / "val/images")],
    }
    clean = True
    for name, words in commands.items():
        trace = run.folder / f"{name}.strace"
        strace = ("strace", "-f", f"-o{trace}", f"-etrace=execve,{calls}", "-einject=connect,bind:error=ENETUNREACH")
        run.finish(run.start([name, *words], strace))
        lines = trace.read_text().splitlines()
        assert any("execve" in line for line in lines), "strace recorded nothing."
        found = [line for line in lines if re.search(r"AF_INET|\blisten\(", line) and not IPV6_PROBE.search(line)]
        print(f"{name}: {len(found)} network calls, loopback included", *found, sep="\n  ")
        clean &= not found
    return clean


def main() -> int:
    checks = {"kills": kills, "memory": memory, "network": network}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--scratch", type=Path, help="keep the runs and the compiled programs here")
    parser.add_argument("--runs", type=int, default=4, help="kills: broken runs, each killed five times")
    parser.add_argument("--seed", type=int, default=0, help="kills: of the moments")
    parser.add_argument("--steps", type=int, default=5000, help="memory: the run's length")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        return 0 if checks[args.check]((args.scratch or Path(temporary)).resolve(), args) else 1


if __name__ == "__main__":
    sys.exit(main())
