"""A sweep's finished runs, and the tables that compare them. A table is text, for any page to set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.sweep.definition import Sweep
from jaxrot.sweep.plan import Run
from jaxrot.sweep.records import read_record
from jaxrot.sweep.statistics import CONFIDENCE, difference, steps_to_reach

SCORES = {"ap50": "AP50", "ap75": "AP75", "map": "mAP"}
_NONE = "-"


class Result(NamedTuple):
    """A finished run, at its last step."""

    run: Run
    scores: dict[str, Any]
    validations: list[dict]
    log: list[dict]
    steps_to_target: float | None


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    lines: list[list[str]]


Results = dict[str, list[Result]]  # by the row's name, in the sweep's order


def read_results(sweep: Sweep, runs: Sequence[Run]) -> Results:
    """The runs that have finished with scores."""
    results: Results = {row.name: [] for row in sweep.rows}
    for run in runs:
        if scores := read_record(run)["scores"]:
            validations = run.workdir.read_validation()
            steps = steps_to_reach(validations, sweep.target_ap50) if sweep.target_ap50 else None
            results[run.row.name].append(Result(run, scores, validations, run.workdir.read_log(), steps))
    return results


def build_tables(sweep: Sweep, results: Results) -> list[Table]:
    """The scores, their differences, the costs, the steps to the target if there is one, and AP by IoU."""
    tables = [_scores(sweep, results), _differences(sweep, results), _costs(results)]
    tables += [_convergence(sweep, results)] if sweep.target_ap50 else []
    tables += [_by_iou(results, "ap_by_iou", "11-point"), _by_iou(results, "ap_by_iou_all_point", "all-point")]
    return [table for table in tables if table.lines]


def _scores(sweep: Sweep, results: Results) -> Table:
    published = any(row.published for row in sweep.rows)
    lines = []
    for row in sweep.rows:
        own = results[row.name]
        minutes = [result.log[-1]["seconds"] / 60 for result in own if result.log]
        cells = [_spread(_percent(own, key)) for key in SCORES] + [f"{np.mean(minutes):.1f}" if minutes else _NONE]
        lines.append([row.name, f"{len(own)} of {len(sweep.seeds)}", *cells] + [row.published or _NONE] * published)
    note = (
        "11-point AP in per cent at the last step: mean ± standard deviation over seeds. mAP is over IoU 0.50 to 0.95."
    )
    note += f" Published, and not measured here: {sweep.published}" * bool(published and sweep.published)
    return Table("Scores", note, ["Row", "Seeds", *SCORES.values(), "Minutes"] + ["Published"] * published, lines)


def _differences(sweep: Sweep, results: Results) -> Table:
    lines = [
        [name, other, *(_gain(_percent(results[name], key), _percent(results[other], key)) for key in SCORES)]
        for name, other in _pairs(sweep).items()
    ]
    note = (
        f"In points, ± half of Welch's {CONFIDENCE:.0%} interval. * marks an interval that leaves out zero: the others "
        "are within noise. Intervals cover the seeds, not the choice of images, and each stands alone."
    )
    return Table("Differences", note, ["Row", "Against", *SCORES.values()], lines)


def _costs(results: Results) -> Table:
    def cell(own: Sequence[Result], key: str, unit: float, digits: int) -> str:
        return _spread([r.scores[key] / unit for r in own if r.scores.get(key) is not None], digits)

    lines = [
        [name, cell(own, "step", 1, 0), cell(own, "parameters", 1e6, 2), cell(own, "scene_seconds", 1e-3, 1)]
        for name, own in results.items()
        if own
    ]
    note = (
        "A scene's time runs from its file to its merged detections, once all is compiled, where the run was trained."
    )
    return Table("Costs", note, ["Row", "Steps", "Parameters, millions", "Milliseconds a scene"], lines)


def _convergence(sweep: Sweep, results: Results) -> Table:
    steps = {name: [r.steps_to_target for r in own if r.steps_to_target is not None] for name, own in results.items()}
    pairs, lines = _pairs(sweep), []
    for name, own in results.items():
        other, change = pairs.get(name), _NONE
        # Without the runs that never got there, a slow row would look quick.
        if other and all(0 < len(steps[each]) == len(results[each]) for each in (name, other)):
            unit = np.mean(steps[other]) / 100
            change = _gain([step / unit for step in steps[name]], [step / unit for step in steps[other]], digits=0)
        lines.append([name, f"{len(steps[name])} of {len(own)}", _spread(steps[name], 0), other or _NONE, change])
    note = "Interpolated between validations, over the runs that got there. A change is given where all of them did."
    header = ["Row", "Reached", "Steps", "Against", "Change in per cent"]
    return Table(f"Steps to an AP50 of {100 * (sweep.target_ap50 or 0):g}", note, header, lines)


def _by_iou(results: Results, key: str, kind: str) -> Table:
    aps = {name: np.array(_percent(own, key)) for name, own in results.items() if own}
    lines = [[f"{iou:.2f}", *(_spread(own[:, k]) for own in aps.values())] for k, iou in enumerate(IOU_THRESHOLDS)]
    lines.append(["mAP", *(_spread(own.mean(axis=1)) for own in aps.values())])
    return Table(f"AP by IoU, {kind}", "Mean ± standard deviation.", ["IoU", *aps], lines if aps else [])


def _pairs(sweep: Sweep) -> dict[str, str]:
    pairs = {row.name: row.against or sweep.rows[0].name for row in sweep.rows}
    return {name: other for name, other in pairs.items() if name != other}


def _percent(results: Sequence[Result], key: str) -> list:
    return [100 * np.asarray(result.scores[key]) for result in results]


def _spread(values: Sequence[float] | np.ndarray, digits: int = 1) -> str:
    if not len(values):
        return _NONE
    return f"{np.mean(values):,.{digits}f}" + (f" ± {np.std(values, ddof=1):,.{digits}f}" if len(values) > 1 else "")


def _gain(values: Sequence[float], baseline: Sequence[float], digits: int = 1) -> str:
    if not (values and baseline):
        return _NONE
    found = difference(values, baseline)
    margin = " (one seed)" if found.margin is None else f" ± {found.margin:.{digits}f}"
    return f"{found.value:+z.{digits}f}{margin}{' *' * found.clear}"
