import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline import limits, tiling
from data_pipeline.boxes import le90_boxes
from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from data_pipeline.images import open_image
from data_pipeline.polygons import Coverage
from data_pipeline.tiles import plan_tiles
from data_pipeline.tiling import PAD_COLOUR, TileSpec, plan_windows, read_tile
from tests.data_pipeline import writers as w


@given(st.integers(1, 6000), st.sampled_from([(0.5, 2048, 1000), (1.0, 1024, 500), (1.5, 682, 333)]))
def test_windows_follow_the_standard_rule(length, setting):
    scale, size, gap = setting
    count = 1 if length <= size else math.ceil((length - size) / (size - gap) + 1)
    starts = [index * (size - gap) for index in range(count)]
    starts[-1] = max(0, min(starts[-1], length - size))
    windows = plan_windows(length, 10, TileSpec((1024, 1024), 500, (scale,)))
    assert [(window.x, window.y, window.width, window.height) for window in windows] == [
        (x, 0, size, size) for x in starts
    ]
    assert windows[0].scale == 1024 / size


@given(st.integers(40, 500), st.integers(40, 500), st.floats(0.3, 2.5), st.booleans())
def test_resampled_pixels_land_where_their_labels_do(width, height, scale, fit):
    y, x = np.mgrid[:200, :240].astype(np.uint8)
    image, spec = open_image(np.dstack([x, y, x])), TileSpec((64, 96), 16, (scale,), fit)
    windows = plan_windows(width, height, spec)
    for window in (windows[0], windows[len(windows) // 2], windows[-1]):
        tile, (rows, columns) = read_tile(image, window, spec, (width, height))
        sources = window.to_scene(np.stack(np.mgrid[:rows, :columns][::-1], -1) + 0.5) * (240 / width, 200 / height)
        assert np.abs(tile[:rows, :columns, :2] + 0.5 - sources)[3:-3, 3:-3].max(initial=0) < 0.65


def test_a_window_too_large_to_decode_at_once_is_read_in_strips(tmp_path, monkeypatch):
    y, x = np.mgrid[:1000, :900] // 4
    spec, window = TileSpec((32, 32)), tiling.Window(8, 10, 64, 64, 0.5)
    with open_image(w.raster(tmp_path / "a.tif", np.stack([x, y, x]).astype(np.uint8))) as image:
        expected, _ = read_tile(image, window, spec, (90, 80))
        monkeypatch.setattr(tiling, "_STRIP_PIXELS", 30_000)
        monkeypatch.setattr(limits, "PIXELS_AT_ONCE", 30_000)
        np.testing.assert_allclose(read_tile(image, window, spec, (90, 80))[0].astype(int), expected, atol=1)


@given(st.integers(60, 250), st.integers(60, 250), st.floats(0.3, 2.5), st.booleans())
def test_pixels_land_where_their_labels_do(width, height, scale, fit):
    """Red and green hold each scene pixel's own position, so a tile shows where each of its pixels came from."""
    y, x = np.mgrid[:height, :width].astype(np.uint8)
    image, spec = open_image(np.dstack([x, y, x])), TileSpec((64, 96), 16, (scale,), fit)
    windows = plan_windows(width, height, spec)
    for window in (windows[0], windows[-1]):
        tile, (rows, columns) = read_tile(image, window, spec)
        centres = np.stack(np.mgrid[:rows, :columns][::-1], -1) + 0.5
        sources = window.to_scene(centres)
        np.testing.assert_allclose(window.to_input(sources), centres, atol=1e-9)
        errors = (tile[:rows, :columns, :2] + 0.5 - sources)[2:-2, 2:-2]
        assert np.abs(errors).max() < 0.6  # whole grey levels
        for axis in (0, 1):
            assert np.abs(errors.mean(axis)).mean() < 0.51
        assert (
            tile.shape == (64, 96, 3) and (tile[rows:] == PAD_COLOUR).all() and (tile[:, columns:] == PAD_COLOUR).all()
        )


@pytest.mark.parametrize(
    "spec", [TileSpec((160, 160), 0, (s,)) for s in (0.37, 0.5, 1.5)] + [TileSpec((96, 160), fit=True)]
)
def test_a_spot_keeps_its_place_to_a_twentieth_of_a_pixel(spec):
    y, x = np.mgrid[:105, :83] + 0.5
    spot = np.array([60.3, 81.7])
    pixels = np.rint(250 * np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / 40)).astype(np.uint8)
    (window,) = plan_windows(83, 105, spec)
    tile, (rows, columns) = read_tile(open_image(np.dstack([pixels] * 3)), window, spec)
    centre = [np.average(axis + 0.5, weights=tile[:rows, :columns, 0]) for axis in np.mgrid[:rows, :columns][::-1]]
    np.testing.assert_allclose(centre, window.to_input(spot), atol=0.05)


def test_a_portrait_image_is_turned_and_loses_no_scale():
    spec = TileSpec((512, 800), fit=True)
    (landscape,), (portrait,) = plan_windows(1600, 900, spec), plan_windows(900, 1600, spec)
    assert (landscape.scale, landscape.turned, portrait.scale, portrait.turned) == (0.5, False, 0.5, True)


boxes = st.tuples(st.floats(-20, 80), st.floats(-20, 80), st.floats(2, 90), st.floats(2, 90), st.floats(-4, 4))


@given(boxes)
def test_shares_match_a_count_of_points_in_any_corner_order(box):
    quad = w.corners(box)
    u, v = (np.mgrid[:200, :200].reshape(2, -1, 1) + 0.5) / 200
    points = quad[0] + u * (quad[1] - quad[0]) + v * (quad[3] - quad[0])
    expected = ((points > (5, 10)) & (points < (55, 50))).all(axis=1).mean()
    shares = Coverage(np.stack([quad, quad[::-1], quad[[0, 2, 1, 3]]])).shares(5, 10, 50, 40)
    np.testing.assert_allclose(shares, expected, atol=0.01)


def test_the_least_rectangles_sides_and_angle():
    quads = np.stack([w.corners((9, 9, 4, 20, 0.3)), np.zeros((4, 2)), w.corners((9, 9, 6, 0, 0))])
    *_, long, short, angle = le90_boxes(quads).T
    np.testing.assert_allclose([long, short], [[20, 0, 6], [4, 0, 0]], atol=1e-6)
    assert angle[0] == pytest.approx(0.3 - np.pi / 2)


def test_an_object_joins_a_tile_whole_from_70_percent(tmp_path):
    lines = [f"{x} 9 {x + 20} 9 {x + 20} 19 {x} 19 car 2" for x in (50, 51)] + ["5 5 5 5 5 9 5 9 car"]
    w.scene(tmp_path, "train", "a", "\n".join(lines), width=320, height=64)
    scenes, spec = open_dataset(tmp_path).splits["train"], TileSpec((64, 64))
    (tile,) = plan_tiles(scenes, ["bus", "car"], spec).tiles
    assert shapely.Polygon(tile.quads[0]).bounds == (50, 9, 70, 19) and tile.labels.tolist() == [1]
    assert [len(plan_tiles(scenes, ["car"], spec, share)) for share in (0.5, 1.0)] == [3, 5]
    with pytest.raises(InputError, match="no tile holds an object"):
        plan_tiles(scenes, ["car"], TileSpec((8, 8)))


@pytest.mark.parametrize(("side", "sizes"), [(120, {128, 64}), (70, {64}), (30, {64})])
def test_a_scale_that_is_mostly_padding_is_not_trained_on(tmp_path, side, sizes):
    w.scene(tmp_path, "train", "a", "5 5 25 5 25 15 5 15 car", width=side, height=side)
    tiles = plan_tiles(open_dataset(tmp_path).splits["train"], ["car"], TileSpec((64, 64), 0, (0.5, 1.0)))
    assert {tile.window.width for tile in tiles.tiles} == sizes


@pytest.mark.parametrize("values", [{"gap": 64}, {"gap": -1}, {"scales": (0.0,)}, {"scales": (math.nan,)}])
def test_bad_settings(values):
    with pytest.raises(InputError, match=f"data.{next(iter(values))}"):
        TileSpec((64, 64), **values)


def test_real_scenes_give_mmrotates_tiles(real_data):
    dataset = open_dataset(real_data / "dota", ["train"])
    tiles = plan_tiles(dataset.splits["train"], dataset.classes, TileSpec((1024, 1024), 200), empty_share=1.0)
    counts = [len(tile.labels) for tile in tiles.tiles]
    assert (len(counts), np.count_nonzero(counts), sum(counts)) == (416, 410, 27_801)
    scales = TileSpec((1024, 1024), 500, (0.5, 1.0, 1.5))
    counts = [len(tile.labels) for tile in plan_tiles(dataset.splits["train"], dataset.classes, scales, 1.0).tiles]
    assert (len(counts), np.count_nonzero(counts), sum(counts)) == (2039, 1911, 100_543)
    assert (len(dataset.classes), dataset.protocol) == (15, "dota-v1.0")
