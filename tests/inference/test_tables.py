"""Tables, layers and pictures: what `predict` hands to people."""

import csv
import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_pipeline.boxes import front_first
from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from data_pipeline.images import Georeference
from jaxrot.cli import main
from jaxrot.inference.files import predict_files
from jaxrot.inference.formats import FORMATS, ImageNames
from jaxrot.inference.formats.contents import JOINT_FILES, Request
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.outputs import Origin, Outputs
from jaxrot.outputs.spreadsheets import csv_text
from tests.inference.planted import CLASSES, corners, make_detector
from tests.inference.predicting import BOXES, SCENE, UTM, predict, rows, save, save_geotiff, visible
from tests.inference.test_outputs import utm_of

CUTS = {"ship": 0.8955, "plane": 0.5}  # The larger ship scores 0.8950, and the smaller 0.8958.


def layer(source):
    """A GeoPackage's CRS, shapes and columns."""
    meta, _, shapes, values = pyogrio.raw.read(source)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], values, strict=True))


@pytest.mark.parametrize(("min_score", "kept", "scored"), [(None, 2, 3), ("best", 2, 2), (0.5, 3, 3), (0.99, 0, 0)])
def test_every_format_holds_what_is_counted(tmp_path, min_score, kept, scored):
    out = tmp_path / "out"
    predict(out, save_geotiff(tmp_path / "a.tif"), formats=FORMATS, min_score=min_score, cuts=CUTS)
    texts = {name: content.decode(errors="replace") for name, content in visible(out).items()}
    assert {
        sum(int(row["count"]) for row in rows(out / "counts.csv")),
        len(rows(out / "detections.csv")),
        len(layer(out / "detections.gpkg")[1]),
        texts["dota-labels/labelTxt/a.txt"].count("\n"),
        texts["yolo/labels/a.txt"].count("\n"),
        texts["cvat/annotations.xml"].count("<box"),
        len(json.loads(texts["labelme/a.json"])["shapes"]),
    } == {kept}
    assert (texts["Task1_ship.txt"] + texts["Task1_plane.txt"]).count("\n") == scored
    assert len(json.loads(texts["a.geojson"])["features"]) == scored
    larger_ship = np.s_[28:56, 10:50]
    assert (np.asarray(Image.open(out / "a.png"))[larger_ship] == (0xFF, 0x3B, 0x30)).all(-1).any() == (kept == 3)


@pytest.mark.parametrize("value", ["high", "1.5", "-1", "nan"])
def test_a_cut_is_a_score_or_best(value, capsys):
    with pytest.raises(SystemExit):
        main(["predict", "--workdir=run", "--out=out", f"--min-score={value}", "a.png"])
    assert "neither a score from 0 to 1 nor 'best'" in capsys.readouterr().err


def test_tables_grow_run_by_run_and_place_each_object(tmp_path):
    out, formats = tmp_path / "out", ["csv", "gpkg"]
    images = save_geotiff(tmp_path / "map.tif"), save(tmp_path / "007.png"), save(tmp_path / "sea.png", SCENE * 0)
    for run in (images[:2], images[2:], images[:1]):
        predict(out, *run, formats=formats)
    assert [(row["image"], row["class"], row["count"]) for row in rows(out / "counts.csv")] == [
        (image, name, str(count * (image != "sea.png")))
        for image in ("007.png", "map.tif", "sea.png")
        for name, count in (("ship", 2), ("plane", 1))
    ]
    table = sorted(rows(out / "detections.csv"), key=lambda row: (row["image"], float(row["cx"])))
    boxes = [[float(row[key]) for key in ("cx", "cy", "w", "h", "angle")] for row in table]
    np.testing.assert_allclose(boxes, BOXES * 2, rtol=0.05)
    assert [row["longitude"] for row in table[:3]] == [""] * 3
    for row, (x, y, *_) in zip(table[3:], BOXES, strict=True):
        assert math.dist(utm_of(float(row["longitude"]), float(row["latitude"]), 15), UTM @ (x, y)) < 0.2

    crs, shapes, columns = layer(out / "detections.gpkg")
    assert crs == "EPSG:32633" and list(shapes[:3]) == [None] * 3 and set(columns["image"][3:]) == {"map.tif"}
    centres = sorted(shapely.get_coordinates(shapely.centroid(shapes[3:])).tolist())
    np.testing.assert_allclose(centres, [UTM @ box[:2] for box in BOXES], rtol=0, atol=0.2)
    with closing(sqlite3.connect(out / "detections.gpkg")) as database:
        assert database.execute("select count(*) from detections where class = 'ship'").fetchone() == (4,)

    predict(out, save_geotiff(tmp_path / "next zone.tif", crs="EPSG:32634"), formats=formats)
    crs, shapes, _ = layer(out / "detections.gpkg")
    assert crs == "EPSG:4326" and [round(shape.centroid.x) for shape in shapes[3:]] == [15] * 3 + [21] * 3

    predict(out, save(images[1], SCENE[:, :200]), formats=["dota"])  # The tables showed what it was before.
    assert "007.png" not in {row["image"] for row in rows(out / "detections.csv") + rows(out / "counts.csv")}
    (out / "detections.csv").unlink()
    predict(out, images[1], formats=["csv"])
    assert [row["image"] for row in rows(out / "detections.csv")] == ["007.png"] * 2


