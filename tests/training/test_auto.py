"""What `auto` chooses, from labels alone."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import box_corners
from data_pipeline.errors import InputError
from data_pipeline.labels.objects import Objects
from data_pipeline.scene import Scene
from jaxrot.config.loading import load_config
from jaxrot.config.open_keys import open_keys
from jaxrot.config.tiles import tile_spec
from jaxrot.models.build import build_model
from jaxrot.target import CPU, GPU, targeting
from jaxrot.training import auto
from jaxrot.training.inheritance import inherit


@pytest.fixture(autouse=True)
def _one_core(monkeypatch):
    monkeypatch.setattr(auto.os, "sched_getaffinity", lambda _: {0}, raising=False)


def scenes(side=2000, upright=(), **classes):
    """Four scenes. Each class is (objects in a scene, length, width)."""
    random, made = np.random.default_rng(0), []
    names = tuple(name for name, (count, *_) in classes.items() for _ in range(count))
    for number in range(4):
        angles = [0 if name in upright else random.uniform(0, np.pi) for name in names]
        boxes = np.column_stack([random.uniform(0, side, (len(names), 2)), [classes[n][1:] for n in names], angles])
        objects = Objects(box_corners(boxes), names, np.zeros(len(names), bool))
        made.append(Scene(name=str(number), image=None, width=side, height=side, objects=objects))
    return made


def chosen(data, *overrides, name="auto", target=CPU, resumed=None):
    config = load_config(name, ["data.classes=a,b", *overrides])[0]
    with targeting(target):
        auto.choose_open_keys(config, data, resumed)
    return config


def test_small_objects_get_the_finest_stride_and_large_ones_a_coarser(caplog):
    with caplog.at_level(logging.INFO, "jaxrot"):
        small, large = chosen(scenes(car=(50, 16, 4))), chosen(scenes(ship=(5, 320, 80)))
    assert (small.model.pyramid.first_level, small.data.scales) == (2, (2.0,))
    assert (large.model.pyramid.first_level, large.data.scales) == (3, (0.25,))
    assert "data.scales=(2.0,)" in caplog.text and "train.batch_size=" in caplog.text


def test_a_small_class_among_large_ones_sets_the_scale_and_long_ones_get_a_coarser():
    config = chosen(scenes(car=(10, 12, 12), pier=(60, 400, 60)))
    assert config.data.scales == (1.0, 0.44, 0.19) and config.data.long_scales == (0.44, 0.19)


def test_classes_are_upright_by_their_boxes_and_not_by_their_names():
    data = scenes(upright=["silo"], silo=(20, 30, 30), roundabout=(20, 30, 20))
    assert chosen(data).augment.upright_classes == ("silo",)


def test_more_time_or_a_gpu_gives_a_wider_network_and_a_larger_batch():
    data = scenes(car=(50, 50, 20))
    configs = [chosen(data, f"train.minutes={minutes}") for minutes in (2, 15, 120)] + [chosen(data, target=GPU)]
    assert np.all(np.diff([config.model.pyramid.channels for config in configs]) > 0)
    assert np.all(np.diff([c.train.batch_size * c.augment.crop**2 for c in configs]) >= 0)
    assert configs[-1].train.batch_size > 2 * configs[1].train.batch_size
    assert configs[1].data.scales < configs[-1].data.scales <= (1.0,)


def test_the_fast_form_has_no_roi_stage_and_is_narrower():
    usual, fast = (chosen(scenes(car=(50, 50, 20)), name=name) for name in ("auto", "auto:fast"))
    assert (len(build_model(usual).head.stages), len(build_model(fast).head.stages)) == (2, 0)
    assert fast.model.pyramid.channels < usual.model.pyramid.channels
    with pytest.raises(InputError, match="auto:fast"):
        load_config("auto:cpu")


def test_keys_that_are_set_are_kept_and_steer_the_rest():
    given = ["data.scales=3.0", "data.tile=128,128", "model.backbone.depths=1,1", "train.accumulate=5"]
    config = chosen(scenes(car=(50, 50, 20)), *given)
    assert (config.data.scales, config.data.tile, config.model.pyramid.first_level) == ((3.0,), (128, 128), 3)
    assert config.data.gap < 128 and config.augment.crop <= 128
    assert len(config.model.backbone.widths) == 2 and config.train.batch_size % 5 == 0


def test_a_resumed_run_keeps_its_choices_and_fine_tuning_its_network():
    first, other = chosen(scenes(car=(50, 50, 20))), scenes(ship=(5, 320, 80))
    resumed = chosen(other, "train.minutes=500", target=GPU, resumed=first)
    assert (resumed.model.to_dict(), resumed.data.to_dict()) == (first.model.to_dict(), first.data.to_dict())
    tuned = inherit(load_config("auto", ["train.minutes=500"])[0], first)
    auto.choose_open_keys(tuned, other)
    for key in ("backbone", "pyramid", "exact.hidden", "exact.finest_size"):
        assert tuned.model[key] == first.model[key]
    assert tuned.data.scales == first.data.scales


kinds = st.tuples(st.integers(1, 40), st.floats(1, 3000), st.floats(0.2, 300))


@given(kinds, kinds, st.integers(16, 30_000), st.floats(0.1, 5000), st.sampled_from([CPU, GPU]))
def test_any_labels_give_a_config_that_builds(a, b, side, minutes, target):
    config = chosen(scenes(side, a=a, b=b), f"train.minutes={minutes}", target=target)
    assert not open_keys(config) and build_model(config).head.stages
    assert config.augment.crop <= min(tile_spec(config).tile) and config.train.batch_size >= 4
