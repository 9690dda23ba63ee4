"""What a sweep writes beside its runs: table.md, runs.csv, and report.html with the curves."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup

from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.inference.drawing import class_colour
from jaxrot.outputs import Outputs
from jaxrot.outputs.spreadsheets import csv_text
from jaxrot.reports.page import render
from jaxrot.reports.plots import Series, line_chart
from jaxrot.reports.report import logged_series
from jaxrot.reports.table import markdown_table
from jaxrot.sweep.definition import Sweep
from jaxrot.sweep.plan import Run
from jaxrot.sweep.records import COSTS
from jaxrot.sweep.tables import SCORES, Results, Table, build_tables, read_results

SWEEP_FILES = ("table.md", "runs.csv", "report.html")
_MARKDOWN = re.compile(r"[\\`<>\[\]|&]|\*(?!$|\s)")


def write_report(sweep: Sweep, runs: Sequence[Run], outputs: Outputs) -> str:
    """Writes the three files from the runs that have finished, and returns table.md's text."""
    with outputs.writing():
        results = read_results(sweep, runs)
        tables, every = build_tables(sweep, results), [result for own in results.values() for result in own]
        scored = dict.fromkeys(f"{result.scores['split']}, {result.scores['scenes']} scenes" for result in every)
        bases = ", ".join(dict.fromkeys(row.base or sweep.base for row in sweep.rows))
        description = "; ".join([f"{len(every)} of {len(runs)} runs of {bases} have scores", *scored])
        warnings = list(dict.fromkeys(warning for result in every for warning in result.scores["warnings"]))

        notes = [f"# {sweep.title}", f"{description}.", *(f"Warning: {warning}" for warning in warnings)]
        text = "\n\n".join([*map(_escape, notes), *map(_markdown, tables)]) + "\n"
        parts = {"description": description, "warnings": warnings, "tables": tables, "charts": _charts(results)}
        contents = text, _csv(results), render("sweep.html", title=sweep.title, **parts)
        outputs.check(SWEEP_FILES, "--workdir")
        outputs.commit(dict(zip(SWEEP_FILES, map(outputs.stage, contents), strict=True)))
    return text


def _escape(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", "".join(c if c.isprintable() else " " for c in text))


def _markdown(table: Table) -> str:
    header, *rows = ([_escape(cell) for cell in line] for line in (table.header, *table.lines))
    note = _escape(table.note).replace(". * ", r". \* ")
    return "\n\n".join([f"## {table.title}", markdown_table(header, rows), note])


def _csv(results: Results) -> str:
    """One line for each run, with its figures unrounded."""
    by_iou = [f"ap{100 * iou:.0f}{kind}" for kind in ("", "_all_point") for iou in IOU_THRESHOLDS]
    rows: list[list] = [["row", "seed", "steps", "seconds", "steps_to_target", "map", *by_iou, *COSTS]]
    for name, own in results.items():
        for run, scores, _, log, steps_to_target in own:
            facts = [run.config.seed, scores["step"], log[-1]["seconds"] if log else None, steps_to_target]
            aps = [scores["map"], *scores["ap_by_iou"], *scores["ap_by_iou_all_point"]]
            rows.append([name, *facts, *aps, *map(scores.get, COSTS)])
    return csv_text(rows)


def _charts(results: Results) -> list[Markup]:
    lines: dict[str, list[Series]] = defaultdict(list)
    for number, (name, own) in enumerate(results.items()):
        curves: dict[str, list[Iterable[tuple[float, float]]]] = {
            key: [[(line["step"], 100 * line[key]) for line in result.validations] for result in own] for key in SCORES
        }
        curves["iou"] = [zip(IOU_THRESHOLDS, 100 * np.array(r.scores["ap_by_iou"]), strict=True) for r in own]
        curves["loss"] = [np.column_stack(logged_series(result.log, "loss")[1:3]) for result in own]
        for key, seeds in curves.items() if own else ():
            x, mean, spread = _over_seeds(seeds)
            lines[key].append(Series(name, x, mean, class_colour(number), spread))
    if not lines:
        return []
    return [
        *(line_chart(lines[key], f"{title} during training", "step", "per cent") for key, title in SCORES.items()),
        line_chart(lines["iou"], "AP against IoU threshold", "IoU threshold", "per cent"),
        line_chart(lines["loss"], "Training loss (rows with different losses do not compare)", "step"),
    ]


def _over_seeds(curves: Iterable[Iterable[tuple[float, float]]]) -> tuple[list[float], list[float], list[float]]:
    """The x values of any curve, with the mean and the standard deviation of the y values at each."""
    values = defaultdict(list)
    for curve in curves:
        for x, y in curve:
            values[x].append(y)
    xs = sorted(values)
    spreads = [float(np.std(values[x], ddof=1)) if len(values[x]) > 1 else 0.0 for x in xs]
    return xs, [float(np.mean(values[x])) for x in xs], spreads
