"""MMRotate's side. This runs in its own Python, of either line."""

import functools
import importlib
import logging
import sys
import time

import torch

from benchmarks.parity.cases import FULL
from benchmarks.parity.conditioning import condition
from benchmarks.speed import workloads
from benchmarks.speed.their_runs import limit_last_nms, measure, step_0x, step_1x
from benchmarks.speed.timing import Result, processor_seconds, serve

_LINES = {"0.x": ("peer", step_0x), "1.x": ("peer_1x", step_1x)}


def detector(name: str, size: int, repeats: int, checkpoint: str) -> Result:
    """Times the shipped model with seeded weights, which it writes to `checkpoint` first."""
    case, (module, make_step) = FULL[name], _LINES[FULL[name].line]
    peer = importlib.import_module(f"benchmarks.parity.{module}")
    logging.disable(logging.INFO)
    config = peer.peer_config(case)
    model, batch = peer.build(config), peer.as_batch(workloads.noise_tiles(size, 15), config)
    limit_last_nms(keep_threshold=True)
    condition(model, lambda: peer.detect(model, batch), case)  # It also warms prediction up.
    torch.save({"meta": peer.metadata(config, 15), "state_dict": model.state_dict()}, checkpoint)

    found, take = [], functools.partial(processor_seconds, repeats=repeats)
    with torch.no_grad():
        predict = measure(lambda: found.extend(peer.detect(model, batch)), take, time.process_time)
    step = make_step(model.train(), config)
    step(peer.as_batch(workloads.noise_tiles(size, 15, objects=1), config))  # One object spares most of the serial IoU.
    train = measure(lambda: step(batch), take, time.process_time)
    return {"predict": predict, "train": train, "detections": len(found[-1])}


if __name__ == "__main__":
    serve(sys.argv[1:], detector)
