"""The check's results as Markdown."""

from collections.abc import Iterator

from benchmarks.speed.timing import Result, format_seconds, verdict
from jaxrot.reports.table import markdown_table

TARGETS = {"train": 100, "predict": 250}  # tiles a second, on one H100
BASELINE_TARGET = 2
# NVIDIA's published dense bfloat16 peaks, in TFLOP/s, by the name that JAX gives the device.
PEAKS = {"NVIDIA H100 80GB HBM3": 989.0, "NVIDIA H100 PCIe": 756.0, "NVIDIA H200": 989.0}


def faults(results: dict[str, Result]) -> list[str]:
    """Wrong answers. Missing a speed target is not one."""
    rows = results.get("numerics", {}).get("rows", [])
    found = [f"{name} differs from the CPU's" for name, error, tolerance in rows if not error <= tolerance]
    if run := results.get("training"):
        found += [] if run["last"] < run["first"] else ["the loss did not fall"]
        found += [] if run["saved"] else ["the last checkpoint is missing"]
    return found


def sections(results: dict[str, Result], peak_tflops: float | None, judged: bool) -> Iterator[str]:
    """A paragraph or a table for each part that has a result. Speeds meet their targets only if `judged`."""
    baseline = results.get("baseline", {})
    if speed := results.get("throughput"):
        yield _speeds(speed, baseline, peak_tflops or PEAKS.get(speed["device"]), judged)
        yield f"{speed['device']}, JAX {speed['jax']}. Matrix products reach {speed['matmul'] / 1e12:.3g} TFLOP/s."
        for name in TARGETS:
            rows = [(f"`{operation[:80]}`", format_seconds(seconds)) for operation, seconds in speed[name]["profile"]]
            yield markdown_table([f"Dearest operations: {name}", "In a batch"], rows)
    if "skipped" in baseline:
        yield f"The baseline was skipped: {baseline['skipped']}."
    elif baseline:
        rates = f"trains {baseline['train']:.1f} and predicts {baseline['predict']:.1f} tiles/s"
        yield f"The baseline, Faster R-CNN R50-FPN ({baseline['versions']}), {rates}."
    if "stages" in results:
        rows = [(title, format_seconds(seconds)) for title, seconds in results["stages"]["rows"]]
        yield markdown_table(["Stage, compiled alone", "In a batch"], rows)
    if "numerics" in results:
        rows = [(name, f"{x:.2g}", f"{most:g}", verdict(x <= most)) for name, x, most in results["numerics"]["rows"]]
        yield markdown_table(["Against the CPU in float32", "Relative error", "Tolerance", "Met"], rows)
    if run := results.get("training"):
        losses = f"the loss went from {run['first']:.2f} to {run['last']:.2f}"
        yield f"In {run['steps']} steps of the training loop {losses}, at {run['tiles']:.1f} tiles/s."


def _speeds(speed: Result, baseline: Result, peak_tflops: float | None, judged: bool) -> str:
    def cells(name: str) -> list[str]:
        tiles, flops = speed[name]["tiles"], speed[name]["flops"]
        ratio = tiles / baseline[name] if name in baseline else None
        return [
            name,
            f"{tiles:.1f}",
            f"{TARGETS[name]}: {verdict(tiles >= TARGETS[name])}" if judged else "",
            f"{ratio:.2f}×" if ratio else "",
            f"{BASELINE_TARGET}×: {verdict(ratio >= BASELINE_TARGET)}" if ratio and judged else "",
            f"{flops / 1e12:.3g}",
            f"{flops / 1e12 / peak_tflops:.1%}" if peak_tflops else "give --peak-tflops",
            format_seconds(speed[name]["first"]),
        ]

    header = ["Work", "Tiles/s", "H100 target", "Over the baseline", "Target", "TFLOP/s", "Share of peak", "First call"]
    return markdown_table(header, map(cells, TARGETS))
