"""Large windows: they cover the image, waste little, and turn with it."""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from data_pipeline.images.pictures import Picture
from data_pipeline.resampling import Resampler
from data_pipeline.tiling import PAD_COLOUR
from jaxrot.config.checks import check_config
from jaxrot.inference.reading import WindowReader
from jaxrot.inference.windows import centred_windows, rooms, window_shapes
from jaxrot.training.resolve import _usual_sizes
from tests.inference.planted import make_config

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
SIDES = st.integers(1, 400)
SCALES = st.sampled_from([1.0, 0.61, 0.5, 0.25, 0.05, 1.5])


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def inputs(config, pixels, size=None):
    size = size or pixels.shape[1::-1]
    resampler = Resampler(open_image(pixels), size)
    return [resampler.read(each)[0] for each in centred_windows(config, *size, window_shapes(config))]


def as_set(arrays):
    return sorted((array.shape, array.tobytes()) for array in arrays)


@quick
@given(SIDES, SIDES, st.booleans(), SCALES, st.sampled_from([(1, 1), (0.7, 1.3)]))
def test_a_turned_or_mirrored_image_gives_the_same_inputs_turned_or_mirrored(width, height, square, scale, factors):
    config, pixels = make_config(predict__window=192, data__scales=(scale,)), noise(width, width if square else height)
    size = tuple(np.ceil(np.multiply(pixels.shape[1::-1], factors)).astype(int).tolist())  # at a ground resolution
    upright = inputs(config, pixels, size)
    assert as_set(inputs(config, np.rot90(pixels), size[::-1])) == as_set(map(np.rot90, upright))
    assert as_set(inputs(config, pixels[::-1], size)) == as_set(each[::-1] for each in upright)


@quick
@given(SIDES, SIDES, st.sampled_from([{"predict__turn_windows": True}, {"data__fit": True, "data__tile": (96, 160)}]))
def test_windows_that_are_turned_to_fit_a_shape_differ_only_by_turns(width, height, keys):
    def unturned(arrays):
        return sorted(as_set(np.rot90(each, k) for k in range(4))[0] for each in arrays)

    config, pixels = make_config(predict__window=192, data__scale_range=(0.6, 1.0), **keys), noise(width, height)
    upright = inputs(config, pixels)
    assert {each.shape[:2] for each in upright} <= set(window_shapes(config))
    assert unturned(inputs(config, np.rot90(pixels))) == unturned(upright)


@quick
@given(st.integers(1, 5000), st.integers(1, 5000), SCALES)
def test_windows_cover_the_image_and_overlap_by_the_gap(width, height, scale):
    config = make_config(predict__window=512, data__scales=(scale,))
    bounds = np.array([each.bounds for each in centred_windows(config, width, height, window_shapes(config))])
    assert shapely.union_all(shapely.box(*bounds.T)).buffer(1e-4).contains(shapely.box(0, 0, width, height))
    for axis in (0, 1):
        starts, ends = np.unique(bounds[:, axis]), np.unique(bounds[:, axis + 2])
        assert ((ends[:-1] - starts[1:]) * scale > config.data.gap - 2.001).all()


@pytest.mark.parametrize("scale", [0.61, 0.25, 0.04, 1.0, 1.5])
def test_pixels_are_those_of_the_filter_that_cuts_training_tiles(scale, monkeypatch):
    monkeypatch.setattr("data_pipeline.resampling._STRIP_PIXELS", 9000)
    config, pixels = make_config(predict__window=128, data__scales=(scale,)), noise(331, 402)
    for window in centred_windows(config, 331, 402, window_shapes(config)):
        found, _ = Resampler(open_image(pixels), (331, 402)).read(window)
        (left, top), (right, bottom) = window.to_input(np.array([[0, 0], [331, 402]])).clip(0, found.shape[1::-1])
        whole = np.array([np.ceil([left, top]), np.floor([right, bottom])], int)
        box = window.to_scene(whole).clip(0, (331, 402)).ravel().tolist()
        wanted = PIL.Image.fromarray(pixels).resize((whole[1] - whole[0]).tolist(), PIL.Image.Resampling.BILINEAR, box)
        errors = found[slice(*whole[:, 1]), slice(*whole[:, 0])] - np.asarray(wanted, int)
        assert np.abs(errors).max() <= 2 and np.abs(errors).mean() < 0.4 and abs(errors.mean()) < 0.3


@quick
@given(SIDES, SIDES, SCALES)
def test_an_image_too_large_to_resample_at_once_gives_the_same_inputs(width, height, scale):
    config, pixels = make_config(predict__window=128, data__scales=(scale,)), noise(width, height)
    pixels = np.dstack([pixels, np.broadcast_to(np.arange(height)[:, None] > height // 3, (height, width)) * 255])
    size, image = (width, height), Picture(pixels.astype(np.uint8), Radiometry(), "a third without data")
    windows = centred_windows(config, *size, window_shapes(config))
    at_once = list(map(WindowReader(image, size).read, windows, itertools.repeat(None)))
    with mock.patch.multiple("data_pipeline.resampling", _WHOLE_PIXELS=0, _STRIP_PIXELS=5000):
        np.testing.assert_equal(list(map(WindowReader(image, size).read, windows, itertools.repeat(None))), at_once)


@pytest.mark.parametrize("size", [(100, 60), (400, 330), (201, 60)])
def test_at_a_scale_of_one_the_pixels_are_the_images_own(size):
    config, pixels = make_config(predict__window=128, predict__window_shapes=1), noise(*size)
    padded = np.stack([np.pad(pixels[..., k], 128, constant_values=PAD_COLOUR[k]) for k in range(3)], -1)
    for window, found in zip(centred_windows(config, *size, [(128, 128)]), inputs(config, pixels), strict=True):
        x, y = int(window.x) + 128, int(window.y) + 128
        np.testing.assert_array_equal(found, padded[y : y + 128, x : x + 128])


@pytest.mark.parametrize(("scale", "shape"), [(1.0, (512, 640)), (0.85, (448, 544))])
def test_equal_frames_get_one_window_that_fits_them(scale, shape):
    config = make_config(predict__window=-1, predict__image_sizes=((640, 512),), data__scales=(scale,))
    assert [window.input_shape for window in centred_windows(config, 640, 512, window_shapes(config))] == [shape]


@pytest.mark.parametrize(("count", "turn", "multiple"), list(itertools.product((1, 6), (False, True), (32, 128))))
def test_shapes_are_few_and_suit_the_backbone(count, turn, multiple):
    config = make_config(predict__window=1000, predict__window_shapes=count, predict__turn_windows=turn)
    shapes = np.array(window_shapes(config, multiple))
    assert len(shapes) <= count and shapes.max() == 1000 // multiple * multiple and not (shapes % multiple).any()


def test_caps_grow_with_a_windows_area():
    assert list(rooms(make_config(), (128, 128))) == [1, 4, 16]
    assert list(rooms(make_config(predict__room=6), (256, 320))) == [5, 20, 30]


def test_a_window_that_would_be_mostly_overlap_is_refused():
    with pytest.raises(InputError, match=r"predict\.window.*overlap of 48"):
        check_config(make_config(predict__window=64))


@pytest.mark.parametrize(("sizes", "wanted"), [([(640, 512)] * 99, 1), ([(9 + k, 50) for k in range(99)], 64)])
def test_training_records_a_spread_of_its_images_sizes(sizes, wanted):
    recorded = _usual_sizes([SimpleNamespace(width=width, height=height) for width, height in sizes[::-1]])
    assert len(set(recorded)) == len(recorded) == wanted and (recorded[0], recorded[-1]) == (sizes[0], sizes[-1])
