"""What a dataset holds, what is wrong with it, and what a config would leave out of training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.areas import labelled_pixels
from data_pipeline.dataset import Dataset, Scene
from data_pipeline.problems import Problems
from data_pipeline.tiles.dropped_objects import REASONS, DroppedObjects, find_dropped
from jaxrot.config.tiles import tile_spec
from jaxrot.reports.table import align

_PRINTED_CLASSES = 30


class Inspection:
    """The findings on one dataset. `config` is resolved, or None."""

    def __init__(self, dataset: Dataset, problems: Problems, config: ConfigDict | None):
        self.dataset = dataset
        self.problems = problems.by_kind()
        self.notes = problems.notes()
        self.config = config

    @cached_property
    def dropped(self) -> dict[Scene, DroppedObjects]:
        """For each labelled scene that the config trains on."""
        if self.config is None:
            return {}
        spec, min_side = tile_spec(self.config), self.config.augment.min_side
        scenes = (scene for split in self.config.data.train_splits for scene in self.dataset.splits[split])
        return {scene: find_dropped(scene, spec, min_side) for scene in scenes if scene.objects is not None}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of dataset.json."""
        dataset = self.dataset
        problems = [problem for group in self.problems.values() for problem in group]
        return {
            "root": str(dataset.root),
            "classes": list(dataset.classes),
            "protocol": self.config.data.protocol if self.config else dataset.protocol,
            "splits": {name: _count(scenes, dataset.classes) for name, scenes in dataset.splits.items()},
            "training": self._training(self.config) if self.config else None,
            "notes": self.notes,
            "problems": [vars(problem) | {"file": str(problem.file)} for problem in problems],
        }

    def _training(self, config: ConfigDict) -> dict[str, Any]:
        left_out = [
            {
                "reason": str(found.reasons[index]),
                "class": objects.names[index],
                "file": str(scene.file_of(index)),
                "line": objects.lines[index],
            }
            for scene, found in self.dropped.items()
            if (objects := scene.objects)
            for index in np.flatnonzero(found.reasons != "").tolist()
        ]
        reasons = Counter(entry["reason"] for entry in left_out)
        return {
            "splits": list(config.data.train_splits),
            **asdict(tile_spec(config)),
            "tiles": sum(found.tiles for found in self.dropped.values()),
            "empty_tiles": sum(found.empty_tiles for found in self.dropped.values()),
            "objects": sum(len(found.reasons) for found in self.dropped.values()),
            "left_out": {reason: reasons[reason] for reason in REASONS},
            "left_out_objects": left_out,
        }


def _count(scenes: Sequence[Scene], classes: Sequence[str]) -> dict[str, Any]:
    labels = [scene.objects for scene in scenes if scene.objects is not None]
    names = Counter(name for objects in labels for name in objects.names)
    return {
        "images": len(scenes),
        "labelled": bool(labels),
        "labelled_share": sum(map(labelled_pixels, scenes)) / max(1, sum(s.width * s.height for s in scenes)),
        "objects": names.total(),
        "difficult": sum(int(objects.difficult.sum()) for objects in labels),
        "per_class": dict.fromkeys(classes, 0) | names,
    }


def class_names(summary: dict[str, Any]) -> list[str]:
    """The dataset's classes, and then any unknown ones that its labels use."""
    return list(dict.fromkeys(name for split in summary["splits"].values() for name in split["per_class"]))


def format_summary(summary: dict[str, Any]) -> str:
    """The counts, for a terminal."""
    splits, names = summary["splits"], class_names(summary)
    rows = [("", *splits)]
    rows += [(key, *(f"{split[key]:,}" for split in splits.values())) for key in ("images", "objects", "difficult")]
    if any(split["labelled"] and split["labelled_share"] < 1 for split in splits.values()):
        rows.insert(2, ("ground used", *(f"{split['labelled_share']:.1%}" for split in splits.values())))
    rows += [
        (f"  {name[:40]}", *(f"{split['per_class'].get(name, 0):,}" for split in splits.values()))
        for name in names[:_PRINTED_CLASSES]
    ]
    lines = align(rows)
    if len(names) > _PRINTED_CLASSES:
        lines.append(f"  and {len(names) - _PRINTED_CLASSES} more classes")
    errors = sum(problem["fatal"] for problem in summary["problems"])
    lines.append(
        f"Protocol {summary['protocol']}; {errors:,} error(s), {len(summary['problems']) - errors:,} warning(s)"
    )
    if training := summary["training"]:
        reasons = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in training["left_out"].items() if count]
        lines.append(
            f"Training: {training['tiles']:,} tiles with objects. Of {training['objects']:,} objects, "
            f"left out: {', '.join(reasons) or 'none'}"
        )
    return "\n".join(lines)
