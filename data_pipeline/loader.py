"""Batches from the tile store: tf.data reads, decodes, pads and prefetches the tiles that `BatchOrder` names."""

import os
import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from data_pipeline.batch import Batch
from data_pipeline.order import BatchOrder
from data_pipeline.tiles.store import TileStore
from data_pipeline.tiling import PAD_COLOUR

_PREFETCH = 2  # batches
_LAST_STEP = 2**62


def batches(store: TileStore, order: BatchOrder, start_step: int = 0) -> Iterator[Batch]:
    """This host's share of batch `start_step` and of every later one."""
    return _iterate(_pipeline(store, order, start_step))


def _iterate(pipeline: Any) -> Generator[Batch, None, None]:
    # tf.data's threads call into Python, so they must be stopped before the interpreter is.
    running = [pipeline.as_numpy_iterator()]
    stop = weakref.finalize(pipeline, running.clear)  # also called at exit
    try:
        while running:
            yield Batch(*next(running[0]))
    finally:
        stop()


def _import_tensorflow() -> Any:
    """TensorFlow, without its start-up notices and without a claim on any accelerator."""
    # Errors only: it warns of "starvation" whenever a compilation keeps a batch waiting. JAX has already set 1.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    return tf


def _pipeline(store: TileStore, order: BatchOrder, start_step: int) -> Any:
    tf = _import_tensorflow()
    capacity = store.capacity
    height, width = store.spec.tile
    padding = np.array(PAD_COLOUR, np.uint8).reshape(3, 1, 1)
    features = {
        "pixels": tf.io.FixedLenFeature([], tf.string),
        "extent": tf.io.FixedLenFeature([2], tf.int64),
        "quads": tf.io.VarLenFeature(tf.float32),
        "labels": tf.io.VarLenFeature(tf.int64),
    }

    def read(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = order(int(step))
        return np.array([store.records[index] for index in indices.tolist()], object), indices

    def read_step(step: Any) -> tuple[Any, Any]:
        records, indices = tf.numpy_function(read, [step], [tf.string, tf.int32], stateful=False)
        return tf.ensure_shape(records, [order.local_size]), tf.ensure_shape(indices, [order.local_size])

    def decode(record: Any, index: Any) -> tuple[Any, ...]:
        example = tf.io.parse_single_example(record, features)
        extent = tf.cast(example["extent"], tf.int32)
        differences = tf.io.decode_raw(tf.io.decode_compressed(example["pixels"], "ZSTD"), tf.uint8)
        planes = tf.cumsum(tf.reshape(differences, [3, extent[0], extent[1]]), axis=1)
        planes = tf.stack([planes[0] + planes[1], planes[1], planes[2] + planes[1]])
        # Padding adds zeros, so the pad colour is taken off before it and put back after. uint8 wraps around.
        planes = tf.pad(planes - padding, [[0, 0], [0, height - extent[0]], [0, width - extent[1]]]) + padding
        labels = tf.cast(example["labels"].values, tf.int32)
        spare = capacity - tf.size(labels)
        quads = tf.pad(example["quads"].values, [[0, 8 * spare]])
        return (
            tf.ensure_shape(tf.transpose(planes, [1, 2, 0]), [height, width, 3]),
            extent,
            tf.reshape(quads, [capacity, 4, 2]),
            tf.pad(labels, [[0, spare]]),
            tf.range(capacity) < tf.size(labels),
            index,
        )

    # One process may feed eight GPUs, so the threads follow the cores and the batch.
    threads = min((os.cpu_count() or 1) + 1, _PREFETCH * order.local_size)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    return (
        tf.data.Dataset.range(start_step, _LAST_STEP)
        .map(read_step)
        .unbatch()
        .map(decode, num_parallel_calls=threads)
        .batch(order.local_size, drop_remainder=True)
        .prefetch(_PREFETCH)
        .with_options(options)
    )
