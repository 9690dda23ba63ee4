from collections import Counter

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline import limits
from data_pipeline.dataset import open_dataset, survey_dataset
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import read_labels
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from tests.data_pipeline import writers as w

FORMATS = {
    "dota": (".txt", w.dota),
    "yolo": (".txt", w.yolo),
    "rolabelimg": (".xml", w.rolabelimg),
    "dior": (".xml", w.dior),
    "fair1m": (".xml", w.fair1m),
    "hrsc": (".xml", w.hrsc),
    "geojson": (".geojson", w.geojson),
    "utm": (".geojson", lambda boxes: w.geojson(boxes, "urn:ogc:def:crs:EPSG::32633")),
    "mercator": (".json", lambda boxes: w.geojson(boxes, "EPSG:3857")),
    "crs84": (".geojson", lambda boxes: w.geojson(boxes, "urn:ogc:def:crs:OGC:1.3:CRS84")),
}
SAVED_AS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "capitals": lambda text: text.upper(),
}


def write(root, form, text):
    w.raster(root / "train/images/a.tif", w.noise(w.HEIGHT, w.WIDTH).transpose(2, 0, 1))
    if form == "yolo":
        w.put(root / "data.yaml", "names: [car, storage tank]")
    return w.put(root / f"train/labels/a{FORMATS[form][0]}", text)


def read(root, form, text, classes=()):
    write(root, form, text)
    return open_dataset(root, ["train"], classes).splits["train"][0].objects


def read_dota(path):
    problems = Problems()
    objects = read_labels(Scene("a", path, 0, 0, None, path), problems, {})
    problems.raise_errors()
    return objects


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_objects_however_it_is_saved(tmp_path, form):
    for style, save in SAVED_AS.items():
        objects = read(tmp_path, form, save(FORMATS[form][1](w.BOXES)), ("car", "ship", "storage tank"))
        np.testing.assert_allclose(objects.quads, [w.corners(box) for _, box in w.BOXES], atol=1e-4, err_msg=style)
        assert objects.names == (("ship",) * 3 if form == "hrsc" else ("car", "storage tank", "car"))
        assert not objects.difficult.any()


def test_dota_headers_and_flags(tmp_path):
    lines = ["imagesource:GoogleEarth", "gsd:null", "acquisition dates:2017-08-13"]
    lines += [f"{w.LINE} {rest}" for rest in ("plane", "plane 1", "plane 2", "Boeing 737", "Boeing 737 1", "7 0")]
    objects = read_dota(w.put(tmp_path / "a.txt", "\n".join(lines)))
    assert objects.names == ("plane", "plane", "plane", "Boeing 737", "Boeing 737", "7")
    assert objects.difficult.tolist() == [False, True, True, False, True, False]
    assert objects.lines == (4, 5, 6, 7, 8, 9)


@pytest.mark.parametrize(
    "line",
    [
        "10 10 40 10 40",
        w.LINE,
        "10 10 40 10 40 20 10 plane 0",
        f"{w.LINE} 33 plane 0",
        f"{w.LINE} plane 0.93",
        f"{w.LINE} plane 0 {w.LINE} plane 0",
        f"{w.LINE} pl\0ane 0",
        "nan 10 40 10 40 20 10 20 plane 0",
        "1e30 10 40 10 40 20 10 20 plane 0",
        "10,5 10 40 10 40 20 10 20 plane 0",
        "10,10,40,10,40,20,10,20,plane,0",
        "0 0.1 0.1 0.4 0.1 0.4 0.2 0.1 0.2",
        "some words",
    ],
)
def test_a_broken_dota_line_is_named(tmp_path, line):
    with pytest.raises(InputError, match=r"a\.txt:3: "):
        read_dota(w.put(tmp_path / "a.txt", f"{w.LINE} plane 0\n\n{line}\n"))