def test_a_sites_own_grid_is_kept_in_a_geopackage(tmp_path):
    image = save_geotiff(tmp_path / "a.tif", Affine(2, 0, 100, 0, -2, 0), 'LOCAL_CS["site",UNIT["metre",1]]')
    predict(tmp_path / "out", image, formats=["gpkg", "csv"])
    crs, shapes, columns = layer(tmp_path / "out/detections.gpkg")
    assert "site" in crs and "longitude" not in columns
    assert sorted(shape.centroid.x for shape in shapes) == pytest.approx([160, 352, 600], abs=0.5)


@pytest.mark.parametrize("name", ["detections.csv", "detections.gpkg", "yolo/labels/a.txt", "cvat", "labelme/a.json"])
def test_a_users_table_or_corrected_labels_stop_the_run(tmp_path, name):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(InputError, match=f"(?s)in the way.*{name}"):
        predict(tmp_path / "out", save(tmp_path / "a.png"), formats=FORMATS)
    assert visible(tmp_path / "out") == {name: b"mine"}


def test_a_geopackage_that_is_being_edited_is_not_replaced(tmp_path):
    predict(tmp_path / "out", save_geotiff(tmp_path / "a.tif"), formats=["gpkg"])
    with closing(sqlite3.connect(tmp_path / "out/detections.gpkg")) as database:
        database.executescript("pragma journal_mode = wal; delete from detections")
        with pytest.raises(InputError, match="has it open"):
            predict(tmp_path / "out", tmp_path / "a.tif", formats=["gpkg"])


def test_text_stays_text_in_a_spreadsheet():
    guarded = ["=1+1", " @SUM(A1)", "+x", "-x", "\t=1", "007", "1-2", "3/4", "1e5", "2024-01-05", "TRUE", "MAR1", "5%"]
    plain = ["ship", 'a "b", c\nd', "0001.png", "737", "737-800", "marina", "Boeing 737", "家"]
    text = csv_text([[*guarded, *plain, -1.5, None]])
    assert text[0] == "\ufeff"
    assert next(csv.reader([text[1:]])) == [*(f"'{cell}" for cell in guarded), *plain, "-1.5", ""]


def test_images_to_label_next_have_most_detections_near_the_cut_and_are_new(tmp_path):
    pieces = {"both": SCENE, "one": SCENE[:, :200], "plane": SCENE[:, 80:200], "none": SCENE * 0, "seen": SCENE[::-1]}
    images = [save(tmp_path / f"{name}.png", pixels) for name, pixels in sorted(pieces.items())]
    detector = make_detector()
    detector.min_scores = CUTS
    outputs = Outputs(tmp_path / "out", Origin("predict", tmp_path, ("weights",)))
    predict_files(detector, images, outputs, Request(["counts"]), {file_hash(tmp_path / "seen.png")})
    ranking = rows(tmp_path / "out/label-next.csv")
    assert [row["image"] for row in ranking] == ["both.png", "one.png", "plane.png", "none.png"]
    assert [float(row["uncertainty"]) for row in ranking] == pytest.approx([1.1, 0.6, 0.1, 0], abs=0.01)


