"""Prediction within an area of interest."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine, warp

from data_pipeline.areas import confine
from data_pipeline.dataset import Scene, open_dataset
from data_pipeline.errors import InputError
from data_pipeline.images import open_image
from data_pipeline.labels.objects import NO_OBJECTS
from jaxrot.inference.areas import check_aoi
from jaxrot.reports.evaluate_split import predict_scenes
from jaxrot.reports.pictures import _whole
from tests.inference.planted import assert_found, make_detector
from tests.inference.predicting import BOXES, SCENE, UTM, predict, save, save_geotiff

WEST = shapely.box(0, 0, 120, 200)  # It holds the first ship, and part of the plane.
FAR = Affine(1, 0, 6e5, 0, -1, 5e6)


def area_file(path, area=WEST):
    """In longitude and latitude."""
    placed = shapely.geometry.mapping(shapely.affinity.affine_transform(area, UTM.to_shapely()))
    path.write_text(json.dumps({"type": "Feature", "geometry": warp.transform_geom("EPSG:32633", "EPSG:4326", placed)}))
    return path


def test_only_what_has_its_centre_in_the_area_is_reported(tmp_path):
    image, detector = save_geotiff(tmp_path / "a.tif"), make_detector()
    assert_found(detector.predict(image, aoi=area_file(tmp_path / "west.geojson")), BOXES[:1])
    assert_found(
        detector.predict(SCENE, aoi=shapely.box(0, 0, 290, 200) - shapely.box(20, 30, 40, 50)), BOXES[1:], [1, 0]
    )
    with pytest.raises(InputError, match="no georeference"):
        detector.predict(SCENE, aoi=tmp_path / "west.geojson")


def test_evaluation_looks_only_where_a_scene_is_labelled(tmp_path):
    whole = Scene("a", save_geotiff(tmp_path / "a.tif"), 290, 200, NO_OBJECTS)
    other = replace(whole, image=save(tmp_path / "b.png"), ignored=(WEST,))
    west, east = predict_scenes(make_detector(), [confine(whole, WEST), other])
    assert_found(west, BOXES[:1])
    assert_found(east, BOXES[1:], [1, 0])


def test_the_report_shows_a_scenes_area_and_darkens_the_rest(tmp_path):
    area = shapely.Polygon([(100, 40), (228, 40), (100, 104)])
    grey = save_geotiff(tmp_path / "a.tif", pixels=np.full_like(SCENE, 200))
    with open_image(grey) as image:
        picture, factors, corner = _whole(image, confine(Scene("a", grey, 290, 200, NO_OBJECTS), area))
    assert picture.size == (1024, 512) and (*factors, *corner) == (8, 8, 100, 40)
    assert picture.getpixel((100, 100))[0] == 200 > 2 * picture.getpixel((900, 400))[0]


def test_an_area_on_none_of_the_images_is_refused(tmp_path):
    images = [save_geotiff(tmp_path / "far.tif", FAR), save_geotiff(tmp_path / "a.tif")]
    check_aoi(area_file(tmp_path / "west.geojson"), images)
    with pytest.raises(InputError, match="no polygon lies on any image"):
        check_aoi(tmp_path / "west.geojson", images[:1])


@pytest.mark.parametrize("kind", ["dota-labels", "yolo", "cvat", "labelme"])
def test_labels_of_an_area_do_not_make_the_rest_background(tmp_path, kind):
    image, out = save_geotiff(tmp_path / "images/a.tif"), tmp_path / "out"
    save_geotiff(tmp_path / "images/far.tif", FAR)
    predict(out, image.parent, formats=(kind, "png", "counts"), aoi=area_file(tmp_path / "west.geojson"))
    with (out / "counts.csv").open(encoding="utf-8-sig") as file:
        assert sum(int(row["count"]) for row in csv.DictReader(file)) == 1
    assert 0 < np.asarray(Image.open(out / "a.png"))[170, 250, 0] < 128  # the other ship, darkened

    (out / kind / "images").symlink_to(image.parent)
    (scene,) = open_dataset(out / kind, ["all"]).splits["all"]
    assert scene.objects.names == ("ship",) and (scene.area ^ WEST).area < 1

    predict(out, image.parent, formats=(kind,))
    assert not list(out.rglob("*.aoi.geojson"))
