import pickle

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio import warp
from rasterio.control import GroundControlPoint
from scipy.interpolate import RBFInterpolator

from data_pipeline.errors import InputError
from data_pipeline.images import open_image, read_georeference
from data_pipeline.images.georeference import Spline
from data_pipeline.scene import image_facts
from tests.data_pipeline import writers as w

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
WORLD = "0.4\n0.3\n0.3\n-0.4\n500000.35\n4999999.95\n"  # w.GRID, from the first pixel's centre
ESRI_WKT = rasterio.CRS.from_string(w.UTM).to_wkt(version="WKT1_ESRI")
VALUES = w.noise(w.HEIGHT, w.WIDTH).transpose(2, 0, 1)


def placed(path):
    with open_image(path) as image:
        return image.georeference, image.unplaced


@pytest.mark.parametrize(
    ("name", "world"),
    [("a.jpg", "a.jgw"), ("a.jpeg", "a.jgw"), ("A.JPG", "A.JGW"), ("a.png", "a.pngw"), ("a.bmp", "a.wld"),
     ("a.webp", "a.wpw"), ("a.tif", "a.tfw"), ("a.jp2", "a.j2w")],
)  # fmt: skip
def test_a_world_file_and_a_prj_place_any_format(tmp_path, name, world):
    w.picture(path := tmp_path / name)
    assert placed(path) == (None, "")
    w.put(tmp_path / world, WORLD)
    assert placed(path)[0] is None and f"in {path.stem}.prj" in placed(path)[1]
    w.put(path.with_suffix(".prj"), ESRI_WKT)
    for transform, crs in (placed(path)[0], read_georeference(path)):
        assert transform.almost_equals(w.GRID, 1e-6) and crs.to_epsg() == 32633


def test_world_files_as_people_save_them(tmp_path):
    w.picture(path := tmp_path / "a.png")
    w.put(tmp_path / "a.pgw", "\ufeff" + WORLD.replace("\n", " \r\n\r\n\t").replace(".", ","))
    for crs in (f"\ufeff{ESRI_WKT}\r\n", "epsg:32633\n", "http://www.opengis.net/def/crs/EPSG/0/32633"):
        w.put(tmp_path / "a.prj", crs)
        assert placed(path)[0].transform.almost_equals(w.GRID, 1e-6) and placed(path)[0].crs.to_epsg() == 32633
    for broken in ("1 0 0 -1 5", "0 0 0 0 0 0", "1 0 0 -1 nan 5", "grid"):
        w.put(tmp_path / "a.pgw", broken)
        with pytest.raises(InputError, match=r"a\.pgw: a world file"):
            placed(path)


def test_a_files_own_grid_wins_and_its_notes_may_give_the_crs(tmp_path):
    w.put(tmp_path / "a.wld", "1 0 0 -1 0 0")
    assert placed(w.raster(tmp_path / "a.tif", VALUES))[0].transform == w.GRID
    w.picture(tmp_path / "a.png")
    w.put(tmp_path / "a.png.aux.xml", f"<PAMDataset><SRS>{ESRI_WKT}</SRS></PAMDataset>")
    assert placed(tmp_path / "a.png")[0].transform == Affine(1, 0, -0.5, 0, -1, 0.5)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_world_file_follows_the_pixels_when_they_are_turned_upright(tmp_path, orientation, suffix):
    pixels, exif = np.zeros((20, 30), np.uint8), Image.Exif()
    pixels[3, 7], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}", exif=exif)
    w.put(tmp_path / "a.wld", "2 0 0 -2 1000 9000")
    w.put(tmp_path / "a.prj", w.UTM)
    with open_image(path) as image:
        spot = np.argwhere(image.read(0, 0, 30, 30)[0][..., 0])[:, ::-1] + 0.5
    for georeference in (image.georeference, read_georeference(path)):
        np.testing.assert_allclose(georeference.to_crs(spot), [[1014, 8994]])


def with_control_points(path, pixels, places, crs):
    points = [GroundControlPoint(row, column, x, y) for (column, row), (x, y) in zip(pixels, places, strict=True)]
    return w.raster(path, VALUES, None, crs, gcps=points)


