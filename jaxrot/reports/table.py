"""Tables as text, and the per-class one that `train`, `evaluate` and `score` print."""

from collections.abc import Iterable, Sequence
from typing import Any

COLUMNS = {
    "ap50": "AP50",
    "ap75": "AP75",
    "map": "mAP",
    "ap50_all_point": "AP50*",
    "ap75_all_point": "AP75*",
    "map_all_point": "mAP*",
}
_HEADING_COLUMNS = {"heading_within_30": "front", "heading_median_error": "error"}


def align(rows: Sequence[Sequence[str]], between: str = "  ", text_columns: int = 1) -> list[str]:
    """A line for each row, in columns of one width. The first `text_columns` are flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if index < text_columns else str.rjust for index in range(len(widths))]
    return [between.join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows]


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table whose source is aligned too. The cells are Markdown already."""
    cells = [header, ["---"] * len(header), *(list(map(str, row)) for row in rows)]
    return "\n".join(f"| {line} |" for line in align(cells, " | ", len(header)))


def describe_run(metrics: dict[str, Any]) -> str:
    """What was scored, and by which rules."""
    split = f"{metrics['split']}, " if metrics.get("split") else ""
    step = f", step {metrics['step']}" if metrics.get("step") is not None else ""
    task = "horizontal boxes (Task 2)" if metrics["task"] == 2 else "oriented boxes (Task 1)"
    return f"{split}{metrics['scenes']} scenes{step}, {task}. Protocol {metrics['protocol']}: {metrics['rules']}."


def format_figure(value: float | None, key: str = "") -> str:
    """A figure from 0 to 1 or, by its `key`, an angle. A dash where there was nothing to find."""
    return "-" if value is None else f"{value:.1f}°" if key == "heading_median_error" else f"{value:.4f}"


def columns_of(metrics: dict[str, Any]) -> dict[str, str]:
    """The title of each figure in the table by class, by its key."""
    return COLUMNS | {key: title for key, title in _HEADING_COLUMNS.items() if key in metrics}


def explain_columns(metrics: dict[str, Any]) -> list[str]:
    headings = "front: the share of the objects found at IoU 0.5 whose heading is within 30°. error: its median error."
    aps = "11-point AP; * all-point AP. mAP is the mean over IoU 0.50:0.05:0.95."
    return [aps] if columns_of(metrics) == COLUMNS else [aps, headings]


def format_table(metrics: dict[str, Any]) -> str:
    """The figures of metrics.json as text, with the protocol above them and every warning below."""
    rows = [("class", "objects", "found", *columns_of(metrics).values(), "cut", "counted")]
    for name, figures in [*metrics["per_class"].items(), ("mean", metrics)]:
        cut = "" if figures is metrics else f"{metrics['min_scores'][name]:.2f}"
        counted = sum(row["counted"] for row in (metrics["per_class"].values() if figures is metrics else [figures]))
        name = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
        counts = f"{figures['objects']:,}", f"{figures['detections']:,}"
        rows.append(
            (name, *counts, *(format_figure(figures[key], key) for key in columns_of(metrics)), cut, f"{counted:,}")
        )
    lines = align(rows)
    rule = "-" * len(lines[0])
    notes = [*explain_columns(metrics), "counted: the detections from the class's score cut up."]
    notes += [f"WARNING: {warning}" for warning in metrics["warnings"]]
    return "\n".join([describe_run(metrics), lines[0], rule, *lines[1:-1], rule, lines[-1], *notes])
