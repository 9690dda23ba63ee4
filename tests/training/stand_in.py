"""A model with a detector's training interface that compiles in a moment, and `train` wired to it.

Everything else is real: the flags, the checks, the lock, the step, the loop and the checkpoints.
"""

import itertools
import os
import resource
import signal
import time
from contextlib import nullcontext
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import path_aware_map

from data_pipeline.batch import Batch
from jaxrot.checkpoints import saved_steps
from jaxrot.devices import hosts
from jaxrot.devices.mesh import check_batch_size
from jaxrot.models.layers import BatchNorm
from jaxrot.ops.structures import Mean
from jaxrot.training import feed
from jaxrot.training.averaging import MovingAverage
from jaxrot.training.budget import Budget
from jaxrot.training.callbacks import reporting
from jaxrot.training.loop import Validation
from jaxrot.training.optimizer import Optimizer
from jaxrot.training.preflight import check_inputs
from jaxrot.training.resume import check_same_run, keep_timed_steps
from jaxrot.training.step import TrainStep
from jaxrot.training.trainer import train_model

TILES = 40
SIDE = 4
BAD_LOSS, BAD_GRADIENT = 1e30, 0.0  # values of a tile's first corner


class StandIn(nn.Module):
    """Regresses a number per image."""

    normalises_over_batch: bool = True

    @nn.compact
    def losses(self, images, extents, targets, keys, progress):
        x = nn.Dense(64, name="frozen")(images.reshape(len(images), -1) / 255.0)
        x = nn.Dense(64, use_bias=False, name="hidden")(x)
        x = BatchNorm(name="norm")(x, self.normalises_over_batch)
        x += 0.1 * jax.vmap(lambda key: jax.random.normal(key, x.shape[1:]))(keys[:, 0])
        found = nn.Dense(1, name="out")(jnp.tanh(x))[:, 0]
        # The root is finite at a target of 0, and its gradient is not.
        terms = {"fit": (found - targets) ** 2, "root": 0.01 * jnp.sqrt((found**2 + 1) * targets**2)}
        diagnostics = {"progress": jnp.full(len(x), progress), "train_draw": jax.vmap(jax.random.uniform)(keys[:, 1])}
        return tuple({name: Mean(each.sum(), len(x)) for name, each in part.items()} for part in (terms, diagnostics))


def augment(key, batch):
    images = batch.images + jax.random.normal(key, batch.images.shape)
    return images, batch.extents, batch.quads[:, 0, 0, 0]


def trainable(params):
    return path_aware_map(lambda path, _: path[0] != "frozen", params)


def initial_variables():
    draw = np.random.default_rng(0)

    def normal(*shape):
        return (draw.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)

    params = {
        "frozen": {"kernel": normal(SIDE * SIDE * 3, 64), "bias": normal(64)},
        "hidden": {"kernel": normal(64, 64)},
        "norm": {"scale": 1 + normal(64), "bias": normal(64)},
        "out": {"kernel": normal(64, 1), "bias": normal(1)},
    }
    return {"params": params, "batch_stats": {"norm": {"mean": normal(64), "var": np.ones(64, np.float32)}}}


def batch_at(step, size, corner=None):
    """The global batch that follows `step` finished steps. `corner` spoils one of its tiles."""
    tiles = ((step * size + np.arange(size)) % TILES).astype(np.int32)
    images = np.random.default_rng(1).integers(0, 256, (TILES, SIDE, SIDE, 3), np.uint8)[tiles]
    quads = np.zeros((size, 1, 4, 2), np.float32)
    quads[:, 0, 0, 0] = images[:, 0, 0, 0] / 255 + 0.5
    if corner is not None:
        quads[-1, 0, 0, 0] = corner
    labels = np.zeros((size, 1), np.int32)
    return Batch(images, np.full((size, 2), SIDE, np.int32), quads, labels, labels == 0, tiles)


def train_and_evaluate(config, data, workdir, chosen=(), callbacks=(), *, started=None, by_default=False):
    """Replaces the function of that name. $MISHAPS holds words such as "SIGKILL@7": that happens before step 7."""
    size = config.train.batch_size
    mishaps = [word.split("@") for word in os.environ.get("MISHAPS", "").split()]
    scores = iter(map(float, os.environ.get("SCORES", "").split()))

    sampled = frozenset(map(int, os.environ.get("SAMPLED", "").split()))

    def batches(start):
        share = np.split(np.arange(size), jax.process_count())[jax.process_index()]
        for step in itertools.count(start):
            corners = [_cause(mishap, workdir) for mishap, when in mishaps if int(when) == step + 1]
            yield Batch(*(field[share] for field in batch_at(step, size, *corners)))

    def validate(variables, step):
        assert set(variables) == {"params", "batch_stats"}
        return dict.fromkeys(("ap50", "ap75", "map"), next(scores))

    def estimate(variables, step):
        return {"sample_ap50": 1.0, "sample_bias": float(variables["params"]["out"]["bias"][0])}

    # A mishap must come when the loop takes its batch, and not while that is read ahead.
    @mock.patch.object(feed, "read_ahead", (lambda batches: batches) if mishaps else feed.read_ahead)
    def run(report):
        check_same_run(workdir, config)
        kept = keep_timed_steps(workdir, config, "train.minutes" in chosen)
        optimizer, average = Optimizer.from_config(config.train), MovingAverage.from_config(config.train)
        train_model(
            kept,
            workdir,
            TrainStep(StandIn(), augment, optimizer, trainable, config.train.accumulate, average=average),
            initial_variables=initial_variables,
            batches=batches,
            tiles_per_epoch=TILES,
            scenes={"a scene"},
            report=report,
            validation=lambda steps: Validation(validate, config.train.validate_every, estimate, sampled),
            describe_tile=lambda tile: f"tile-{tile}",
            budget=Budget.from_config(kept.train, started, rehearse),
        )

    check_inputs(config, data, workdir)
    check_batch_size(size, config.train.accumulate, jax.device_count())
    with workdir.lock() if hosts.is_first() else nullcontext(), reporting(workdir, callbacks) as report:
        run(report)


def rehearse(variables, allowance):
    return lambda start, steps: 0.0


def _cause(mishap, workdir):
    if mishap in ("bad-loss", "bad-gradient"):
        return BAD_LOSS if mishap == "bad-loss" else BAD_GRADIENT
    if mishap in ("SIGTERM", "SIGINT"):
        signal.raise_signal(signal.Signals[mishap])
        return None
    while not workdir.steps():  # The mishaps below come after a first checkpoint, however slow the disk is.
        time.sleep(0.01)
    if mishap == "SIGKILL":
        os.kill(os.getpid(), signal.SIGKILL)
    elif mishap == "SIGKILL-in-save":  # When Orbax has written its files, and the checkpoint has no name yet.
        saved_steps.file_hash = lambda path: os.kill(os.getpid(), signal.SIGKILL)
    elif mishap == "full-disk":  # From now on the system refuses any write past a file's first 8 kB.
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
    else:
        raise ValueError(mishap)
    return None