def test_control_points_of_a_grid_give_that_grid(tmp_path):
    pixels = np.array([(0, 0), (120, 0), (0, 90), (120, 90), (120, 90)], float)
    places = pixels @ [[0.4, 0.3], [0.3, -0.4]] + (500_000, 5_000_000)
    georeference, _ = placed(with_control_points(tmp_path / "a.tif", pixels, places, w.UTM))
    assert georeference.transform.almost_equals(w.GRID, 1e-6) and georeference.crs.to_epsg() == 32633
    georeference, reason = placed(with_control_points(tmp_path / "b.tif", pixels[:2], places[:2], w.UTM))
    assert georeference is None and "lie on one line" in reason


@pytest.mark.parametrize("centre", [15, 180])
def test_control_points_of_a_curved_swath_place_the_pixels_between_them(tmp_path, centre):
    def truth(pixels):  # 2 km pixels at 70° north, where no affine grid comes within a pixel
        x, y = (pixels - (60, 45)).T * [[2000], [-2000]]
        return np.transpose(warp.transform(f"+proj=aeqd +lat_0=70 +lon_0={centre} +datum=WGS84", "EPSG:4326", x, y))

    pixels = np.mgrid[0:121:10, 0:91:10].reshape(2, -1).T.astype(float)
    path = with_control_points(tmp_path / "a.tif", pixels, truth(pixels), "EPSG:4326")
    georeference = pickle.loads(pickle.dumps(placed(path)[0]))
    between = np.random.default_rng(0).uniform((5, 5), (115, 85), (50, 2))
    degrees = (georeference.to_crs(between) - truth(between) + 180) % 360 - 180
    assert np.abs(degrees * (38e3, 111e3)).max() < 50  # metres
    np.testing.assert_allclose(georeference.to_pixels(georeference.to_crs(between)), between, atol=1e-4)
    np.testing.assert_allclose(georeference.to_pixels(truth(between)), between, atol=0.03)
    assert image_facts(path).pixel_size == pytest.approx((2000, 2000), rel=0.002)


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        (w.UTM, w.GRID, (0.5002, 0.5002)),  # UTM's scale on its meridian is 0.9996
        (w.UTM, Affine(0.3, 0, 500_000, 0, -0.9, 5e6), (0.3001, 0.9004)),
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), (0.5580, 1.1141)),  # a degree at 60°: 55.80 and 111.41 km
        ("EPSG:4326", Affine(1e-5, 0, 179.9994, 0, -1e-5, 0), (1.1132, 1.1057)),
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), (0.5013, 0.5004)),  # at 60°
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), (0.3048, 0.3048)),  # feet
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', Affine(2, 0, 0, 0, -2, 0), (0.6096, 0.6096)),
        ("EPSG:4326", w.GRID, None),  # off the Earth
    ],
)
def test_pixel_sizes_are_metres_on_the_ground(tmp_path, crs, transform, metres):
    path = w.raster(tmp_path / "a.tif", VALUES, transform, crs)
    assert image_facts(path).pixel_size == (metres and pytest.approx(metres, abs=2e-4))


def test_a_sidecar_changes_the_content_but_not_the_fingerprint(tmp_path):
    w.picture(path := tmp_path / "a.png")
    w.put(tmp_path / "a.prj", w.UTM)
    before = image_facts(path)
    w.put(tmp_path / "a.pgw", WORLD)
    after = image_facts(path)
    assert (before.sha256, before.pixel_size) == (after.sha256, None) and before.content != after.content
    assert image_facts(path) == after and after.pixel_size == pytest.approx((0.5, 0.5), rel=1e-3)


def test_the_spline_is_scipys():
    random = np.random.default_rng(0)
    pixels, between = random.uniform(0, 20_000, (2, 300, 2))
    places = 4e6 + pixels / 2 + 30 * np.sin(pixels[:, ::-1] / 3000)
    wanted = RBFInterpolator(pixels, places)(between)
    np.testing.assert_allclose(Spline(pixels, places).to_crs(between), wanted, rtol=0, atol=1e-4)
