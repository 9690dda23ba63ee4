"""A partly labelled mosaic as a user's folder holds it."""

import json

import numpy as np
import pytest
import shapely
from pyogrio import raw

from data_pipeline.dataset import LabelOptions, open_dataset, survey_dataset
from data_pipeline.errors import InputError
from jaxrot.evaluation.score import score_files
from jaxrot.training.inputs import _describe
from tests.data_pipeline import writers as w

CARS = [("car", (40 + 70 * i, 40 + 70 * j, 24, 10, i + j)) for i in range(7) for j in range(7)]
WEST = shapely.Polygon(shapely.box(0, 0, 512, 512).exterior, [shapely.box(60, 60, 90, 90).exterior])


def on_ground(shape):
    return shapely.affinity.affine_transform(shape, w.GRID.to_shapely())


def layer(path, name, shapes, **columns):
    """Adds a layer to a GeoPackage, or writes a Shapefile or a GeoJSON file. `shapes` are in the pixels of GRID."""
    path.parent.mkdir(parents=True, exist_ok=True)
    geometry, values = shapely.to_wkb(list(map(on_ground, shapes))), [np.array(v, object) for v in columns.values()]
    raw.write(path, geometry, values, list(columns), layer=name, geometry_type="Polygon", crs=w.UTM)
    return path


def mosaic(root, cars=CARS, name="mosaic.tif"):
    w.raster(root / name, np.zeros((1, 512, 1024), np.uint8))
    shapes = [shapely.Polygon(w.corners(box)) for _, box in cars]
    layer(root / "labels.gpkg", "cars", shapes, **{"class": [name for name, _ in cars]})
    return root


def used(root, aoi=""):
    """The ground of `train` and `val` together, their objects, and the kinds of problem."""
    dataset, problems = survey_dataset(root, options=LabelOptions(aoi=aoi))
    (train,), (val,) = dataset.splits["train"], dataset.splits["val"]
    assert (train.area & val.area).area == 0 and 0 < len(val.objects) < len(train.objects)
    return train.area | val.area, len(train.objects) + len(val.objects), [each.kind for each in problems.found]


@pytest.mark.parametrize(
    ("file", "name", "aoi"),
    [
        ("labels.gpkg", "AOI", ""),
        ("aoi.gpkg", "polygons", "all"),
        ("AOI.geojson", "x", ""),
        ("areas/west_aoi.shp", "west_aoi", ""),
        ("mosaic.aoi.geojson", "x", ""),
        ("done.geojson", "x", "done.geojson"),
    ],
)
def test_an_area_is_found_by_its_name_or_by_the_key(tmp_path, file, name, aoi):
    layer(mosaic(tmp_path) / file, name, [WEST])
    ground, objects, problems = used(tmp_path, aoi)
    assert (ground ^ WEST).area < 0.1 and objects == len(CARS) and not problems


def test_areas_add_up_and_objects_outside_them_are_reported(tmp_path):
    layer(mosaic(tmp_path) / "a_aoi.geojson", "x", [shapely.box(0, 0, 200, 512)])
    layer(tmp_path / "b_aoi.geojson", "x", [shapely.box(100, 0, 440, 512)])
    layer(tmp_path / "gone.aoi.geojson", "x", [shapely.box(0, 0, 1024, 512)])
    ground, objects, problems = used(tmp_path)
    assert ground.area == pytest.approx(440 * 512) and objects == 42
    assert problems == ["objects outside the area of interest"]


def test_without_an_area_the_unlabelled_half_is_not_background(tmp_path):
    ground, objects, problems = used(mosaic(tmp_path))
    assert objects == len(CARS) and problems == ["area of interest guessed"]
    assert shapely.box(0, 0, 490, 490).covers(ground) and ground.covers(shapely.box(30, 30, 470, 470))
    ground, _, problems = used(tmp_path, "all")
    assert ground.area == 1024 * 512 and not problems


def test_labels_with_no_area_are_kept_when_others_bring_theirs(tmp_path):
    w.put(mosaic(tmp_path) / "more/mosaic.txt", w.dota([("car", (900, 300, 24, 10, 0))]))
    layer(tmp_path / "more/mosaic.aoi.geojson", "x", [shapely.box(800, 0, 1024, 512)])
    ground, objects, problems = used(tmp_path)
    assert objects == len(CARS) + 1 and problems == ["area of interest guessed"]
    assert not ground.intersects(shapely.box(490, 0, 799, 512))


