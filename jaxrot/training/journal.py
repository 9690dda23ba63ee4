"""What a run tells as it goes: a progress bar or plain lines, train.jsonl, and TensorBoard events."""

import logging
import math
import time
from typing import NamedTuple

import jax
import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tqdm import tqdm

from jaxrot.checkpoints.workdir import Workdir
from jaxrot.training.feed import Feed

logger = logging.getLogger(__name__)


class _Mark(NamedTuple):
    """Where the run stood at a line of the log."""

    step: int
    time: float
    waited: float  # seconds spent waiting for data


class Journal:
    """The log of a run that starts or resumes after `start` steps. Only one process has one."""

    def __init__(self, workdir: Workdir, start: int, steps: int, batch_size: int, feed: Feed) -> None:
        workdir.rewind(start)
        earlier = workdir.read_log()
        self._workdir, self._start, self._steps = workdir, start, steps
        self._earlier_seconds = earlier[-1]["seconds"] if earlier else 0.0
        self._began = time.monotonic()
        self._batch_size, self._feed = batch_size, feed
        self._last = _Mark(start, self._began, feed.waited)
        self._unlogged: list[dict[str, jax.Array]] = []
        self._bar = tqdm(desc="Training", total=steps, initial=start, unit="step", dynamic_ncols=True, disable=None)

        workdir.events.mkdir(exist_ok=True)
        self._events = EventsWriter(str(workdir.events.resolve() / "events"), f".{time.time_ns()}")
        # This makes TensorBoard drop what an interrupted run wrote from that step on.
        self._write_event(start + 1, session_log=SessionLog(status=SessionLog.START))

    def count(self, metrics: dict[str, jax.Array] | None) -> None:
        """Notes a finished step, without fetching anything. `metrics` is None if the step was skipped."""
        if metrics is not None:
            self._unlogged.append(metrics)
        self._bar.update()

    def leave_out(self, seconds: float) -> None:
        """Notes time that was not spent on training, and so does not count against its speed."""
        self._last = self._last._replace(time=self._last.time + seconds)

    def log(self, step: int, learning_rate: float) -> None:
        """Writes one line, with each metric's mean and the speed over the steps since the line before."""
        if not self._unlogged:
            return
        fetched, self._unlogged = jax.device_get(self._unlogged), []
        means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
        values = {"loss": means["loss"], "learning_rate": learning_rate}
        values |= {name: mean for name, mean in means.items() if math.isfinite(mean)}
        last = self._last
        now = self._last = _Mark(step, time.monotonic(), self._feed.waited)
        speed = self._batch_size * (step - last.step) / (now.time - last.time)
        waiting = (now.waited - last.waited) / (now.time - last.time)
        values |= {"tiles_per_second": round(speed, 3), "data_wait": round(waiting, 4)}
        elapsed = now.time - self._began
        self._workdir.append_log({"step": step, "seconds": round(self._earlier_seconds + elapsed, 3), **values})
        self.plot(step, "train", values)

        status = f"loss {means['loss']:.4f}, {speed:.1f} tiles/s, {waiting:.0%} waiting for data"
        if self._bar.disable:
            left = tqdm.format_interval(elapsed / (step - self._start) * (self._steps - step))
            logger.info("Step %d/%d: %s, ETA %s", step, self._steps, status, left)
        else:
            self._bar.set_postfix_str(status)

    def plot(self, step: int, group: str, values: dict[str, float]) -> None:
        """Sends scalars to TensorBoard."""
        scalars = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in values.items()]
        self._write_event(step, summary=Summary(value=scalars))

    def close(self) -> None:
        self._bar.close()
        self._events.close()

    def _write_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        self._events.flush()
