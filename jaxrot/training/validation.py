"""Scoring a run's weights: on all of the evaluated split, and a few times on a sample of it that costs little."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from data_pipeline.dataset import Dataset
from jaxrot.checkpoints.exports import weights_hash
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.inference.detector import Detector
from jaxrot.outputs import Outputs
from jaxrot.reports.evaluate_split import evaluate_split, is_labelled, keep_min_scores
from jaxrot.training.budget import ScoringTime
from jaxrot.training.callbacks import Metrics
from jaxrot.training.loop import Validation
from jaxrot.training.rehearsal import rehearse
from jaxrot.training.tile_sample import TileSample

logger = logging.getLogger(__name__)

SAMPLINGS = 3  # in a run, between its start and the evaluation at its end
SAMPLE_SHARE = 0.025  # of the pixels that a run trains on are predicted in all its samplings together
_SAMPLE_PIXELS = 2**27  # at most, as the sample stays in memory
_REPORTING = 0.1  # matching and the report take up to this share of the time that predicting does
_MOST_RESERVE = 3  # allowances


def scores(metrics: dict[str, Any] | None, prefix: str = "") -> Metrics:
    """The headline figures of metrics.json. Empty if there was nothing to find."""
    if metrics is None or metrics["ap50"] is None:
        return {}
    return {prefix + name: metrics[name] for name in ("ap50", "ap75", "map")}


def plan_sample(config: ConfigDict, steps: int) -> tuple[Sequence[int], int]:
    """The steps at which a run of `steps` scores the sample, and the sample's tiles.

    There are none if validation is off, or is frequent anyway, or if the run is too short to afford one tile.
    """
    train, tile_pixels = config.train, np.prod(config.data.tile)
    trained = steps * train.batch_size * (config.augment.crop**2 or tile_pixels)
    tiles = round(min(SAMPLE_SHARE * trained / SAMPLINGS, _SAMPLE_PIXELS) / tile_pixels)
    if not tiles or not train.validate_every or train.validate_every * SAMPLINGS < steps:
        return [], 0
    parts = SAMPLINGS + 1
    grid = train.log_every if train.log_every * parts <= steps else 1  # so that the log has no extra lines
    chosen = {int(k * steps / parts / grid + 0.5) * grid for k in range(1, parts)}
    return sorted(step for step in chosen if 0 < step < steps and step % train.validate_every), tiles


class Validator:
    """Scores any weights of one run, with one compiled program. Every process must call its methods alike."""

    def __init__(self, config: ConfigDict, dataset: Dataset, workdir: Workdir) -> None:
        self._config, self._dataset, self._workdir = config, dataset, workdir
        self._split = config.data.eval_split
        self._detector: Detector | None = None
        self._sample_size = 0

    def plan(self, steps: int) -> Validation:
        """What a run of `steps` steps scores on its way."""
        if not is_labelled(self._dataset.splits[self._split]):
            return Validation()
        sample_steps, self._sample_size = plan_sample(self._config, steps)
        return Validation(self._on_split, self._config.train.validate_every, self._on_sample, frozenset(sample_steps))

    def rehearse(self, variables: dict, allowance: float) -> ScoringTime:
        """Compiles what scoring needs, and times it for about `allowance` seconds."""
        config, scenes = self._config, self._dataset.splits[self._split]
        whole, per_pixel, compiling = rehearse(self.detector(variables, 0), scenes, allowance)
        # Only the trained network will show whether a crowded window needs a program with more room.
        reserve = min(compiling, _MOST_RESERVE * allowance) if config.predict.room > 1 else 0.0

        def seconds(start: int, steps: int) -> float:
            evaluations, pixels = 1, 0.0
            if (every := config.train.validate_every) and is_labelled(scenes):
                evaluations += (steps - 1) // every - start // every
                sample_steps, tiles = plan_sample(config, steps)
                pixels = sum(step > start for step in sample_steps) * tiles * math.prod(config.data.tile)
            return (evaluations * whole + pixels * per_pixel / jax.process_count()) * (1 + _REPORTING) + reserve

        return seconds

    def detector(self, variables: dict, step: int) -> Detector:
        if self._detector is None:
            self._detector = Detector(self._config, variables, step=step)
        else:
            self._detector = self._detector.with_variables(variables, step)
        return self._detector

    def evaluate(self, detector: Detector, out: Outputs | None = None) -> dict[str, Any] | None:
        """What metrics.json holds. The score cuts that it finds are stored, and become the detector's."""
        seen, log = self._workdir.trained_on(), self._workdir.read_log()
        metrics = evaluate_split(detector, self._dataset, self._split, out=out, trained_on=seen, log=log)
        keep_min_scores(detector, metrics, self._workdir, weights_hash(detector.variables))
        return metrics

    def _on_split(self, variables: dict, step: int) -> Metrics:
        return scores(self.evaluate(self.detector(variables, step)))

    def _on_sample(self, variables: dict, step: int) -> Metrics:
        protocol = find_protocol(self._config.data.protocol or self._dataset.protocol)
        detector = self.detector(variables, step)
        found = scores(self._sample.score(detector, protocol), "sample_")
        if found:
            figures = "AP50 {:.3f}, AP75 {:.3f}, mAP {:.3f}".format(*found.values())
            logger.info("Step %d, on %d sample tile(s) of %s: %s", step, len(self._sample), self._split, figures)
        return found

    @cached_property
    def _sample(self) -> TileSample:
        assert self._detector
        return TileSample(self._config, self._dataset.splits[self._split], self._sample_size, self._detector.shapes)
