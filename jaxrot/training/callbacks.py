"""Where a run's numbers go: its log files, TensorBoard, the screen and the user's own functions.

Each is called as `callback(step, metrics)`, in the first process only. A logged step's metrics hold `loss`, and are a
line of train.jsonl. A validation's hold `ap50`, `ap75` and `map`.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tqdm import tqdm

from jaxrot.checkpoints.workdir import Workdir
from jaxrot.devices import hosts
from jaxrot.messages import hides_bars

logger = logging.getLogger(__name__)

Metrics = dict[str, float]
Callback = Callable[[int, Metrics], object]

SHOWN = "train_"  # A head's diagnostics that begin so rise as it learns, and are printed.


@contextmanager
def reporting(workdir: Workdir, callbacks: Sequence[Callback] = ()) -> Iterator[Callback]:
    """One callback for the work directory's files and then `callbacks`. Each gets a dict of its own."""
    with closing(TensorBoard(workdir.events)) as tensorboard:
        everyone: list[Callback] = [partial(write_logs, workdir), tensorboard, *callbacks]

        def report(step: int, metrics: Metrics) -> None:
            if metrics and hosts.is_first():
                for callback in everyone:
                    callback(step, dict(metrics))

        yield report


def write_logs(workdir: Workdir, step: int, metrics: Metrics) -> None:
    """train.jsonl, and validation.jsonl, from which the best checkpoint is chosen."""
    if "loss" in metrics:
        workdir.append_log({"step": step, **metrics})
    elif all(line["step"] != step for line in workdir.read_validation()):
        workdir.append_validation({"step": step, **metrics})


class TensorBoard:
    """Writes `train/*` and `validation/*`. SummaryWriter's thread would die on a full disk, and block the run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: RecordWriter | None = None

    def __call__(self, step: int, metrics: Metrics) -> None:
        group, events = "train" if "loss" in metrics else "validation", []
        if self._file is None:
            self._folder.mkdir(exist_ok=True)
            self._file = RecordWriter(str(self._folder.resolve() / f"events.out.tfevents.{time.time_ns()}"))
            # TensorBoard drops what an interrupted run wrote from that step on.
            restart = Event(step=step + (group != "train"), session_log=SessionLog(status=SessionLog.START))
            events = [Event(file_version="brain.Event:2"), restart]
        scalars = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in metrics.items()]
        for event in (*events, Event(step=step, summary=Summary(value=scalars))):
            event.wall_time = time.time()
            self._file.write(event.SerializeToString())
        self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class Progress:
    """Prints a line for each logged step, above a bar where one can be drawn."""

    def __init__(self, start: int, steps: int, batch_size: int) -> None:
        self._start, self._steps, self._batch_size = start, steps, batch_size
        self._step, self._seconds = start, 0.0  # of training alone, up to the last line
        self.bar = tqdm(
            desc="Training", total=steps, initial=start, unit="step", dynamic_ncols=True, disable=hides_bars()
        )

    def __call__(self, step: int, metrics: Metrics) -> None:
        measures = [
            f"{name.removeprefix(SHOWN)} {value:.2f}" for name, value in metrics.items() if name.startswith(SHOWN)
        ]
        speed = f"{metrics['tiles_per_second']:.1f} tiles/s, {metrics['data_wait']:.0%} waiting for data"
        status = ", ".join([f"loss {metrics['loss']:.4f}", *measures, speed])
        self._seconds += (step - self._step) * self._batch_size / metrics["tiles_per_second"]
        self._step = step
        left = self._seconds / (step - self._start) * (self._steps - step)
        logger.info("Step %d/%d: %s, ETA %s", step, self._steps, status, tqdm.format_interval(left))

    def close(self) -> None:
        self.bar.close()
