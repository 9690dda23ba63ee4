import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from data_pipeline.order import BatchOrder
from data_pipeline.tiles import TileSet, TrainingTile


def tile_set(labels):
    return TileSet(tuple(TrainingTile(None, None, None, np.array(row, np.int32)) for row in labels), None)


@given(st.integers(1, 30), st.integers(1, 9), st.integers(0, 2**32 - 1))
def test_each_epoch_holds_each_tile_once(count, batch_size, seed):
    order = BatchOrder(tile_set([[0]] * count), batch_size=batch_size, seed=seed)
    epochs = np.concatenate([order(step) for step in range(count)]).reshape(batch_size, count)
    assert (np.sort(epochs) == np.arange(count)).all()


@given(st.integers(0, 10**7), st.sampled_from([2, 3, 6]))
def test_a_batch_depends_on_seed_and_step_alone(step, hosts):
    tiles, settings = tile_set([[0]] * 40 + [[1]]), {"batch_size": 6, "oversample": 0.3}
    alone = BatchOrder(tiles, seed=1, **settings)
    alone(step + 50)
    shares = [BatchOrder(tiles, seed=1, process_index=i, process_count=hosts, **settings)(step) for i in range(hosts)]
    assert np.concatenate(shares).tolist() == alone(step).tolist()
    assert BatchOrder(tiles, seed=2, **settings)(step).tolist() != alone(step).tolist()


def test_rare_classes_are_repeated_by_the_root_of_their_rarity():
    tiles = tile_set([[0, 0, 0]] * 47 + [[]] + [[0, 1]] * 2)  # √(0.25 / 0.04) = 2.5
    assert [BatchOrder(tiles, batch_size=1, seed=0, oversample=t).epoch_length for t in (0, 0.25)] == [50, 53]
    order = BatchOrder(tiles, batch_size=53, seed=0, oversample=0.25)
    counts = np.array([np.bincount(order(epoch)) for epoch in range(200)])
    assert (counts[:, :48] == 1).all()
    np.testing.assert_allclose(counts[:, 48:].mean(axis=0), 2.5, atol=0.12)
    assert order(0).tolist() != order(1).tolist()


def test_hosts_must_divide_the_batch():
    with pytest.raises(InputError, match=r"train\.batch_size"):
        BatchOrder(tile_set([[0]]), batch_size=3, seed=0, process_count=2)


def test_tiles_are_repeated_by_their_objects_and_rare_classes_count_more():
    tiles = tile_set([[], [0], [0] * 3199, [1] * 400])
    order = BatchOrder(tiles, batch_size=1, seed=0, by_objects=0.5)
    seen = np.bincount([order(step)[0] for step in range(20 * order.epoch_length)]) / 20
    np.testing.assert_allclose(seen, np.sqrt([1, 1, 3199, 400 * 8**0.7]), rtol=0.02, atol=0.11)
