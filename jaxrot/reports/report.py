"""metrics.json, and report.html: one page that needs no other file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from jaxrot.evaluation.metrics import CURVE_RECALLS
from jaxrot.inference.drawing import class_colour
from jaxrot.reports.page import render
from jaxrot.reports.plots import INK, Series, line_chart
from jaxrot.reports.table import columns_of, describe_run, explain_columns, format_figure

REPORT_FILES = ("metrics.json", "report.html")
MATRIX_CLASSES = 20  # more than this cannot be read
SCENE_ROWS = 500
CURVE_POINTS = 300
LOSS_TERMS = ("class", "box")  # the endings of their names in the log
ORANGE = "#e8710a"


class Picture(NamedTuple):
    """A scene, or a crop of one, with boxes drawn on it."""

    caption: str
    source: str  # a data URI
    legend: Sequence[tuple[str, str]] = ()  # (text, colour)
    note: str = ""


def report_files(
    metrics: dict[str, Any], log: Sequence[dict] = (), pictures: Mapping[str, Sequence[Picture]] | None = None
) -> dict[str, str]:
    """The text of both `REPORT_FILES`. `log` holds the lines of train.jsonl, and `pictures` go by section."""
    classes = list(metrics["per_class"])
    worst_first = sorted(metrics["per_scene"].items(), key=lambda row: -row[1]["false_positives"] - row[1]["missed"])
    page = render(
        "report.html",
        title="Detection report",
        description=describe_run(metrics),
        metrics=metrics,
        columns=columns_of(metrics),
        explanation=explain_columns(metrics),
        figure=format_figure,
        colour=class_colour,
        overview=_overview(metrics),
        curves=[_class_curve(metrics, name) for name in metrics["precision_by_recall"]],
        matrix=fold_matrix(np.array(metrics["confusion"]["counts"]), classes),
        training=_training_charts(log),
        scenes=worst_first[:SCENE_ROWS],
        pictures=pictures or {},
    )
    return dict(zip(REPORT_FILES, (json.dumps(metrics, indent=1, allow_nan=False) + "\n", page), strict=True))


def _overview(metrics: dict[str, Any]) -> list[Markup]:
    if metrics["ap50"] is None:
        return []
    by_iou = [
        Series("11-point", metrics["iou_thresholds"], metrics["ap_by_iou"], INK),
        Series("all-point", metrics["iou_thresholds"], metrics["ap_by_iou_all_point"], ORANGE),
    ]
    precision = Series("mean", CURVE_RECALLS, np.mean(list(metrics["precision_by_recall"].values()), axis=0))
    return [
        line_chart(by_iou, "AP against IoU threshold, mean over classes", "IoU threshold", "AP", y_limits=(0, 1)),
        line_chart(
            [precision],
            "Precision against recall at IoU 0.5, mean over classes",
            "recall",
            "precision",
            y_limits=(0, 1),
        ),
    ]


def _class_curve(metrics: dict[str, Any], name: str) -> Markup:
    curve = Series(name, CURVE_RECALLS, metrics["precision_by_recall"][name])
    title = f"{name} ({metrics['per_class'][name]['ap50']:.3f})"
    return line_chart([curve], title, "recall", "precision", y_limits=(0, 1), size=(210, 150))


def fold_matrix(counts: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """A confusion matrix [C + 1, C + 1] without its empty classes, and with the least confused summed past a limit."""
    errors = counts - np.diag(np.diag(counts))
    used = np.flatnonzero((counts.sum(0) + counts.sum(1))[:-1])
    ranked = used[np.argsort(-(errors.sum(0) + errors.sum(1))[used], kind="stable")]
    shown, folded = np.split(ranked, [MATRIX_CLASSES if len(used) > MATRIX_CLASSES + 1 else len(used)])
    groups = [(classes[k], [k]) for k in sorted(shown)]
    groups += [(f"{len(folded)} other classes", list(folded))] if len(folded) else []
    groups.append(("background", [len(classes)]))
    summed = [[int(counts[np.ix_(rows, columns)].sum()) for _, columns in groups] for _, rows in groups]
    return {"names": [name for name, _ in groups], "counts": summed, "folded": len(folded)}


def _training_charts(log: Sequence[dict]) -> list[Markup]:
    if not log:
        return []
    terms = [key for key in log[-1] if key.rpartition("_")[2] in LOSS_TERMS]
    charts = [line_chart([logged_series(log, "loss")], "Loss", "step", log_y=True)]
    if terms:
        lines = [logged_series(log, key, class_colour(k)) for k, key in enumerate(terms)]
        charts.append(line_chart(lines, "Its terms", "step", log_y=True))
    return charts


def logged_series(log: Sequence[dict], key: str, colour: str = INK) -> Series:
    """One logged value against the step. Neighbouring lines of a long log are averaged."""
    points = np.array([(line["step"], line[key]) for line in log if line.get(key) is not None], float).reshape(-1, 2)
    if len(points) > CURVE_POINTS:
        points = np.array([chunk.mean(0) for chunk in np.array_split(points, CURVE_POINTS)])
    return Series(key, points[:, 0], points[:, 1], colour)
