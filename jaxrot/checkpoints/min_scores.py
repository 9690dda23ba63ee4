"""min_scores.json: each class's score cut, kept under the hash of the weights that it was measured on."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from data_pipeline.errors import InputError
from data_pipeline.files import read_json, replace_text

if TYPE_CHECKING:
    from jaxrot.checkpoints.workdir import Workdir

POOLED_OBJECTS = 50  # a class with this many in the split owes half of its cut to the other classes
_REMEDY = "Correct it, or delete it and run `evaluate`."


def stored_min_scores(workdir: Workdir, weights: str) -> dict[str, float]:
    """The cuts of the weights with that hash, by class. Empty if they have none."""
    return _entries(workdir).get(weights, {}).get("min_scores", {})


def read_min_scores(workdir: Workdir, weights: str, step: int) -> dict[str, float]:
    """`stored_min_scores`, or else what an earlier release's evaluation of that step shows."""
    return stored_min_scores(workdir, weights) or _from_best_f1(workdir, step)


def write_min_scores(workdir: Workdir, weights: str, step: int, cuts: dict[str, float], alone: bool = False) -> None:
    """Stores the cuts of these weights, beside those of the run's other steps or `alone`, as an export has them."""
    if cuts or workdir.min_scores.exists():
        entries = ({} if alone else _entries(workdir)) | {weights: {"step": step, "min_scores": cuts}}
        replace_text(workdir.min_scores, json.dumps(entries, indent=1, ensure_ascii=False) + "\n")


def _entries(workdir: Workdir) -> dict[str, dict]:
    entries = read_json(workdir.min_scores, _REMEDY) if workdir.min_scores.exists() else {}
    try:
        for entry in entries.values():
            entry["min_scores"] = {name: float(cut) for name, cut in entry["min_scores"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{workdir.min_scores} does not give a number for each class. {_REMEDY}") from error
    return entries


def _from_best_f1(workdir: Workdir, step: int) -> dict[str, float]:
    """The cuts of best F1 in a metrics.json that has no others, each drawn towards their mean as its class is rare."""
    try:
        metrics = json.loads(workdir.metrics.read_bytes())
        if "min_scores" in metrics or metrics["step"] != step or metrics["trained_on_scenes"]:
            return {}
        rows = metrics["per_class"]
        objects, cuts = np.transpose(
            [(row["objects"], row["best_f1"]["min_score"]) if row["best_f1"] else (0, 0) for row in rows.values()]
        )
        own = objects / (objects + POOLED_OBJECTS)
        blend = own * cuts + (1 - own) * np.average(cuts, weights=own)
    except (OSError, ValueError, KeyError, TypeError, ZeroDivisionError):  # There is no such evaluation.
        return {}
    return dict(zip(rows, blend.round(4).tolist(), strict=True))
