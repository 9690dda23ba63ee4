"""What a trained detector costs to use."""

from pathlib import Path

import jax

from data_pipeline.dataset import open_dataset
from jaxrot.config.labels import label_options
from jaxrot.inference.detector import Detector
from jaxrot.training.rehearsal import rehearse

_TIMING_SECONDS = 2.0


def measure_cost(detector: Detector, data: Path) -> dict[str, float]:
    """Its `parameters`, and its `scene_seconds` from file to merged detections, on the split that is scored."""
    section = detector.config.data
    splits = list(dict.fromkeys((*section.train_splits, section.eval_split)))
    scenes = open_dataset(data, splits, section.classes, label_options(detector.config)).splits[section.eval_split]
    return {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(detector.variables["params"])),
        "scene_seconds": rehearse(detector, scenes, _TIMING_SECONDS).seconds / len(scenes),
    }