def heading_for(heading, image=None, place=None):
    """A box at (100, 100), 120 pixels long, whose front lies that way."""
    quads = front_first(corners((100, 100, 120, 40, heading))[None], np.array([heading]))
    fields = {"georeference": place, "directed": True, "classes": CLASSES, "image": image}
    return ImagePredictions(quads, np.array([0.87]), np.ones(1, int), **fields)


@given(st.floats(-3.14, 3.14), st.floats(0, 360), st.sampled_from([1, -1]), st.sampled_from([0.5, 1]))
def test_a_heading_is_given_from_true_north_on_any_grid(tmp_path, heading, turn, flip, squash):
    # At 65° north and 3° from the zone's meridian, the grid's north is 2.7° off.
    grid = Affine.translation(641_000, 7_212_000) @ Affine.rotation(turn) @ Affine.scale(squash, flip)
    found = heading_for(heading, place=Georeference(grid, rasterio.CRS.from_epsg(32633)))
    names = ImageNames("a", "a.tif", "a")
    files, parts, _ = Request(["csv", "gpkg", "geojson"]).contents(found, tmp_path, names, tmp_path, False)
    (feature,), (record,) = json.loads(files["geojson"])["features"], found.to_records()
    (row,) = csv.DictReader(JOINT_FILES["csv"].join({"a.tif": parts["csv"]}, CLASSES)[0].splitlines())
    assert [float(row["heading"]), record["heading"]] == pytest.approx([heading] * 2, abs=1e-5)

    east, north = np.subtract(grid @ (math.cos(heading), math.sin(heading)), grid @ (0, 0))
    longitude, latitude = float(row["longitude"]), float(row["latitude"])
    northwards = np.subtract(utm_of(longitude, latitude + 1e-4, 15), utm_of(longitude, latitude, 15))
    expected = math.degrees(math.atan2(east, north) - math.atan2(*northwards))
    (tmp_path / "a.gpkg").write_bytes(JOINT_FILES["gpkg"].join({"a.tif": parts["gpkg"]}, CLASSES)[0])
    (in_layer,) = layer(tmp_path / "a.gpkg")[2]["heading_deg"]
    for given_heading in (feature["properties"]["heading_deg"], record["heading_deg"], row["heading_deg"], in_layer):
        assert 0 <= float(given_heading) < 360 and abs((float(given_heading) - expected + 180) % 360 - 180) < 0.02

    (ring,) = feature["geometry"]["coordinates"]
    front = grid @ (100 + 60 * math.cos(heading), 100 + 60 * math.sin(heading))
    assert shapely.LinearRing(ring).is_ccw and math.dist(utm_of(*np.mean(ring[:2], 0), 15), front) < 0.05


def test_a_class_without_a_front_is_given_none(tmp_path):
    found = heading_for(0, np.zeros((200, 200, 3), np.uint8), Georeference(UTM, rasterio.CRS.from_epsg(32633)))
    found = replace(found, heading_classes=("ship",))
    columns = Request(["csv"]).contents(found, tmp_path, ImageNames("a", "a.tif", "a"), tmp_path, False).parts["csv"]
    assert columns["heading"] == columns["heading_deg"] == [None] and "heading" not in found.to_records()[0]
    assert found.plot() == replace(found, directed=False).plot()


@pytest.mark.parametrize("heading", [0, 2, -1])
def test_a_picture_has_an_arrow_to_the_front_and_the_score(heading):
    found = heading_for(heading, np.zeros((200, 200, 3), np.uint8))
    picture = np.asarray(found.plot())
    step = 50 * np.array([math.cos(heading), math.sin(heading)])
    ahead, astern = (tuple(picture[int(y), int(x)]) for x, y in (100 + step, 100 - step))
    assert (ahead, astern) == ((0x00, 0xC2, 0xE8), (0, 0, 0))
    found.scores[:] = 0.41
    changed = np.argwhere((np.asarray(found.plot()) != picture).any(-1))[:, ::-1]
    assert 0 < shapely.distance(shapely.Polygon(found.quads[0]), shapely.multipoints(changed)) < 10
