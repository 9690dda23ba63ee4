import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp

from data_pipeline import images, limits
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image, rasters, verify_image
from data_pipeline.images.calibration import fit_radiometry
from data_pipeline.tiling import PAD_COLOUR, TileSpec, Window, read_tile
from tests.data_pipeline import writers as w

PIXELS = w.noise(40, 56) // 4 + 60  # far from the full range, so a stretch would show
PLAIN = Radiometry()
pytestmark = pytest.mark.filterwarnings("error::rasterio.errors.NotGeoreferencedWarning")


def whole(path, radiometry=PLAIN):
    with open_image(path, radiometry) as image:
        return image.read(0, 0, image.width, image.height)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for mode in ("RGB", "L", "P", "1") for suffix in ("png", "bmp", "tif")]
    + [("RGB", "webp"), ("RGB", "jp2"), ("L", "jp2"), ("RGB", "jpg"), ("L", "jpg"), ("CMYK", "jpg"), ("CMYK", "tif")],
)
def test_8_bit_pixels_arrive_as_a_viewer_shows_them(tmp_path, mode, suffix):
    path = tmp_path / f"é [1] #.{suffix}"
    Image.fromarray(PIXELS).convert(mode).save(path)
    expected = np.asarray(Image.open(path).convert("RGB"))
    assert fit_radiometry([path]) == PLAIN
    with open_image(path, Radiometry(stretch=((0, 4000),))) as image:
        assert (image.width, image.height, image.georeference) == (56, 40, None)
        np.testing.assert_array_equal(image.read(50, 7, 20, 9)[0], expected[7:16, 50:])
        assert image.preview(28).shape == (20, 28, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation(tmp_path, suffix):
    for orientation in range(1, 9):
        path, exif = tmp_path / f"{orientation}.{suffix}", Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(PIXELS).save(path, exif=exif)
        np.testing.assert_array_equal(whole(path)[0], ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "tif"), ("LA", "tif")])
def test_transparent_pixels_have_no_data(tmp_path, mode, suffix):
    opaque = np.broadcast_to(np.arange(56) >= 32, (40, 56))
    picture = Image.fromarray(np.dstack([PIXELS, 255 * opaque.astype(np.uint8)])).convert(mode)
    picture.save(path := tmp_path / f"a.{suffix}")
    spec = TileSpec((32, 32))
    with open_image(path) as image:
        assert read_tile(image, Window(0, 0, 32, 32), spec) is None
        tile, _ = read_tile(image, Window(16, 0, 32, 32), spec)
    assert (tile[:, :16] == PAD_COLOUR).all()
    np.testing.assert_array_equal(tile[:, 16:], np.asarray(picture.convert("RGB"))[:32, 32:48])


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 65535), ("int16", -9999), ("float32", np.nan), ("f4", -3e38)])
def test_deep_rasters_keep_their_stretch_and_leave_nodata_out_of_it(tmp_path, dtype, nodata):
    values = (
        np.broadcast_to(np.linspace(1000, 3000, 56), (5, 40, 56)).astype(dtype)
        + 100 * np.arange(5, dtype=dtype)[:, None, None]
    )
    values[:, :10] = nodata
    path = w.raster(tmp_path / "a.tif", values, nodata=nodata)
    fitted = fit_radiometry([path], bands=(5, 2, 1))
    assert fitted == Radiometry((5, 2, 1), ((1400, 3400), (1100, 3100), (1000, 3000)))
    pixels, has_data = whole(path, fitted)
    assert has_data[10:].all() and not has_data[:10].any()
    assert np.abs(pixels[20] - np.linspace(0, 255, 56)[:, None]).max() < 0.7

    flat = w.raster(tmp_path / "b.tif", np.full((5, 4, 4), 1500, dtype))
    assert whole(flat, fitted)[0][0, 0].tolist() == [13, 51, 64]
    with open_image(flat, fitted) as image:
        assert image.georeference == (w.GRID, rasterio.CRS.from_string(w.UTM))


@pytest.mark.parametrize(("name", "driver"), [("a.png", "PNG"), ("a.jp2", "JP2OpenJPEG")])
def test_16_bit_colour_keeps_its_low_bits(tmp_path, name, driver):
    lossless = {"reversible": "YES", "quality": 100} if driver != "PNG" else {}
    path = w.raster(tmp_path / name, PIXELS.transpose(2, 0, 1).astype(np.uint16) + 1000, driver=driver, **lossless)
    path.with_name(f"{name}.aux.xml").unlink(missing_ok=True)
    np.testing.assert_array_equal(whole(path, Radiometry(stretch=((1000, 1255),)))[0], PIXELS)


