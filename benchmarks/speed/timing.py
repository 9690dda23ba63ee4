"""Clocks and worker processes, for Linux. Every interpreter imports this: the standard library only."""

import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]
Result = dict[str, Any]


class WorkerError(Exception):
    """A process failed or ran out of time. The message ends with what it last wrote."""


class Finished(NamedTuple):
    seconds: float  # from start to exit
    peak_gb: float  # resident, of its largest process
    output: str


def sample(work: Callable[[], object], budget: float = 10.0) -> list[float]:
    """The seconds of calls of `work`: three, fewer once `budget` seconds are spent, and more if they are very quick."""
    seconds: list[float] = []
    while not seconds or (
        sum(seconds) < budget and (len(seconds) < 3 or (sum(seconds) < budget / 20 and len(seconds) < 50))
    ):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


def processor_seconds(work: Callable[[], object], repeats: int) -> list[float]:
    """Those of each of `repeats` calls. Other processes on the core add little to them."""
    return timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats)


def median_seconds(work: Callable[[], object], budget: float = 10.0) -> float:
    """The median of `sample`, after a call that is not counted."""
    work()
    return statistics.median(sample(work, budget))


def run(command: Sequence[object], env: dict[str, str] | None = None, timeout: float = 3600) -> Finished:
    """Runs a command in the repository's root, with `env` added to the environment.

    A child's peak memory starts from its parent's, so a process that calls this should import nothing heavy.
    """
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=ROOT, env=os.environ | (env or {}), stdout=out, stderr=errors)
        timer = threading.Timer(timeout, process.kill)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        timer.cancel()
        out.seek(0)
        errors.seek(0)
        if status or seconds >= timeout:
            cause = "ran out of time" if seconds >= timeout else f"ended with status {process.returncode}"
            raise WorkerError(f"{' '.join(words)} {cause}:\n{errors.read()[-3000:]}")
        return Finished(seconds, usage.ru_maxrss * 1024 / 1e9, out.read())


def ask(python: object, module: str, task: str, arguments: Result, **options: Any) -> Result:
    """Runs one task of a module that calls `serve`, in a process of its own. `options` are those of `run`."""
    finished = run([python, "-W", "ignore", "-m", module, task, json.dumps(arguments, default=str)], **options)
    whole = {"process_seconds": finished.seconds, "peak_gb": finished.peak_gb}
    return whole | json.loads(finished.output.splitlines()[-1])


def serve(words: Sequence[str], *tasks: Callable[..., Result]) -> None:
    """The other end of `ask`: `words` are a task's name and its arguments in JSON. The result is the last line."""
    name, arguments = words
    result = {task.__name__: task for task in tasks}[name](**json.loads(arguments))
    print("\n" + json.dumps(result, default=float))


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), os.uname().machine
    )
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GB"


def format_seconds(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"
