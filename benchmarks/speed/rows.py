"""The rows of the comparison, their targets, and the table that judges them."""

from typing import Any, NamedTuple

from benchmarks.speed.timing import Result, format_seconds, verdict
from jaxrot.reports.table import markdown_table

OUTSIDE_OPS_TARGET = 1.3  # against a network's time outside mmcv's serial operators


class Row(NamedTuple):
    title: str
    task: str  # the function of that name on each side
    arguments: dict[str, Any]
    target: float | None  # the peer's time over ours
    folder: str = ""  # under --data
    no_more_memory: bool = False


ROWS = {
    "redet_predict": Row("ReDet, predict a tile", "predict", {"model": "redet"}, 2.5),
    "redet_train": Row("ReDet, training step", "train", {"model": "redet"}, 2, no_more_memory=True),
    "retinanet_predict": Row("RetinaNet-R50, predict a tile", "predict", {"model": "retinanet"}, 2),
    "retinanet_train": Row("RetinaNet-R50, training step", "train", {"model": "retinanet"}, 6),
    "iou": Row("Rotated IoU, 2,000 × 2,000", "iou", {"count": 2000}, 200),
    "nms": Row("Rotated NMS, 2,000 boxes", "nms", {"count": 2000}, 20),
    "nms_large": Row("Rotated NMS, 20,000 boxes", "nms", {"count": 20_000}, 20),
    "score": Row("`score`, ten thresholds, whole process", "score", {}, 25, "scoring"),
    "tiling": Row("Tiling, start-up aside", "tiling", {}, 2, "dota"),
}


class Measured(NamedTuple):
    row: Row
    ours: list[Result | None]  # one for each interpreter; None if it failed
    theirs: Result | None


def misses(row: Row, ours: Result, theirs: Result) -> list[str]:
    """The targets that `ours` does not meet."""
    met = {
        "time": theirs["seconds"] >= (row.target or 0) * ours["seconds"],
        "outside ops": theirs.get("outside_ops", float("inf")) >= OUTSIDE_OPS_TARGET * ours["seconds"],
        "memory": not row.no_more_memory or ours["peak_gb"] <= theirs["peak_gb"],
    }
    return [name for name, holds in met.items() if not holds]


def format_results(measured: list[Measured], interpreters: list[str], matmul_rate: float) -> str:
    """Ratios and verdicts are the first interpreter's."""
    header = ["Work", *interpreters, "Peer", "Ratio", "Target", "Peer outside mmcv's ops"]
    header += [f"Ratio (target {OUTSIDE_OPS_TARGET}×)", "Floor", "Peak GB, ours / peer", "Met"]
    return markdown_table(header, (_cells(*entry, matmul_rate) for entry in measured))


def _cells(row: Row, all_ours: list[Result | None], theirs: Result | None, matmul_rate: float) -> list[str]:
    ours = all_ours[0]

    def against(key: str) -> list[str]:
        if not theirs or key not in theirs:
            return ["", ""]
        return [format_seconds(theirs[key]), f"{theirs[key] / ours['seconds']:.2f}×" if ours else ""]

    met = "not judged"
    if ours and theirs and row.target:
        missed = misses(row, ours, theirs)
        met = f"{verdict(not missed)} {', '.join(missed)}".strip()
    return [
        row.title,
        *(format_seconds(result["seconds"]) if result else "failed" for result in all_ours),
        *against("seconds"),
        f"{row.target:g}×" if row.target else "",
        *against("outside_ops"),
        format_seconds(ours["flops"] / matmul_rate) if ours and "flops" in ours else "",
        " / ".join(f"{result['peak_gb']:.2f}" if result else "–" for result in (ours, theirs)),
        met,
    ]