@pytest.mark.parametrize(
    ("form", "old", "new", "expected"),
    [
        ("yolo", "\n1 ", "\n5 ", ":2: the class index 5"),
        ("yolo", "\n1 ", "\n1 0.5 ", ":2: found 10"),
        ("yolo", "\n1 0.", "\n1 50.", ":2: the corners look like pixels"),
        ("rolabelimg", "<cx>80</cx>", "", ":3: <cx> is missing"),
        ("rolabelimg", "-1.1", "63", ":3: the angle 63 is not in radians"),
        ("rolabelimg", "storage tank", "", ":3: the object has no class"),
        ("rolabelimg", "storage tank", "R&D", ":3: this is not valid XML"),
        ("rolabelimg", "annotation", "html", ":1: <html> does not begin"),
        ("rolabelimg", "<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', ":1: .*entities"),
        (
            "fair1m",
            "tank</name></possibleresult><points>",
            "</name></possibleresult><points><point>1,1</point>",
            ":3: ",
        ),
        ("geojson", '"storage tank"', "null", ":3: feature 2 has no `class`"),
        ("geojson", '"class"', '"kind"', ": no property names the class"),
        ("geojson", "Polygon", "Point", ":2: feature 1 has the geometry Point"),
        ("geojson", '"storage tank"', "tank", ":3: this is not valid JSON"),
        ("utm", "32633", "32634", ": no polygon lies on"),
        ("utm", "32633", "1", ": the CRS .* is not known"),
        ("utm", "urn:ogc:def:crs:EPSG::32633", "my.prj", ": the CRS .* is not known"),
        ("utm", "32633", "4326", ": the polygons cannot be placed"),
    ],
)
def test_broken_labels_name_file_line_and_cause(tmp_path, form, old, new, expected):
    with pytest.raises(InputError, match=rf"labels/a\.\w+{expected}"):
        read(tmp_path, form, FORMATS[form][1](w.BOXES).replace(old, new))


def test_other_encodings_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt:2: this is not UTF-8"):
        read_dota(w.put(tmp_path / "a.txt", f"\n{w.LINE} café 0".encode("cp1252")))


def test_limits(tmp_path, monkeypatch):
    path = w.put(tmp_path / "a.txt", f"{w.LINE} car 0\n" * 5)
    monkeypatch.setattr(limits, "OBJECTS_PER_SCENE", 3)
    with pytest.raises(InputError, match=r"a\.txt:4: the limit is 3 objects"):
        read_dota(path)
    monkeypatch.setattr(limits, "LABEL_FILE_BYTES", 100)
    with pytest.raises(InputError, match="limit for a label file is 100"):
        read_dota(path)


def test_limits_on_classes(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"a\.txt:1: the limit for a class name"):
        read(tmp_path, "dota", f"{w.LINE} {'x' * 1001}")
    monkeypatch.setattr(limits, "CLASSES", 1)
    with pytest.raises(InputError, match="use 2 classes"):
        read(tmp_path, "dota", w.dota(w.BOXES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nc: two", ": `names` must list"),
        ("names: [a]\ntrain: a: b", ":2: this is not valid YAML"),
        ("names: [a]\ntrain: elsewhere", ": `train` names elsewhere, which is not found"),
        ("names: [a]\ntrain: [[a]]", ": `path` must be"),
    ],
)
def test_a_broken_data_yaml(tmp_path, text, expected):
    write(tmp_path, "yolo", "")
    with pytest.raises(InputError, match=rf"data\.yaml{expected}"):
        open_dataset(w.put(tmp_path / "data.yaml", text))


def test_geojson_outlines_become_their_smallest_rectangles(tmp_path):
    quad = w.corners(w.BOXES[0][1])
    notched = w.feature([quad[0], quad.mean(axis=0), *quad[1:]], id=1)
    parts = [w.feature(quad + shift)["geometry"]["coordinates"] for shift in (10, 20)]
    several = {"type": "Feature", "properties": None, "geometry": {"type": "MultiPolygon", "coordinates": parts}}
    objects = read(tmp_path, "geojson", w.collection([notched, several]))
    assert objects.names == ("object",) * 3
    expected = shapely.polygons([quad, quad + 10, quad + 20])
    assert shapely.hausdorff_distance(shapely.polygons(objects.quads), expected).max() < 1e-3


def without_crs(boxes):
    """In the rasters' own CRS, which the file does not name."""
    return w.collection([w.feature(w.corners(box), w.UTM, **{"class": name}) for name, box in boxes])


def test_projected_geojson_without_a_crs_is_in_the_rasters_only_if_all_of_it_then_lies_there(tmp_path):
    objects = read(tmp_path, "geojson", without_crs(w.BOXES))
    np.testing.assert_allclose(objects.quads[1], w.corners(w.BOXES[1][1]), atol=1e-4)
    other_datum = [(name, (x + 70, *rest)) for name, (x, *rest) in w.BOXES]  # 35 m off, which leaves one outside
    with pytest.raises(InputError, match=r'names no CRS.* 1 of its 3 polygons miss.*"crs"'):
        read(tmp_path, "geojson", without_crs(other_datum))


def test_projected_geojson_without_a_crs_cannot_label_images_in_two_zones(tmp_path):
    """The same numbers are places 470 km apart, and both would get the labels."""
    w.put(tmp_path / "train/labels.geojson", without_crs(w.BOXES))
    for seed, name in enumerate("ab"):
        w.raster(tmp_path / f"train/{name}.tif", w.noise(w.HEIGHT, w.WIDTH, seed).transpose(2, 0, 1))
    assert [len(scene.objects) for scene in open_dataset(tmp_path).splits["train"]] == [3, 3]
    w.raster(tmp_path / "train/b.tif", w.noise(w.HEIGHT, w.WIDTH, 1).transpose(2, 0, 1), crs="EPSG:32634")
    with pytest.raises(InputError, match=r"names no CRS.*EPSG:32633, EPSG:32634"):
        open_dataset(tmp_path)
    w.put(tmp_path / "train/labels.geojson", w.geojson(w.BOXES, w.UTM))
    assert [len(scene.objects) for scene in open_dataset(tmp_path).splits["train"]] == [3, 0]


def test_geojson_needs_a_georeferenced_image(tmp_path):
    w.picture(tmp_path / "train/a.png")
    w.put(tmp_path / "train/a.geojson", w.geojson(w.BOXES))
    with pytest.raises(InputError, match="has no georeference"):
        open_dataset(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@pytest.mark.parametrize("form", ["dota", "yolo", "rolabelimg", "fair1m", "utm"])
@given(start=st.floats(0, 1), length=st.integers(0, 30), insert=st.text('0e-.,"<>[]{}\n ', max_size=3))
def test_damage_anywhere_is_reported_and_never_crashes(folder, form, start, length, insert):
    text = FORMATS[form][1](w.BOXES)
    at = int(start * len(text))
    write(folder / form, form, text[:at] + insert + text[at + length :])
    dataset, problems = survey_dataset(folder / form)
    objects = dataset.splits["train"][0].objects
    assert np.isfinite(objects.quads).all()
    assert len(objects) >= 2 or problems.found


@pytest.mark.parametrize(
    ("name", "counts", "first_corner"),
    [
        ("dota/empty__P0004_tile.txt", {}, None),
        ("dota/header_crlf_int__P1888.txt", {"large-vehicle": 50, "small-vehicle": 14}, (674, 375)),
        ("dota/header_lf_float__P0003.txt", {"large-vehicle": 40, "small-vehicle": 15}, (937, 913)),
        ("dota/tile_difficult2_degenerate__P1478.txt", {"small-vehicle": 263, "large-vehicle": 32}, (907, 127)),
        ("dior-r/00001.xml", {"golffield": 1}, (133, 237)),
        ("fair1m/0.xml", {"Liquid Cargo Ship": 1, "Passenger Ship": 1, "Dry Cargo Ship": 1}, (1275, 458)),
        ("fair1m/2.xml", {"A220": 2, "Boeing737": 1, "Intersection": 1}, (614, 861)),
        ("rolabelimg/002.xml", {"aircraft": 7}, None),
        ("rolabelimg/mixed_upright_and_rotated.xml", {"dog": 3, "person": 1}, (241, 52)),
    ],
)
def test_real_files(real_data, name, counts, first_corner):
    path, problems = real_data / "formats" / name, Problems()
    objects = read_labels(Scene("a", path, 0, 0, None, path), problems, {})
    assert Counter(objects.names) == counts and not problems.found
    assert first_corner is None or tuple(objects.quads[0, 0]) == first_corner


def test_a_real_hrsc_box_ends_at_its_labelled_bow(real_data):
    quad = open_dataset(real_data / "formats/hrsc").splits["train"][0].objects.quads[0]
    assert shapely.distance(shapely.LineString(quad[[0, 3]]), shapely.Point(143, 776)) < 10


def test_a_real_yolo_folder_with_a_stale_path(real_data):
    dataset = open_dataset(real_data / "formats/yolo-obb")
    assert dataset.classes[:3] == ("plane", "ship", "storage tank")
    assert [len(scene.objects) for scene in dataset.splits["val"]] == [4, 1]
    assert dataset.splits["val"][0].objects.quads.max() == pytest.approx(1.02246 * 1024)
