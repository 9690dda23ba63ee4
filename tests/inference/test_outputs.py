import json
import math

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_pipeline.errors import InputError
from data_pipeline.images import Georeference
from jaxrot.evaluation.score import score_files
from jaxrot.inference.finding import find_images
from jaxrot.inference.geojson import write_geojson
from jaxrot.inference.names import file_safe
from jaxrot.inference.predictions import Predictions
from tests.inference.planted import corners, plant
from tests.inference.predicting import BOXES, SCENE, predict, save, save_geotiff, visible


def features(path):
    collection = json.loads(path.read_text(encoding="utf-8"))
    assert collection.keys() == {"type", "features"}  # RFC 7946 has no `crs`
    return collection["features"]


def utm_of(longitude, latitude, meridian):
    """Krüger's series for the transverse Mercator projection of WGS 84, which owes nothing to PROJ."""
    f = 1 / 298.257223563
    n, e, phi, lam = f / (2 - f), math.sqrt(f * (2 - f)), math.radians(latitude), math.radians(longitude - meridian)
    t = math.sinh(math.atanh(math.sin(phi)) - e * math.atanh(e * math.sin(phi)))
    z = complex(math.atan2(t, math.cos(lam)), math.atanh(math.sin(lam) / math.hypot(1, t)))
    z += (n / 2 - 2 * n**2 / 3 + 5 * n**3 / 16) * np.sin(2 * z) + (13 * n**2 / 48 - 3 * n**3 / 5) * np.sin(4 * z)
    z *= 0.9996 * 6378137 / (1 + n) * (1 + n**2 / 4)
    return 500_000 + z.imag, z.real


def test_planted_objects_land_within_a_pixel_on_a_rotated_utm_grid(tmp_path):
    cos, sin = 0.5 * math.cos(0.47), 0.5 * math.sin(0.47)
    grid = Affine(cos, sin, 412_345, sin, -cos, 5_654_321)
    predict(tmp_path / "out", save_geotiff(tmp_path / "port.tif", grid, "EPSG:32633"))
    assert set(visible(tmp_path / "out")) == {
        "counts.csv",
        "label-next.csv",
        "port.geojson",
        "port.png",
        "Task1_ship.txt",
        "Task1_plane.txt",
    }
    located = sorted(features(tmp_path / "out/port.geojson"), key=lambda f: f["properties"]["pixels"][0])
    assert [feature["properties"]["class"] for feature in located] == ["ship", "plane", "ship"]
    for feature, (x, y, w, h, _) in zip(located, BOXES, strict=True):
        (ring,) = feature["geometry"]["coordinates"]
        assert ring[0] == ring[-1] and shapely.LinearRing(ring).is_ccw
        truth = 412_345 + cos * x + sin * y, 5_654_321 + sin * x - cos * y
        assert math.dist(utm_of(*np.mean(ring[:4], 0), 15), truth) < 0.1  # metres: a fifth of a pixel
        sizes = feature["properties"]["length_m"], feature["properties"]["width_m"]
        assert sizes == pytest.approx((w / 2, h / 2), abs=0.25)


def located_box(tmp_path, box, transform, crs):
    place = Georeference(transform, rasterio.CRS.from_user_input(crs))
    write_geojson(tmp_path / "a.geojson", Predictions(corners(box)[None], np.ones(1), np.zeros(1, int), 0, place), "a")
    return features(tmp_path / "a.geojson")[0]


@pytest.mark.parametrize(
    ("crs", "transform", "length"),
    [
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_737.89), 50.126),  # 60° north, where the map doubles lengths
        ("EPSG:2263", Affine(1, 0, 984_250, 0, -1, 200_000), 30.48),  # in feet
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 0), 111.319),
    ],
)
def test_sizes_are_metres_on_the_ground(tmp_path, crs, transform, length):
    properties = located_box(tmp_path, (0, 0, 100, 10, 0), transform, crs)["properties"]
    assert (properties["length_m"], properties["bearing_deg"]) == pytest.approx((length, 90), abs=0.01)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [("EPSG:4326", Affine(1e-5, 0, 180, 0, -1e-5, 0)), ("EPSG:32660", Affine(1.113, 0, 833_978.6, 0, -1.1, 0))],
)
def test_a_box_on_the_antimeridian_is_cut_in_two(tmp_path, crs, transform):
    feature = located_box(tmp_path, (0, 0, 100, 10, 0.3), transform, crs)
    halves = shapely.geometry.shape(feature["geometry"]).geoms
    assert [round(half.centroid.x) for half in halves] == [180, -180]
    assert all(half.exterior.is_ccw and abs(np.array(half.bounds)).max() <= 180 for half in halves)
    assert feature["properties"]["length_m"] == pytest.approx(111.3, abs=0.5)


def test_a_georeferenced_image_without_detections_gives_an_empty_collection(tmp_path):
    image = save_geotiff(tmp_path / "a.tif", Affine(1, 0, 5e5, 0, -1, 5e6), "EPSG:32633")
    predict(tmp_path / "out", image, predict__score_threshold=0.99)
    assert features(tmp_path / "out/a.geojson") == []


