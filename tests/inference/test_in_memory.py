"""Images that are not files, and what detections can say about themselves."""

import io
import json
import pickle

import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from jaxrot.inference.geojson import write_geojson
from jaxrot.inference.sources import open_source, settle
from tests.data_pipeline import writers
from tests.inference.planted import CLASSES, assert_found, make_detector
from tests.inference.predicting import BOXES, SCENE, save, save_geotiff

LABELS = [0, 1, 0]
NOISE = np.random.default_rng(0).integers(0, 256, (40, 50, 5), np.uint8)


def pixels(opened):
    with opened as image:
        values, has_data = image.read(0, 0, image.width, image.height)
        return values if has_data is None else values * has_data[..., None]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"])
def test_a_pil_image_is_read_as_its_file_is_and_upright(tmp_path, mode):
    image = Image.fromarray(NOISE[..., 0] * np.uint16(9) if mode == "I;16" else NOISE[..., :3]).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(np.uint8(255) * (NOISE[..., 3] > 50)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        settled = settle(opened)
    radiometry = Radiometry(stretch=((0, 2300),))
    found = pixels(open_source(settled, radiometry))
    assert found.shape == (50, 40, 3)
    np.testing.assert_array_equal(found, pixels(open_image(tmp_path / "a.png", radiometry)))


@pytest.mark.parametrize(
    ("array", "radiometry", "bands"),
    [
        (NOISE[..., 0], Radiometry(), [0, 0, 0]),
        (NOISE[..., :1], Radiometry(), [0, 0, 0]),
        (NOISE[..., :3], Radiometry((2,)), [1, 1, 1]),
        (NOISE[..., :3], Radiometry((4, 3, 2)), [0, 1, 2]),
        (NOISE[..., :4], Radiometry(), [0, 1, 2]),
        (NOISE, Radiometry((3, 2, 1)), [2, 1, 0]),
        (NOISE.astype(">u2") * 8, Radiometry((5, 3, 1), ((0, 2040),)), [4, 2, 0]),
        (NOISE[..., :3] / 255, Radiometry(stretch=((0, 1),)), [0, 1, 2]),
        (NOISE[..., 1].astype(np.float16), Radiometry(stretch=((0, 255),)), [1, 1, 1]),
    ],
)
def test_an_array_gets_the_models_bands_and_stretch(array, radiometry, bands):
    np.testing.assert_array_equal(pixels(open_source(array, radiometry)), NOISE[..., bands])


def test_deep_values_without_a_stretch_get_a_files_own(tmp_path):
    deep = NOISE.astype(np.uint16) * 8 + 300
    file = writers.raster(tmp_path / "a.tif", deep.transpose(2, 0, 1))
    np.testing.assert_array_equal(pixels(open_source(deep, Radiometry())), pixels(open_image(file)))


def test_masked_values_and_nan_have_no_data():
    hole = NOISE[..., 0] > 200
    for array in (np.ma.array(NOISE[..., 0], mask=hole), np.where(hole, np.nan, NOISE[..., 0])):
        with open_source(array, Radiometry(stretch=((0, 255),))) as image:
            np.testing.assert_array_equal(image.read(0, 0, 50, 40)[1], ~hole)


def test_objects_are_found_in_each_form():
    deep = np.dstack([SCENE[..., ::-1], SCENE]).astype(np.uint16) * 4
    assert_found(make_detector().predict(Image.fromarray(SCENE)), BOXES, LABELS)
    assert_found(make_detector(data__bands=(3, 2, 1), data__stretch=((0, 1020),)).predict(deep), BOXES, LABELS)


@pytest.mark.parametrize(
    ("image", "keys", "message"),
    [
        (SCENE.transpose(2, 0, 1), {}, "bands first"),
        (SCENE[None], {}, r"\[1, 200, 290, 3\]"),
        (SCENE / 255, {}, "what is white"),
        (SCENE > 0, {}, "bool"),
        (Image.new("RGB", (0, 0)), {}, "must be"),
        (None, {}, "not a NoneType"),
        (NOISE, {"data__bands": (6, 2, 1)}, "^the image array: the image has 5 band"),
        (NOISE + np.uint16(5000), {"data__stretch": ((0, 255),)}, "^the image array: its values run"),
    ],
)
def test_what_cannot_be_read_is_refused(image, keys, message):
    with pytest.raises(InputError, match=message):
        make_detector(**keys).predict(image)


def test_detections_draw_themselves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = pickle.loads(pickle.dumps(make_detector().predict(save(tmp_path / "a.png").name)))
    monkeypatch.chdir("/")
    planes = found[found.labels == 1]
    picture = np.asarray(planes.plot())
    rows, columns = np.nonzero((picture[40:] == (0x00, 0xC2, 0xE8)).all(-1))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == pytest.approx((106, 146, 10, 30), abs=2)
    np.testing.assert_array_equal(picture[100:], SCENE[100:])
    np.testing.assert_array_equal(np.asarray(found.plot(min_score=0.99))[25:], SCENE[25:])
    np.testing.assert_array_equal(Image.open(io.BytesIO(planes._repr_png_())), picture)
    assert found.plot(max_side=145).size == (145, 100)

    (tmp_path / "a.png").unlink()
    assert found._repr_png_() is None
    assert (repr(found), repr(found[:0])) == ("<3 detection(s): ship: 2, plane: 1>", "<0 detection(s)>")


def test_plotting_leaves_the_callers_pixels_alone():
    array = SCENE.copy()
    make_detector().predict(array).plot()
    np.testing.assert_array_equal(array, SCENE)


def test_records_and_features(tmp_path):
    placed, plain = (make_detector().predict(image) for image in (save_geotiff(tmp_path / "a.tif"), SCENE))
    records = sorted(json.loads(json.dumps(placed.to_records())), key=lambda record: record["cx"])
    assert [record["class"] for record in records] == ["ship", "plane", "ship"]
    found = [[record[key] for key in ("cx", "cy", "length_m", "h", "angle")] for record in records]
    np.testing.assert_allclose(found, BOXES, rtol=0.05)
    assert set(plain.to_records()[0]) == {"class", "score", "pixels", "cx", "cy", "w", "h", "angle"}
    assert plain[:0].to_records() == plain[:0].__geo_interface__["features"] == []

    write_geojson(tmp_path / "a.geojson", placed, CLASSES)
    assert placed.__geo_interface__ == json.loads((tmp_path / "a.geojson").read_bytes())
    for feature in placed.__geo_interface__["features"]:  # UTM 33 has 15° east at 500 km
        assert shapely.geometry.shape(feature["geometry"]).within(shapely.box(15, 45.15, 15.01, 45.16))
