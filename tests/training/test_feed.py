import itertools
import threading
import time
from contextlib import closing

import jax
import numpy as np
import pytest

from jaxrot.devices.mesh import data_mesh
from jaxrot.training.feed import Feed
from tests.training import stand_in


def test_batches_come_in_order_and_later_ones_are_sent_unasked():
    third_is_read = threading.Event()

    def shares():
        for step in itertools.count():
            if step == 2:
                third_is_read.set()
            yield stand_in.batch_at(step, 4)

    with closing(Feed(shares(), data_mesh())) as feed:
        first = next(feed)
        assert third_is_read.wait(60)
        for step, batch in enumerate([first, next(feed), next(feed)]):
            assert isinstance(batch.images, jax.Array)
            jax.tree.map(np.testing.assert_array_equal, batch, stand_in.batch_at(step, 4))


def test_a_loaders_error_reaches_the_loop():
    def shares():
        yield stand_in.batch_at(0, 4)
        raise OSError("the store is gone")

    with closing(Feed(shares(), data_mesh())) as feed:
        next(feed)
        with pytest.raises(OSError, match="the store is gone"):
            next(feed)


def test_the_log_shows_a_loader_that_holds_training_back(train, workdir, monkeypatch):
    batch_at = stand_in.batch_at
    monkeypatch.setattr(stand_in, "batch_at", lambda *arguments: time.sleep(0.2) or batch_at(*arguments))
    result = train(workdir, log_every=6, checkpoint_every=100)
    *_, before, line = workdir.read_log()
    assert line["tiles_per_second"] == pytest.approx(6 * 8 / (line["seconds"] - before["seconds"]), rel=0.01)
    assert 0.3 < line["data_wait"] <= 1
    assert "tiles/s" in result.stderr and "% waiting for data" in result.stderr
