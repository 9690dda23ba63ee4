"""The resolution and the scales that follow from the data, and the tiles that they give."""

import logging

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import le90_boxes
from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from data_pipeline.tiles import cut_tiles, plan_tiles
from data_pipeline.tiles.dropped_objects import find_dropped, report_dropped
from jaxrot.config.loading import load_config
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.training.resolve import resolve_config
from tests.data_pipeline import writers as w
from tests.inference.planted import plant

CARS = [("car", (20 + 40 * (k % 20), 20 + 40 * (k // 20), 22, 12, 0.3)) for k in range(120)]
PIER = ("pier", (450, 520, 700, 14, 0.4))


def resolve(root, *overrides, name="redet:cpu", **options):
    dataset = open_dataset(root, ["train"])
    config = resolve_config(load_config(name, overrides)[0], dataset, **options)
    return config, dataset.splits["train"]


def tiles_of(config, scenes):
    return plan_tiles(scenes, config.data.classes, tile_spec(config))


def labelled(root, boxes, side=900):
    w.put(root / "train/labelTxt/a.txt", w.dota(boxes))
    (root / "train/images").mkdir()
    w.Image.new("L", (side, side)).save(root / "train/images/a.png")
    return root


def ground(root, name, across, down, gain=1):
    """A boat of 24 × 8 m on 60 × 48 m of water, in pixels of `across` × `down` metres."""
    pixels = plant(480, 384, [(260, 170, 192, 64, 0.7)])[
        int(4 * down) :: int(8 * down), int(4 * across) :: int(8 * across)
    ]
    values = pixels.transpose(2, 0, 1)
    values = values if gain == 1 else values * np.float32(gain)
    w.raster(root / f"train/images/{name}.tif", values, Affine(across, 0, 500_000, 0, -down, 5_000_000))
    quad = w.corners((32.5, 21.25, 24, 8, 0.7)) / (across, down)
    w.put(root / f"train/labelTxt/{name}.txt", f"{' '.join(map(str, quad.ravel()))} boat 0")


@pytest.mark.parametrize("name", ["redet:demo", "redet:cpu", "rebidet_sa3_eas_ships:cpu"])
def test_mixed_resolutions_and_oblong_pixels_give_the_same_tile(tmp_path, name):
    for index, pixel in enumerate([(0.5, 0.5), (1, 1), (0.25, 0.25), (0.5, 1), (1, 0.5)]):
        ground(tmp_path, f"s{index}", *pixel)
    config, scenes = resolve(tmp_path, name=name)
    tiles = tiles_of(config, scenes)
    assert config.data.resolution == 0.5 and len(tiles) == 5
    for tile, content in zip(tiles.tiles, cut_tiles(tiles.tiles, radiometry(config)), strict=True):
        scale = tile.window.scale
        np.testing.assert_allclose(tile.quads[0], w.corners((65, 42.5, 48, 16, 0.7)) * scale, atol=0.01)
        red = content[..., 0] / 255
        assert red.sum() == pytest.approx(48 * 16 * scale**2, rel=0.03)
        centre = [np.average(axis + 0.5, weights=red) for axis in np.indices(red.shape)[::-1]]
        np.testing.assert_allclose(centre, tile.quads[0].mean(axis=0), atol=0.4 * scale)


def test_pictures_have_no_resolution_and_it_can_be_turned_off(tmp_path):
    assert resolve(labelled(tmp_path / "plain", CARS))[0].data.resolution is None
    ground(tmp_path / "placed", "a", 1, 0.5)
    config, scenes = resolve(tmp_path / "placed", "data.resolution=0", name="redet:demo")
    np.testing.assert_allclose(tiles_of(config, scenes).tiles[0].quads, scenes[0].objects.quads, atol=1e-4)


def test_a_run_that_resumes_keeps_the_inputs_that_it_was_saved_with(tmp_path):
    ground(tmp_path, "a", 1, 0.5, gain=10)
    saved = load_config("redet:cpu", ["data.scales=0.7", "data.stretch=((0, 3000),)"])[0]
    data = resolve(tmp_path, resumed=saved, cover_long=True)[0].data
    assert (data.resolution, data.scales, data.long_scales, data.stretch) == (None, (0.7,), (), ((0, 3000),))


def test_a_training_image_in_other_units_stops_the_run(tmp_path):
    for name, gain in {"a": 10, "b": 11, "c": 1e-3}.items():
        w.put(tmp_path / f"train/labelTxt/{name}.txt", w.dota(w.BOXES))
        w.raster(tmp_path / f"train/images/{name}.tif", w.noise(90, 120).transpose(2, 0, 1) * np.float32(gain))
    with pytest.raises(InputError, match=r"c\.tif: its values run from"):
        resolve(tmp_path)


@given(st.floats(200, 1500), st.floats(14, 60), st.floats(-1.57, 1.57), st.floats(780, 1200), st.floats(780, 1200))
def test_a_derived_scale_gets_coarser_ones_until_a_long_object_is_in_a_tile(
    tmp_path_factory, length, width, angle, x, y
):
    width = max(width, length / 50)
    root = labelled(tmp_path_factory.mktemp("long"), [*CARS, ("pier", (x, y, length, width, angle))], 2000)
    config, scenes = resolve(root)
    piers = np.concatenate([tile.quads[tile.labels == 1] for tile in tiles_of(config, scenes).tiles])
    assert le90_boxes(piers)[:, 3].max(initial=0) >= 2
    assert config.data.scales[0] == 0.98 and config.data.scales[1:] == config.data.long_scales
    assert not any(find_dropped(scenes[0], tile_spec(config), 2).reasons)


def test_the_coarser_scale_adds_only_the_tiles_of_long_objects_and_no_slots(tmp_path):
    config, scenes = resolve(labelled(tmp_path, [*CARS, PIER]))
    alone, _ = resolve(tmp_path, f"data.scales={config.data.scales[0]}")
    before, after = tiles_of(alone, scenes), tiles_of(config, scenes)
    assert alone.data.long_scales == () and not any(1 in tile.labels for tile in before.tiles)
    assert [tile.window for tile in after.tiles[: len(before)]] == [tile.window for tile in before.tiles]
    assert len(after) > len(before) and all(tile.labels.tolist() == [1] for tile in after.tiles[len(before) :])
    assert after.capacity == before.capacity
    inherited, _ = resolve(tmp_path, f"data.scales={config.data.scales[0]}", cover_long=True)
    assert inherited.data.scales == config.data.scales


def test_a_derived_scale_keeps_a_class_of_small_objects(tmp_path):
    halls = [("hall", (100 + 200 * k, 100, 150, 100, 0)) for k in range(4)]
    config, scenes = resolve(labelled(tmp_path, [*halls, ("car", (300, 500, 16, 8, 0))]))
    assert not any(find_dropped(scenes[0], tile_spec(config), 2).reasons)


def test_a_given_tiling_stays_and_what_it_leaves_out_is_named_by_class(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("data_pipeline"), "propagate", True)
    config, scenes = resolve(labelled(tmp_path, [*CARS, PIER, ("car", (50, 800, 9, 1, 0))]), name="redet:demo")
    report_dropped(scenes, tile_spec(config), config.augment.min_side)
    assert config.data.scales == (1.0,)
    assert "cut by every tile: pier 1 of 1." in caplog.text and "too small: car 1 of 121." in caplog.text
