"""From the metrics of single steps to the lines of the log."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np

from jaxrot.training.callbacks import Metrics
from jaxrot.training.feed import Feed


class Meter:
    """Averages metrics, and times the steps after `start`. `seconds` is how long the run had trained by then."""

    def __init__(self, start: int, seconds: float, batch_size: int, feed: Feed) -> None:
        self._batch_size, self._feed = batch_size, feed
        self._step, self._time, self._waited = start, time.monotonic(), feed.waited  # at the last reading
        self._origin = self._time - seconds
        self._unread: list[dict[str, jax.Array]] = []

    def add(self, metrics: dict[str, jax.Array]) -> None:
        """Notes a finished step, without fetching anything."""
        self._unread.append(metrics)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For time that is not spent on training, and so does not count against its speed."""
        began = time.monotonic()
        yield
        self._time += time.monotonic() - began

    def read(self, step: int, learning_rate: float) -> Metrics:
        """Each metric's mean and the speed over the steps since the last reading. Empty if all were skipped."""
        if not self._unread:
            return {}
        fetched, self._unread = jax.device_get(self._unread), []
        means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
        now = time.monotonic()
        line = {
            "seconds": round(now - self._origin, 3),
            "loss": means["loss"],
            "learning_rate": learning_rate,
            **{name: mean for name, mean in means.items() if math.isfinite(mean)},
            "tiles_per_second": self._batch_size * (step - self._step) / (now - self._time),
            "data_wait": round((self._feed.waited - self._waited) / (now - self._time), 4),
        }
        self._step, self._time, self._waited = step, now, self._feed.waited
        return line
