"""Labels that could be read as something they are not: turned boxes, detections, metadata and other formats."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset import LabelOptions, open_dataset
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import read_labels
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from jaxrot.config.labels import label_options
from jaxrot.config.loading import load_config
from tests.data_pipeline import writers as w

QUAD = w.corners(w.BOXES[0][1])
UPRIGHT = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>30</ymax></bndbox>"
STAC = {**w.feature([(0, 0), (120, 0), (120, 90), (0, 90)], type="scene"), "assets": {}, "stac_version": "1.0.0"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("xml")


def read_object(folder, body, min_score=None):
    path = w.put(folder / "a.xml", f"<annotation>\n<object><name>car</name>{body}</object></annotation>")
    problems = Problems()
    objects = read_labels(Scene("a", path, 0, 0, None, path), problems, {}, LabelOptions(min_score=min_score))
    problems.raise_errors()
    return objects.quads


def attribute(name, value):
    return f"<attributes><attribute><name>{name}</name><value>{value}</value></attribute></attributes>"


def numbered(points, start=1):
    return "".join(f"<x{k}>{x}</x{k}><y{k}>{y}</y{k}>" for k, (x, y) in enumerate(points, start))


def geotiff(path, seed=0):
    w.raster(path, w.noise(w.HEIGHT, w.WIDTH, seed).transpose(2, 0, 1))


@given(st.floats(-360, 720))
def test_cvat_turns_a_voc_box_clockwise_about_its_centre(folder, degrees):
    (quad,) = read_object(folder, UPRIGHT + attribute("rotation", degrees))
    np.testing.assert_allclose(quad, w.corners((30, 25, 40, 10, np.radians(degrees))), atol=1e-9)


@pytest.mark.parametrize(
    "body",
    [
        f"{UPRIGHT}<polygon>{numbered(QUAD)}</polygon>",
        f"<Polygon>{numbered([*QUAD, QUAD[0]])}</Polygon>{UPRIGHT}",
        f"{UPRIGHT}<polygon>{numbered([QUAD[0], QUAD.mean(0), *QUAD[1:]])}</polygon>",
        f"{UPRIGHT}<rotated_bndbox><rotated_bbox_theta>67</rotated_bbox_theta>{numbered(QUAD)}</rotated_bndbox>",
        f"{UPRIGHT}<shape><outer>{numbered(QUAD, 0)}</outer></shape>",
        UPRIGHT.replace("</bndbox>", f"{numbered(QUAD, 0)}</bndbox>"),
        UPRIGHT + numbered(QUAD),
        f"{UPRIGHT}<polygon>{''.join(f'<pt><x>{x}</x><y>{y}</y></pt>' for x, y in QUAD)}</polygon>",
        f"{UPRIGHT}<segm>{''.join(f'<point{k}>{x},{y}</point{k}>' for k, (x, y) in enumerate(QUAD, 1))}</segm>",
        f"{UPRIGHT}{attribute('rotation', 45)}<polygon>{numbered(QUAD)}</polygon>",
    ],
)
def test_corners_under_any_element_win_over_the_upright_box(folder, body):
    (quad,) = read_object(folder, body)
    assert shapely.hausdorff_distance(shapely.Polygon(quad), shapely.Polygon(QUAD)) < 1e-6


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (UPRIGHT + "<angle>30</angle>", "<angle> may give"),
        (UPRIGHT + "<Rotation>-0.5</Rotation>", "<rotation> may give"),
        (UPRIGHT.replace("</bndbox>", "<theta>1</theta></bndbox>"), "<theta> may give"),
        (UPRIGHT.replace("<bndbox>", '<bndbox rotation="30">'), "<rotation> may give"),
        (UPRIGHT + attribute("angle", 30), "<angle> may give"),
        (UPRIGHT + "<obb><cx>3</cx><cy>4</cy><l>9</l><s>2</s><a>1</a></obb>", "<obb> may give"),
        (UPRIGHT + "<outline>1 2 30 2 30 9 1 9</outline>", "<outline> may give"),
        (UPRIGHT + '<polygon points="1,2;30,2;30,9"/>', "<polygon> may give"),
        (f"{UPRIGHT}<polygon>{numbered(QUAD[:2])}</polygon>", "<polygon> has 2 corner"),
        (f"{UPRIGHT}<polygon>{numbered(QUAD).replace('y3', 'z3')}</polygon>", "<y3> is missing"),
        (UPRIGHT + attribute("rotation", "left"), "could not convert"),
        ("<robndbox><cx>50</cx><cy>44</cy><h>60</h><w>14</w><angle>0.5</angle></robndbox>", "<h> comes before <w>"),
    ],
)
def test_geometry_that_is_not_understood_is_refused(folder, body, expected):
    with pytest.raises(InputError, match=rf"a\.xml:2: {expected}"):
        read_object(folder, body)


def test_fields_that_give_no_shape_leave_the_upright_box(folder):
    others = "<pose>Left</pose><truncated>1</truncated><angle>0</angle><range>7</range><date>2020-01-02 10:11:12</date>"
    others += f"<part><name>wheel</name>{UPRIGHT}</part><point><x>12</x><y>22</y></point>{attribute('track_id', 4)}"
    assert read_object(folder, UPRIGHT + others).tolist() == [[[10, 20], [50, 20], [50, 30], [10, 30]]]


def test_labels_for_an_image_of_another_size_are_refused(tmp_path):
    w.picture(tmp_path / "train/a.png")
    sized = w.rolabelimg(w.BOXES).replace("\n", "<size><width>{}</width><height>{}</height></size>", 1)
    w.put(tmp_path / "train/a.xml", sized.format(121, 90))
    open_dataset(tmp_path)
    w.put(tmp_path / "train/a.xml", sized.format(240, 180))
    with pytest.raises(InputError, match="for 240 × 180 pixels, but the image has 120 × 90"):
        open_dataset(tmp_path)


def test_cvat_names_its_subsets_in_data_yaml(tmp_path):
    subsets = {"Train": "a", "Validation": "b", "Night": "c"}
    for subset, name in subsets.items():
        w.picture(tmp_path / f"images/{subset}/{name}.jpg")
        w.put(tmp_path / f"labels/{subset}/{name}.txt", w.yolo(w.BOXES))
        w.put(tmp_path / f"{subset}.txt", f"data/images/{subset}/{name}.jpg\n")
    w.put(tmp_path / "data.yaml", "".join(f"{s}: {s}.txt\n" for s in subsets) + "names: [car, tank]\npath: .")
    splits = open_dataset(tmp_path).splits
    assert {split: scene.name for split, (scene,) in splits.items()} == {"train": "a", "val": "b", "Night": "c"}

    w.put(tmp_path / "data.yaml", "train: Train.txt\ndev: images/Validation\nnames: [car, tank]")
    with pytest.raises(InputError, match="no split `val`, only train, dev"):
        open_dataset(tmp_path, ["train", "val"])


def test_vocs_lists_for_detection_win_over_those_for_segmentation(tmp_path):
    for name in "abc":
        w.picture(tmp_path / f"JPEGImages/{name}.jpg")
        w.put(tmp_path / f"Annotations/{name}.xml", w.rolabelimg(w.BOXES))
    for path, names in {"Main/train": "a\nb", "Main/val": "c", "Segmentation/train": "a"}.items():
        w.put(tmp_path / f"ImageSets/{path}.txt", names)
    assert [scene.name for scene in open_dataset(tmp_path).splits["train"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("train/ships.kml", "<kml/>", r"ships\.kml is KML.*as a GeoPackage"),
        ("train/boxes.csv", "a.png,1,2,3,4", r"no labels for the split `train`.*could not be read.*boxes\.csv"),
    ],
)
def test_a_training_split_without_labels_names_the_files_that_were_not_read(tmp_path, path, content, expected):
    w.picture(tmp_path / "train/a.png")
    w.scene(tmp_path, "val", "b")
    w.put(tmp_path / path, content)
    with pytest.raises(InputError, match=expected):
        open_dataset(tmp_path)


def test_another_split_needs_labels_if_it_is_trained_on_or_has_unread_ones(tmp_path):
    w.scene(tmp_path, "train", "a")
    w.picture(tmp_path / "val/b.png")
    w.put(tmp_path / "val/info.json", '{"images": [], "categories": []}')
    assert open_dataset(tmp_path).splits["val"][0].objects is None
    with pytest.raises(InputError, match="no labels for the split `val`"):
        open_dataset(tmp_path, options=label_options(load_config("redet:submit")[0]))
    w.put(tmp_path / "val/ships.kml", "<kml/>")
    with pytest.raises(InputError, match=r"ships\.kml is KML"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("layer", ["s0.geojson", "labels.geojson"])
@pytest.mark.parametrize(("name", "metadata"), [("s0.json", json.dumps(STAC)), ("s0.xml", "<isd><band>3</band></isd>")])
def test_metadata_beside_a_raster_is_not_its_labels(tmp_path, layer, name, metadata):
    geotiff(tmp_path / "train/s0.tif")
    w.put(tmp_path / "train" / name, metadata)
    w.put(tmp_path / "train" / layer, w.geojson(w.BOXES))
    assert open_dataset(tmp_path).splits["train"][0].objects.names == ("car", "storage tank", "car")


def test_a_stac_footprint_alone_is_no_label(tmp_path):
    geotiff(tmp_path / "train/s0.tif")
    w.put(tmp_path / "train/s0.json", json.dumps(STAC))
    with pytest.raises(InputError, match=r"found no labels.*s0\.json"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("field", ["score", "Confidence"])
def test_scored_features_need_a_chosen_cut(tmp_path, field):
    geotiff(tmp_path / "train/a.tif")
    scores = {"sure": 0.9, "at the cut": "0.5", "doubtful": 0.06, "drawn": None}
    features = [w.feature(QUAD + k, **{"class": name, field: score}) for k, (name, score) in enumerate(scores.items())]
    w.put(tmp_path / "train/a.geojson", w.collection(features))
    with pytest.raises(InputError, match=r"a\.geojson: these objects have scores.*data\.min_label_score"):
        open_dataset(tmp_path)
    options = label_options(load_config("redet", ["data.min_label_score=0.5"])[0])
    assert open_dataset(tmp_path, options=options).splits["train"][0].objects.names == ("sure", "at the cut", "drawn")
    assert len(open_dataset(tmp_path, options=LabelOptions(min_score=0)).splits["train"][0].objects) == 4


def test_scores_in_xml_need_a_cut_too_but_certainty_and_words_do_not(folder):
    with pytest.raises(InputError, match="have scores"):
        read_object(folder, UPRIGHT + "<score>0.2</score>")
    assert len(read_object(folder, UPRIGHT + attribute("score", 0.2), min_score=0.5)) == 0
    assert len(read_object(folder, UPRIGHT + "<score>1.0</score>")) == 1
    assert len(read_object(folder, UPRIGHT + "<confidence>high</confidence>")) == 1


@pytest.mark.parametrize("names", [["Shed", ""], ["Shed", None], [f"MV Star {k}" for k in range(10)]])
def test_a_remark_is_not_taken_for_the_class(tmp_path, names):
    geotiff(tmp_path / "train/a.tif")
    w.put(tmp_path / "train/a.geojson", w.collection([w.feature(QUAD, name=name) for name in names]))
    with pytest.raises(InputError, match=r"`name` would be taken for the class.*data\.class_property"):
        open_dataset(tmp_path)
    w.put(tmp_path / "train/a.geojson", w.collection([w.feature(QUAD, name="shed") for _ in names]))
    assert open_dataset(tmp_path).classes == ("shed",)
