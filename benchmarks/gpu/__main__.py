"""Checks and times a full-size detector on one GPU, or compiles it for GPUs that are not there.

    python -m benchmarks.gpu --out=DIR                   # stops after 9.5 minutes at the latest
    python -m benchmarks.gpu --out=DIR --small           # proves the command on a CPU
    python -m benchmarks.gpu --out=DIR --compile-only    # needs jax[cuda13], and no GPU

It needs no data, weights, TensorFlow or rasterio. DIR gets report.md and results.json, with the profiles or with
train.hlo and predict.hlo. The status is 1 if a part failed, was not reached or gave wrong answers, or if a compiled
program has a fault, whatever the speeds are.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from benchmarks.gpu import compile_report, report
from benchmarks.gpu.chips import CHIPS
from benchmarks.speed.options import add_only, interpreter
from benchmarks.speed.timing import Result, WorkerError, ask, hardware
from jaxrot.cli import options

PARTS = ("throughput", "baseline", "training", "numerics", "stages")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/gpu-check"), metavar="DIR", help="(default: %(default)s)"
    )
    options.add_config(parser, required=False)
    parser.set_defaults(config="rebidet_sa3_eas")
    parser.add_argument("--small", action="store_true", help="a narrow network on small tiles, on any device")
    parser.add_argument("--batch", type=int, help="tiles in a batch, for the baseline too (default: 4, or 2 if small)")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument(
        "--baseline", type=interpreter, default=sys.executable, metavar="PYTHON", help="one with torchvision"
    )
    parser.add_argument("--peak-tflops", type=float, help="the device's dense peak (known for the H100 and H200)")
    parser.add_argument(
        "--seconds", type=float, default=570, help="the limit of the whole check (default: %(default)s)"
    )
    add_only(parser, PARTS)
    group = parser.add_argument_group("without a GPU")
    group.add_argument("--compile-only", action="store_true", help="compile the programs of `train` and `predict`")
    group.add_argument("--chip", choices=CHIPS, default="h100", help="(default: %(default)s)")
    group.add_argument("--gpus", type=int, default=1, metavar="N", help="each gets the config's batch (default: 1)")
    group.add_argument("--objects", type=int, default=1024, metavar="N", help="slots a tile (default: %(default)s)")
    args = options.parse(parser, sys.argv[1:])
    if min(args.gpus, args.objects) < 1:
        parser.error("--gpus and --objects must be at least 1")
    args.batch = args.batch or (2 if args.small else 4)
    return args


def run_part(name: str, args: argparse.Namespace, deadline: float) -> Result:
    """Each part has a process, and so the GPU's memory, to itself."""
    settings = {"small": args.small, "batch": args.batch, "dtype": args.dtype}
    one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    if args.small:
        one_gpu["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

    own = {"out": args.out.resolve(), "spec": args.config, "overrides": args.overrides}

    def ours(task: str, **env: str) -> Result:
        arguments, left = settings | own, deadline - time.monotonic()
        return ask(sys.executable, "benchmarks.gpu.worker", task, arguments, env=one_gpu | env, timeout=left)

    if name == "baseline":
        left = deadline - time.monotonic()
        return ask(args.baseline, "benchmarks.gpu.baseline", name, settings, env=one_gpu, timeout=left)
    if name == "numerics":
        ours("reference", JAX_PLATFORMS="cpu")
    return ours(name)


def compile_only(args: argparse.Namespace) -> int:
    """Each program has a process, since a fault in the compiler aborts it."""
    shared = {name: getattr(args, name) for name in ("overrides", "small", "chip", "gpus", "objects")}
    shared |= {"spec": args.config, "out": args.out.resolve()}
    # Autotuning runs kernels, so it needs the GPU itself.
    flags = f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}"
    env = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": flags}
    results, problems = {}, []
    for program in ("train", "predict"):
        arguments = shared | {"program": program}
        try:
            found = results[program] = ask(
                sys.executable, "benchmarks.gpu.compile_only", "compile_program", arguments, env=env
            )
            problems += [f"{program} has {fault}" for fault in dict.fromkeys(found["faults"])]
        except WorkerError as error:
            print(error, file=sys.stderr)
            problems.append(f"{program} did not compile")
    title = (
        f"{args.config}{', narrow' * args.small}, compiled for {args.gpus} × {CHIPS[args.chip].name}. Nothing was run."
    )
    ending = f"**Failed: {'; '.join(problems)}.**" if problems else "Passed."
    print(write_report(args.out, [title, *compile_report.sections(results), ending], results))
    return int(bool(problems))


def write_report(out: Path, paragraphs: list[str], results: dict[str, Result]) -> str:
    text = "\n\n".join(paragraphs)
    (out / "report.md").write_text(text + "\n", encoding="utf-8")
    (out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    return text


def measure(args: argparse.Namespace) -> int:
    start = time.monotonic()
    title = f"{args.config}{', narrow' * args.small}, {args.dtype}, batch {args.batch}"
    results, failures = {}, []
    for name in args.only:
        print(f"{time.monotonic() - start:3.0f} s: {name}", file=sys.stderr)
        try:
            results[name] = run_part(name, args, start + args.seconds)
        except WorkerError as error:
            print(error, file=sys.stderr)
            failures.append(f"{name} did not finish")
        problems = failures + report.faults(results)
        sections = report.sections(results, args.peak_tflops, judged=not args.small and args.dtype == "bfloat16")
        ending = f"**Failed: {'; '.join(problems)}.**" if problems else f"Passed: {', '.join(results)}."
        ending += f" It took {time.monotonic() - start:.0f} s."
        text = write_report(args.out, [f"{title}. Host: {hardware()}.", *sections, ending], results)
    print(text)
    return int(bool(problems))


def main() -> int:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    return compile_only(args) if args.compile_only else measure(args)


if __name__ == "__main__":
    sys.exit(main())
