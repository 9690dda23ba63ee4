"""Shapefiles and GeoPackages, their class columns, and several label files over one raster."""

import numpy as np
import pytest
import shapely

from data_pipeline.dataset import LabelOptions, open_dataset, survey_dataset
from data_pipeline.errors import InputError
from data_pipeline.images import read_georeference
from data_pipeline.labels.vector_files import layer_names, read_polygons
from tests.data_pipeline import tool_writers as t
from tests.data_pipeline import writers as w
from tests.data_pipeline.test_connections import server  # noqa: F401

QUADS = [w.corners(box) for _, box in w.BOXES]
NAMES = ("car", "storage tank", "car")


@pytest.fixture
def root(tmp_path):
    return t.geotiff(tmp_path / "R&D #1/mosaic.tif").parent


def objects(root, **options):
    return open_dataset(root, ["all"], options=LabelOptions(**options)).splits["all"][0].objects


@pytest.mark.parametrize("name", ["labels.shp", "gis/labels.gpkg", "mosaic.gpkg"])
def test_corners_keep_their_order_and_the_column_is_named(root, name):
    t.box_layer(root / name, [("Bâtiment", w.BOXES[0][1]), *w.BOXES[1:]], "Label")
    before = sorted(root.rglob("*"))
    dataset, problems = survey_dataset(root, expected=["all"], others=False, options=LabelOptions(aoi="all"))
    np.testing.assert_allclose(dataset.splits["all"][0].objects.quads, QUADS, atol=1e-6)
    assert dataset.splits["all"][0].objects.names == ("Bâtiment", *NAMES[1:])
    assert "the column `label`" in problems.notes()[0] and not problems.found
    assert sorted(root.rglob("*")) == before


def test_the_class_column_can_be_chosen(root):
    shapes = shapely.polygons(QUADS)
    t.layer(root / "boats.gpkg", shapes, species=["a", "b", "a"], code=[1.0, 2.0, 3.0], depth=[1.0, np.nan, 2.0])
    with pytest.raises(InputError, match=r"no property names the class.*code, depth, species.*class_property"):
        objects(root)
    chosen = {"Species": ("a", "b", "a"), "code": ("1", "2", "3"), "layer": ("boats",) * 3, "none": ("object",) * 3}
    assert {column: objects(root, class_property=column).names for column in chosen} == chosen
    for column, message in {
        "depth": "gpkg:2: feature 2 has no `depth`",
        "kind": "no property is called `kind`",
    }.items():
        with pytest.raises(InputError, match=message):
            objects(root, class_property=column)


def test_a_geopackages_polygon_layers_add_up_but_for_areas_of_interest(root):
    path = t.box_layer(root / "labels.gpkg", w.BOXES[:1], None, name="cars")
    t.box_layer(path, w.BOXES[1:2], None, name="tanks")
    t.layer(path, [shapely.Point(3, 4)], "notes")
    holed = shapely.box(0, 0, 120, 90) - shapely.box(5, 70, 20, 80)
    t.layer(path, [holed], "aoi")
    assert objects(root, class_property="layer").names == ("cars", "tanks")
    assert sorted(layer_names(path)) == ["aoi", "cars", "tanks"]
    (area,) = read_polygons(path, ["aoi"], read_georeference(root / "mosaic.tif"), "mosaic.tif")
    assert shapely.symmetric_difference(area, holed).area < 1e-4


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("rest.geojson", w.geojson),
        ("mosaic.geojson", w.geojson),
        ("labelTxt/mosaic.txt", w.dota),
        ("cvat/annotations.xml", lambda boxes: t.cvat({"mosaic.tif": boxes})),
    ],
)
def test_corrected_labels_of_the_rest_add_to_a_layer_but_another_edition_does_not(root, name, write):
    t.box_layer(root / "labels.gpkg", w.BOXES[:2])
    w.put(root / name, write(w.BOXES[2:]))
    assert sorted(objects(root).quads.mean(axis=1).round().tolist()) == [[30, 25], [50, 70], [80, 50]]
    w.put(root / name, write(w.BOXES[:2]))
    assert len(objects(root)) == 2
    w.put(root / name, write([("van", w.BOXES[0][1]), *w.BOXES[1:]]))
    with pytest.raises(InputError, match="label it, and they differ"):
        objects(root)


def test_a_layer_passes_over_pictures_with_labels_of_their_own(root):
    t.box_layer(root / "labels.shp", w.BOXES)
    w.picture(root / "photo.png")
    w.put(root / "photo.json", t.labelme(w.BOXES[:1]))
    assert [len(scene.objects) for scene in open_dataset(root, ["all"]).splits["all"]] == [3, 1]


def test_a_layer_that_lies_on_no_image_does_not_make_them_background(root):
    t.geotiff(root / "other.tif", 1)
    t.box_layer(root / "labels.shp", w.BOXES, crs="EPSG:32634")
    with pytest.raises(InputError, match="no polygon lies on any image"):
        objects(root)


@pytest.mark.parametrize(
    ("name", "damaged", "size", "message"),
    [
        ("a.shp", "a.dbf", None, r"a\.dbf is missing"),
        ("a.shp", "a.shp", 250, r"a\.shp"),
        ("a.gpkg", "a.gpkg", 5000, ""),
    ],
)
def test_a_damaged_layer_is_refused(root, name, damaged, size, message):
    t.box_layer(root / name, w.BOXES)
    w.put(root / damaged, (root / damaged).read_bytes()[:size]) if size else (root / damaged).unlink()
    with pytest.raises(InputError, match=message or "cannot be read"):
        objects(root)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_no_layer_causes_a_connection(root, server, name):  # noqa: F811
    url, connections = server
    t.box_layer(root / name, w.BOXES)
    source = f"<OGRVRTLayer name='a'><SrcDataSource>/vsicurl/{url}/a.shp</SrcDataSource></OGRVRTLayer>"
    w.put(root / name, f"<OGRVRTDataSource>{source}</OGRVRTDataSource>")
    with pytest.raises(InputError, match="this is not a"):
        objects(root)
    assert connections() == 0
