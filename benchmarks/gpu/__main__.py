"""Checks and times full-size ReBiDet + SA³ + EAS on one GPU. It needs no data, weights, TensorFlow or rasterio.

    python -m benchmarks.gpu --out=DIR            # stops after 9.5 minutes at the latest
    python -m benchmarks.gpu --out=DIR --small    # proves the command on a CPU

DIR gets report.md, results.json and the profiles, anew after each part. The status is 1 if a part failed, was not
reached or gave wrong answers, whatever the speeds are.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from benchmarks.gpu import report
from benchmarks.speed.options import add_only, interpreter
from benchmarks.speed.timing import Result, WorkerError, ask, hardware

PARTS = ("throughput", "baseline", "training", "numerics", "stages")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/gpu-check"), metavar="DIR", help="(default: %(default)s)"
    )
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
    args = parser.parse_args()
    args.batch = args.batch or (2 if args.small else 4)
    return args


def run_part(name: str, args: argparse.Namespace, deadline: float) -> Result:
    """Each part has a process, and so the GPU's memory, to itself."""
    settings = {"small": args.small, "batch": args.batch, "dtype": args.dtype}
    one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    if args.small:
        one_gpu["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

    def ours(task: str, **env: str) -> Result:
        arguments, left = settings | {"out": args.out.resolve()}, deadline - time.monotonic()
        return ask(sys.executable, "benchmarks.gpu.worker", task, arguments, env=one_gpu | env, timeout=left)

    if name == "baseline":
        left = deadline - time.monotonic()
        return ask(args.baseline, "benchmarks.gpu.baseline", name, settings, env=one_gpu, timeout=left)
    if name == "numerics":
        ours("reference", JAX_PLATFORMS="cpu")
    return ours(name)


def main() -> int:
    args, start = parse_arguments(), time.monotonic()
    args.out.mkdir(parents=True, exist_ok=True)
    title = f"{'A narrow network' if args.small else 'ReBiDet + SA³ + EAS'}, {args.dtype}, batch {args.batch}"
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
        text = "\n\n".join(
            [f"{title}. Host: {hardware()}.", *sections, f"{ending} It took {time.monotonic() - start:.0f} s."]
        )
        (args.out / "report.md").write_text(text + "\n", encoding="utf-8")
        (args.out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    print(text)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