def test_a_deep_image_without_a_stored_stretch_uses_its_own_and_says_so(tmp_path, caplog):
    pixels, _ = whole(w.raster(tmp_path / "a.tif", PIXELS[None, ..., 0] / 1000))
    assert (pixels.min(), pixels.max()) == (0, 255) and "its own range" in caplog.text


def test_bands_follow_their_colour_tags_and_are_stored(tmp_path):
    path = w.raster(tmp_path / "a.tif", PIXELS.transpose(2, 0, 1)[[2, 1, 0, 0]], photometric="MINISBLACK")
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined]
    assert fit_radiometry([path]) == Radiometry((3, 2, 1))
    np.testing.assert_array_equal(whole(path)[0], PIXELS)
    Image.fromarray(PIXELS).save(tmp_path / "b.png")
    for source in (tmp_path / "b.png", PIXELS):
        np.testing.assert_array_equal(whole(source, Radiometry((3, 2, 1)))[0], PIXELS)
    with pytest.raises(InputError, match=r"a\.tif: the image has 4 band"):
        whole(path, Radiometry((5, 2, 1)))


def test_a_mask_band_and_a_dark_channel(tmp_path):
    values = np.full((3, 4, 4), 9, np.uint8)
    values[0], values[:, 0] = 0, 0
    assert whole(w.raster(tmp_path / "a.tif", values, nodata=0))[1][:, 0].tolist() == [False, True, True, True]
    with rasterio.open(w.raster(tmp_path / "b.tif", values), "r+") as file:
        file.write_mask(np.eye(4, dtype=bool))
    np.testing.assert_array_equal(whole(tmp_path / "b.tif")[1], np.eye(4))


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "tif", "jp2"])
def test_truncated_files_are_found(tmp_path, monkeypatch, suffix, by_window):
    if by_window:
        monkeypatch.setattr(images, "_WHOLE_PIXELS", 0)
    w.picture(path := tmp_path / f"a.{suffix}")
    assert verify_image(path) == (w.WIDTH, w.HEIGHT)
    content = path.read_bytes()
    for length in (0, 5, 20, 100, len(content) * 3 // 4):
        with pytest.raises(InputError, match=rf"a\.{suffix}: cannot read"):
            verify_image(w.put(path, content[:length]))


def test_content_decides_the_format(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", "PNG")
    np.testing.assert_array_equal(whole(tmp_path / "a.jpg")[0], PIXELS)
    Image.fromarray(PIXELS).save(tmp_path / "b.tif", "GIF")
    with pytest.raises(InputError, match=r"it is not PNG.*convert it"):
        open_image(tmp_path / "b.tif")


def test_further_pages_are_not_passed_over_but_a_thumbnail_is(tmp_path):
    page = Image.fromarray(PIXELS)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page.reduce(4)])
    np.testing.assert_array_equal(whole(tmp_path / "a.tif")[0], PIXELS)
    page.save(tmp_path / "b.tif", save_all=True, append_images=[page, page])
    with pytest.raises(InputError, match=r"b\.tif: the file has 3 pages"):
        open_image(tmp_path / "b.tif")


def test_a_huge_raster_is_read_by_window_and_never_whole(tmp_path):
    profile = {"tiled": True, "sparse_ok": True, "crs": w.UTM, "transform": w.GRID, "dtype": "uint8"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 60_000, 60_000, 3, **profile) as file:
        file.write(PIXELS.transpose(2, 0, 1), window=((50_000, 50_040), (40_000, 40_056)))
    with open_image(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(image.read(40_000, 50_000, 56, 40)[0], PIXELS)
        with pytest.raises(InputError, match=f"limit is {limits.PIXELS_AT_ONCE:,}"):
            image.read(0, 0, 60_000, 60_000)


def test_a_preview_made_in_parts_has_no_seams(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "_BAND_PIXELS", 500)
    with open_image(w.raster(tmp_path / "a.tif", PIXELS.transpose(2, 0, 1))) as image:
        np.testing.assert_allclose(image.preview(14), PIXELS.reshape(10, 4, 14, 4, 3).mean((1, 3)), atol=1)


@pytest.mark.parametrize(
    "values", [{"bands": (0, 1, 2)}, {"bands": (1, 2)}, {"stretch": (0, 9)}, {"stretch": ((9, 9),)}]
)
def test_bad_settings(values):
    with pytest.raises(InputError, match=f"data.{next(iter(values))}"):
        Radiometry(**values)