def test_the_unlabelled_chips_of_a_mosaic_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("data_pipeline.dataset.labelled_ground._MOSAIC_PIXELS", 1000**2 // 2)
    (mosaic(tmp_path) / "mosaic.tif").unlink()
    for k in range(8):
        pixels = np.full((1, 512, 128), k, np.uint8)
        w.raster(
            tmp_path / f"chip{k}.tif", pixels, w.Affine(0.4, 0.3, 500_000 + 51.2 * k, 0.3, -0.4, 5_000_000 + 38.4 * k)
        )
    scenes = open_dataset(tmp_path, ["all"]).splits["all"]
    assert [scene.name for scene in scenes] == ["chip0", "chip1", "chip2", "chip3"]
    assert sum(len(scene.objects) for scene in scenes) == len(CARS)


def test_labels_are_not_taken_for_an_area_because_their_image_is_so_named(tmp_path):
    w.raster(tmp_path / "port_aoi.tif", np.zeros((1, 512, 512), np.uint8))
    w.put(tmp_path / "port_aoi.geojson", w.geojson(CARS))
    assert used(tmp_path)[1] == len(CARS)


def test_each_split_may_have_its_own_part_of_one_raster(tmp_path):
    for split, part in (("train", shapely.box(0, 0, 360, 512)), ("val", shapely.box(360, 0, 512, 512))):
        layer(mosaic(tmp_path / split) / "areas/aoi.geojson", "x", [part])
    dataset, problems = survey_dataset(tmp_path)
    assert [len(scenes[0].objects) for scenes in dataset.splits.values()] == [35, 14]
    assert {each.kind for each in problems.found} == {"objects outside the area of interest"}


def test_a_plain_pictures_area_is_in_its_pixels(tmp_path):
    w.scene(tmp_path, "", "a", w.dota(CARS), width=1024, height=512)
    area = {"type": "Feature", "geometry": shapely.geometry.mapping(WEST)}
    w.put(tmp_path / "a.aoi.geojson", json.dumps(area))
    assert (used(tmp_path)[0] ^ WEST).area < 0.1
    w.put(tmp_path / "a.aoi.geojson", w.collection([w.feature(w.corners((200, 200, 300, 300, 0)))]))
    with pytest.raises(InputError, match="no georeference"):
        open_dataset(tmp_path)


def test_an_area_is_found_beside_the_labels_that_a_data_yaml_names(tmp_path):
    w.put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [car, storage tank]\n")
    for split in ("train", "val"):
        w.picture(tmp_path / f"images/{split}/a.png")
        w.put(tmp_path / f"labels/{split}/a.txt", w.yolo(w.BOXES))
    area = {"type": "Feature", "geometry": shapely.geometry.mapping(shapely.box(0, 0, 60, 90))}
    w.put(tmp_path / "labels/val/aoi.geojson", json.dumps(area))
    assert [len(scene.objects) for (scene,) in open_dataset(tmp_path).splits.values()] == [3, 2]


def test_an_area_that_is_missing_or_elsewhere_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"done\.gpkg: there is no such file"):
        open_dataset(mosaic(tmp_path), options=LabelOptions(aoi="done.gpkg"))
    layer(tmp_path / "aoi.geojson", "x", [shapely.box(5000, 0, 6000, 500)])
    with pytest.raises(InputError, match=r"aoi\.geojson: no polygon lies on any labelled image"):
        open_dataset(tmp_path)


def test_a_run_notices_that_its_area_has_changed(tmp_path):
    layer(mosaic(tmp_path) / "aoi.geojson", "x", [WEST])
    before, again = (_describe(open_dataset(tmp_path).splits["train"][0]) for _ in range(2))
    layer(tmp_path / "more_aoi.geojson", "x", [shapely.box(600, 0, 700, 100)])
    assert before == again != _describe(open_dataset(tmp_path).splits["train"][0])


def test_score_passes_over_detections_outside_the_area(tmp_path):
    layer(mosaic(tmp_path / "data") / "labels.gpkg", "aoi", [WEST])
    outside, false = [(800, 200, 24, 10, 0), (75, 75, 24, 10, 0)], (145, 145, 24, 10, 0)
    rows = [(0.9, box) for box in outside] + [(0.8, box) for _, box in CARS] + [(0.1, false)]
    lines = (f"mosaic {score} {' '.join(map(str, w.corners(box).ravel()))}\n" for score, box in rows)
    w.put(tmp_path / "found/Task1_car.txt", "".join(lines))
    metrics = score_files(tmp_path / "data", tmp_path / "found")
    assert (metrics["objects"], metrics["detections"]) == (49, 50) and metrics["ap50"] == pytest.approx(1)


def test_score_says_when_it_leaves_ground_or_objects_out(tmp_path, monkeypatch):
    monkeypatch.setattr("data_pipeline.dataset.labelled_ground._MOSAIC_PIXELS", 1000**2 // 2)
    data, found = mosaic(tmp_path / "data"), tmp_path / "found"
    w.put(found / "Task1_car.txt", f"mosaic 0.9 {' '.join(map(str, w.corners(CARS[0][1]).ravel()))}\n")
    (guessed,) = score_files(data, found)["warnings"]
    layer(data / "aoi.geojson", "x", [shapely.box(0, 0, 440, 512)])
    (outside,) = score_files(data, found)["warnings"]
    assert "data.aoi=all" in guessed and "7 of the 49 objects" in outside


def test_each_object_of_joined_labels_is_traced_to_its_own_file(tmp_path):
    w.put(mosaic(tmp_path) / "more/mosaic.txt", "\n\n" + w.dota([("van", (900, 300, 24, 10, 0))]))
    scenes = [scene for (scene,) in open_dataset(tmp_path, options=LabelOptions(aoi="all")).splits.values()]
    files = {(name, scene.file_of(k).name) for scene in scenes for k, name in enumerate(scene.objects.names)}
    assert files == {("car", "labels.gpkg"), ("van", "mosaic.txt")}