def test_a_plain_image_is_never_given_a_place(tmp_path):
    predict(tmp_path / "default", save(tmp_path / "a.png"))
    assert not list((tmp_path / "default").glob("*.geojson"))
    predict(tmp_path / "asked", tmp_path / "a.png", formats=["geojson"])
    assert list(visible(tmp_path / "asked")) == ["a.geojson"]
    assert [feature["geometry"] for feature in features(tmp_path / "asked/a.geojson")] == [None] * 3


def test_the_picture_has_each_outline_where_the_object_is(tmp_path):
    predict(tmp_path / "out", save(tmp_path / "a.png", plant(290, 200, [(200, 150, 40, 20, 0)], [1])))
    picture = np.asarray(Image.open(tmp_path / "out/a.png"))
    rows, columns = np.nonzero((picture[60:] == (0x00, 0xC2, 0xE8)).all(-1))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == pytest.approx((180, 220, 80, 100), abs=2)


def test_a_bad_file_loses_no_other_result(tmp_path):
    for name in ("a", "c", "e"):
        save(tmp_path / f"in/{name}.png")
    (tmp_path / "in/b.jpg").write_text("not a picture")
    whole = save_geotiff(tmp_path / "in/d.tif", Affine(1, 0, 5e5, 0, -1, 5e6), "EPSG:32633").read_bytes()
    (tmp_path / "in/d.tif").write_bytes(whole[: len(whole) * 3 // 4])  # its first windows can be read
    with pytest.raises(InputError, match=r"(?s)2 of 5 .*b\.jpg.*d\.tif"):
        predict(tmp_path / "out", tmp_path / "in", predict__tiles_per_device=4)
    assert [line.split()[0] for line in (tmp_path / "out/Task1_plane.txt").read_text().splitlines()] == list("ace")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == ["a.png", "c.png", "e.png"]


def test_equal_stems_keep_their_own_results(tmp_path):
    paths = [save(tmp_path / name) for name in ("x/a.png", "x/a.bmp", "x/deep/A.png", "x/a_png.png", "y/a.png")]
    save(tmp_path / "x/.hidden.png")
    predict(tmp_path / "x/out", tmp_path / "x", tmp_path / "y", paths[0])
    assert len({path.name.lower() for path in (tmp_path / "x/out").glob("*.png")}) == 5
    assert len({line.split()[0] for line in (tmp_path / "x/out/Task1_plane.txt").read_text().splitlines()}) == 5
    assert len(find_images([tmp_path / "x"], tmp_path / "x/out").images) == 4  # not its own pictures, the second time


def test_a_second_run_replaces_its_own_images_results_and_keeps_the_others(tmp_path):
    predict(tmp_path / "out", save(tmp_path / "a b.png"), save(tmp_path / "a.png"))
    predict(tmp_path / "out", save(tmp_path / "a b.png", SCENE[:, :200]), save(tmp_path / "c.png"))
    images = [line.split()[0] for line in (tmp_path / "out/Task1_ship.txt").read_text().splitlines()]
    assert images == ["a", "a", "a%20b", "c", "c"]


def test_results_cannot_replace_the_inputs(tmp_path):
    before = save(tmp_path / "a.png").read_bytes()
    for source in (tmp_path, tmp_path / "a.png"):
        with pytest.raises(InputError, match="--out"):
            predict(tmp_path, source)
    assert (tmp_path / "a.png").read_bytes() == before


@pytest.mark.parametrize("classes", [("../../up/Boeing 737.8x", "<b>é</b>:100%"), ("a%2Fb", "a/b"), ("é" * 300, "..")])
def test_awkward_names_stay_inside_and_come_back_through_score(tmp_path, classes):
    out, stem = tmp_path / "one/two/out", "quai n°2 <b>.v1 %20"
    save(tmp_path / f"in/{stem}.png")
    predict(out, tmp_path / "in", formats=["dota", "png", "geojson"], data__classes=classes)
    written = {tmp_path / name for name in visible(tmp_path)} - {tmp_path / f"in/{stem}.png"}
    assert len(written) == 4 and {path.parent for path in written} == {out}
    assert {feature["properties"]["class"] for feature in features(next(out.glob("*.geojson")))} == set(classes)

    lines = [f"{' '.join(map(str, corners(box).flat))} {classes[k % 2]} 0\n" for k, box in enumerate(BOXES)]
    (tmp_path / f"in/{stem}.txt").write_text("".join(lines), encoding="utf-8")
    metrics = score_files(tmp_path / "in", out)
    assert {name: figures["ap75"] for name, figures in metrics["per_class"].items()} == dict.fromkeys(classes, 1.0)


@given(st.text(min_size=1, max_size=300), st.text(min_size=1, max_size=4))
def test_file_names_are_one_short_component_and_distinct(name, more):
    safe = file_safe(name)
    assert not set(safe) & set("/\\\0:") and len(safe.encode()) <= 200
    assert safe != file_safe(name + more)
