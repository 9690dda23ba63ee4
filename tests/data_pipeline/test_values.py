"""Which pixels have data, and which values become 0 and 255."""

import ast

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.enums import ColorInterp

from data_pipeline.dataset.generated import draw_scene
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from data_pipeline.images.calibration import check_ranges, fit_radiometry
from tests.data_pipeline import writers as w

SCENE = np.asarray(draw_scene(np.random.default_rng(0))[0])[:256, :256].transpose(2, 0, 1)
COUNTS = SCENE.astype(np.uint16) * 12 + 200
STORED = Radiometry(stretch=((700, 3200),))


def has_data(path):
    with open_image(path) as image:
        found = image.read(0, 0, image.width, image.height)[1]
    return np.ones((image.height, image.width), bool) if found is None else found


def four_bands(path, fourth):
    values = np.concatenate([SCENE, fourth[None].astype(np.uint8)])
    if path.suffix == ".png":
        Image.fromarray(values.transpose(1, 2, 0)).save(path)
    else:
        with rasterio.open(w.raster(path, values)) as file:
            assert file.colorinterp[3] == ColorInterp.alpha
    return path


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_near_infrared_that_is_tagged_as_alpha_hides_nothing(tmp_path, suffix):
    water = SCENE[2] > SCENE[0] + 50.0
    assert water.any()
    assert has_data(four_bands(tmp_path / f"a.{suffix}", np.where(water, 0, np.minimum(255, SCENE[1] * 2.0)))).all()


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize(("start", "feather", "opaque"), [(60, 1, 255), (60, 20, 255), (250, 1, 255), (60, 1, 1)])
def test_a_true_alpha_band_is_a_mask(tmp_path, suffix, start, feather, opaque):
    alpha = np.broadcast_to(np.clip((np.arange(256) - start) / feather, 0, 1) * opaque, (256, 256))
    np.testing.assert_array_equal(has_data(four_bands(tmp_path / f"a.{suffix}", alpha)), alpha > 0)


@pytest.mark.parametrize("in_sidecar", [False, True])
def test_nodata_values_hold_for_all_bands_together(tmp_path, in_sidecar):
    values = SCENE.copy()
    values[:, :10], values[:2, 10:20] = np.reshape((255, 0, 7), (3, 1, 1)), np.reshape((255, 0), (2, 1, 1))
    path = w.raster(tmp_path / "a.tif", values)
    if in_sidecar:
        notes = '<PAMDataset><Metadata><MDI key="NODATA_VALUES">255 0 7</MDI></Metadata></PAMDataset>'
        w.put(tmp_path / "a.tif.aux.xml", notes)
    else:
        with rasterio.open(path, "r+") as file:
            file.update_tags(NODATA_VALUES="255 0 7")
    assert not has_data(path)[:10].any() and has_data(path)[10:].all()


@given(st.integers(0, 220), st.integers(0, 220), st.integers(5, 36), st.sampled_from([-20_000, 4500, 20_000, 32_767]))
def test_a_patch_of_extreme_values_does_not_move_the_stretch(tmp_path_factory, x, y, side, value):
    values = COUNTS.astype(np.int16)
    values[:, y : y + side, x : x + side] = value
    rest = np.ma.masked_equal(values, value)
    expected = [np.percentile(band.compressed(), (0.1, 99.9)) for band in rest]
    path = w.raster(tmp_path_factory.mktemp("patch") / "a.tif", values)
    np.testing.assert_allclose(fit_radiometry([path]).stretch, expected)


@pytest.mark.parametrize("fill", [0, -9999, -3.4e38])
def test_a_collar_that_nobody_declared_does_not_move_the_stretch(tmp_path, fill):
    values = COUNTS.astype(np.float32)
    values[:, :150] = fill
    expected = np.percentile(COUNTS[:, 150:].reshape(3, -1), (0.1, 99.9), axis=1).T
    np.testing.assert_allclose(fit_radiometry([w.raster(tmp_path / "a.tif", values)]).stretch, expected)


def test_a_black_background_is_no_collar(tmp_path):
    values = np.zeros((1, 256, 256), np.uint16)
    values[:, 10:30, 10:30], values[:, 200:220, 90:110] = 1000, 2000
    assert fit_radiometry([w.raster(tmp_path / "a.tif", values)]).stretch == ((0, 2000),) * 3


def test_the_stretch_covers_rare_bright_objects_but_not_glint(tmp_path):
    sea = np.random.default_rng(0).integers(280, 320, (3, 256, 256)).astype(np.uint16)
    places = [(20, 30), (100, 200), (220, 60)]
    for x, y in places:
        sea[:, y - 2 : y + 2, x - 2 : x + 2] = 4000
    sea[:, 120:140, 120:140] = 50_000
    path = w.raster(tmp_path / "a.tif", sea)
    fitted = fit_radiometry([path], objects={path: np.array([w.corners((x, y, 4, 4, 0)) for x, y in places])})
    assert fitted.stretch == ((280, 4000),) * 3
    check_ranges([path], fitted)


@pytest.mark.parametrize(
    ("values", "radiometry"),
    [
        (COUNTS / 1e4, STORED),
        (COUNTS / 1e4, Radiometry(stretch=((0, 3000),))),  # black, though not below the range
        (COUNTS, Radiometry(stretch=((0.07, 0.32),))),
        (COUNTS * 16, STORED),
        (np.pad(COUNTS / 1e4, ((0, 0), (0, 0), (2000, 0))), STORED),
    ],
)
def test_an_image_in_other_units_is_refused_with_a_stretch_that_works(tmp_path, values, radiometry):
    path = w.raster(tmp_path / "a.tif", values)
    with pytest.raises(InputError, match=r"a\.tif: its values run from") as error:
        check_ranges([path], radiometry)
    advised = str(error.value).partition("data.stretch=")[2].partition('"')[0]
    check_ranges([path], Radiometry(stretch=ast.literal_eval(advised)))


@pytest.mark.parametrize(
    "values",
    [
        COUNTS,
        COUNTS // 2,
        SCENE,
        np.zeros_like(COUNTS),
        np.pad(COUNTS[..., :40], ((0, 0), (0, 0), (2000, 0))),
        np.pad(COUNTS[..., :40], ((0, 0), (0, 0), (2000, 0)), constant_values=65535),
    ],
)
def test_dim_blank_and_mostly_empty_images_are_not_refused(tmp_path, values):
    check_ranges([w.raster(tmp_path / "a.tif", values)], STORED)
