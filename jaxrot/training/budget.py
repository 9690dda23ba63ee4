"""`train.minutes`: how many steps let the whole command end in time.

The schedule needs the run's length from its first step. So a trial is timed beforehand, and thrown away.
"""

import bisect
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipeline.batch import Batch
from jaxrot.devices import hosts
from jaxrot.devices.mesh import replicate, to_host
from jaxrot.inference.hosts import on_every_host
from jaxrot.training.compiled_step import CompiledStep
from jaxrot.training.feed import Feed
from jaxrot.training.step import Clock, State

logger = logging.getLogger(__name__)

# Shares of the budget.
_AIM = 0.98  # What the trial cannot foresee, such as a crowded tile that is run again, only ever takes longer.
_TRIAL = 0.015  # for timing steps, and as much again for timing the evaluation
_UNEVEN_TRIAL = 0.05  # at most, for steps whose mean is still uncertain
_LEAST_TRAINING = 0.1  # even if nothing is left

_TRIAL_SECONDS = 1.5, 120.0  # the limits of those
_UNCERTAINTY = 0.02  # the standard error of the steps' mean time, over that mean, at which the trial may end
_WARMUP_STEPS = 50  # of the trial's learning rate
_CLOSING_SECONDS = 2.0  # to restart the loader, save and restore the last checkpoint, and exit
_MOST_STEPS = 10**8

ScoringTime = Callable[[int, int], float]  # (start, steps) -> the seconds of a run's validations and evaluation
Rehearse = Callable[[dict, float], ScoringTime]  # (variables, seconds to spend on measuring). Every process calls it.


@dataclass(frozen=True)
class Budget:
    """The time for a command."""

    seconds: float
    started: float  # by `time.monotonic`
    rehearse: Rehearse

    @classmethod
    def from_config(cls, train: ConfigDict, started: float, rehearse: Rehearse) -> "Budget | None":
        """`train` is the config's section of that name. A run whose steps are known has no budget."""
        return cls(60 * train.minutes, started, rehearse) if train.minutes and not train.steps else None

    def fit_steps(self, step: CompiledStep, state: State, batches: Iterator[Batch], start: int, peak: float) -> int:
        """The length of a run that goes on from `state` after `start` steps. Every process gets the same number.

        `state` is on the host, and is not changed. `peak` is the run's learning rate.
        """
        with closing(Feed(batches, step.mesh)) as feed:
            step_seconds, variables = self._time_steps(step, replicate(to_host(state), step.mesh), feed, start, peak)
        scoring = self.rehearse(variables, self._trial_seconds(_TRIAL))
        hosts.barrier()
        spent = time.monotonic() - self.started

        def ending(steps: int) -> float:
            return (steps - start) * step_seconds + scoring(start, steps)

        left = _AIM * self.seconds - spent - _CLOSING_SECONDS
        fitting = bisect.bisect_right(range(start + 1, _MOST_STEPS), left, key=ending)
        least = math.ceil(_LEAST_TRAINING * self.seconds / step_seconds)
        steps = start + min(on_every_host(lambda: max(fitting, least)))

        training, total = (steps - start) * step_seconds, spent + ending(steps) + _CLOSING_SECONDS
        parts = map(tqdm.format_interval, (spent, training, total - spent - training))
        account = "{} to set up, {} to train and {} to evaluate".format(*parts)
        if total > self.seconds:
            logger.warning(
                "%g minutes are too few: this command will take about %s, with %s. Give more --minutes, or a smaller "
                "model or validation split.",
                *(self.seconds / 60, tqdm.format_interval(total), account),
            )
        else:
            logger.info(
                "%d steps of %.3g s fit in %g minutes: %s.", steps - start, step_seconds, self.seconds / 60, account
            )
        return steps

    def _time_steps(self, step: CompiledStep, state: State, feed: Feed, start: int, peak: float) -> tuple[float, dict]:
        """The seconds of a step, and the variables after the trial.

        It learns as it goes: a network that has not yet met the background is no guide to the time of predicting.
        """
        batch = next(feed)
        step.compile(state, batch)
        hosts.barrier()
        logger.info("Timing the steps and the evaluation, to fit them into %g minutes.", self.seconds / 60)
        ends, running, taken = [time.monotonic()], None, 0
        while True:
            clock = Clock.at(0, start + taken, 0.5, peak * min((taken + 1) / _WARMUP_STEPS, 1))
            # As in the loop, an outcome is read a step late, and carries any host's wish to stop to all of them.
            state, outcome = step(state, batch, clock, int(self._is_timed(ends)))
            stop = running is not None and int(running.signal)
            ends += [time.monotonic()] * (running is not None)
            if stop:
                variables = to_host({name: state[name] for name in ("params", "batch_stats")})
                return float(_settled(ends).mean()), variables
            running, batch, taken = outcome, next(feed), taken + 1

    def _is_timed(self, ends: list[float]) -> bool:
        """Whether the trial may stop, now that it has begun and its steps have ended at these times."""
        spent = ends[-1] - ends[0]
        if spent < self._trial_seconds(_TRIAL):
            return False
        times = _settled(ends)
        is_certain = len(times) >= 8 and times.std() / math.sqrt(len(times)) < _UNCERTAINTY * times.mean()
        return is_certain or spent >= self._trial_seconds(_UNEVEN_TRIAL)

    def _trial_seconds(self, share: float) -> float:
        return float(np.clip(share * self.seconds, *_TRIAL_SECONDS))


def _settled(ends: list[float]) -> np.ndarray:
    """The times of the steps but the first third, which fault memory in and find their batches ready.

    The slowest counts as the second slowest: costly tiles come again, and a single stall does not.
    """
    times = np.sort(np.diff(ends)[math.ceil((len(ends) - 1) / 3) :])
    return np.minimum(times, times[-2]) if len(times) > 1 else times
