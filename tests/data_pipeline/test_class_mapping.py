import numpy as np
import pytest
import shapely

from data_pipeline.dataset import open_dataset, survey_dataset
from data_pipeline.errors import InputError
from jaxrot.config.labels import label_options, options_from
from jaxrot.config.loading import load_config
from tests.data_pipeline import tool_writers as t
from tests.data_pipeline import writers as w

NAMES = ("Car", "truck", "tree", "cloud", "DontCare")
BOXES = [(name, (15 + 20 * k, 40, 16, 8, k)) for k, name in enumerate(NAMES)]


def test_classes_are_merged_dropped_and_ignored(tmp_path):
    w.scene(tmp_path, "train", "a", w.dota(BOXES))
    keys = ["data.rename_classes=car=vehicle,Truck=Vehicle", "data.drop_classes=tree", "data.ignore_classes=cloud"]
    dataset, problems = survey_dataset(tmp_path, options=options_from(keys))
    (scene,) = dataset.splits["train"]
    assert (dataset.classes, scene.objects.names, scene.objects.lines) == (("vehicle",), ("vehicle",) * 2, (1, 2))
    quads = np.array([w.corners(box) for _, box in BOXES])
    np.testing.assert_allclose(scene.objects.quads, quads[:2])
    assert shapely.equals_exact(scene.ignored, shapely.polygons(quads[3:]), 1e-6).all()
    assert problems.notes()[-1] == "Regions to ignore: DontCare (1), cloud (1)." and not problems.found


def test_dont_care_is_a_class_only_for_a_model_that_has_it(tmp_path):
    w.scene(tmp_path, "train", "a", w.dota(BOXES))
    assert "DontCare" not in open_dataset(tmp_path).classes
    config, saved = (load_config("redet", keys)[0] for keys in ([], [f"data.classes={NAMES}"]))
    evaluated = open_dataset(tmp_path, None, saved.data.classes, label_options(saved))
    resumed = open_dataset(tmp_path, None, config.data.classes, label_options(config, saved))
    for dataset in (evaluated, resumed):
        (scene,) = dataset.splits["train"]
        assert (scene.objects.names, scene.ignored, set(dataset.classes)) == (NAMES, (), set(NAMES))


def test_a_region_keeps_its_own_outline(tmp_path):
    w.picture(tmp_path / "train/a.png")
    bend = [[0, 0], [50, 0], [50, 10], [10, 10], [10, 50], [0, 50]]
    w.put(tmp_path / "train/a.json", t.labelme(w.BOXES, shapes=[{"label": "ignore", "points": bend}]))
    assert open_dataset(tmp_path).splits["train"][0].ignored[0].equals(shapely.Polygon(bend))


def test_a_fixed_class_list_is_mapped_in_its_order(tmp_path):
    w.scene(tmp_path / "dota", "train", "P0001", f"{w.LINE} small-vehicle\n{w.LINE} ship\n{w.LINE} barge")
    options = options_from(["data.rename_classes=small vehicle=car,large-vehicle=car,barge=Ship"])
    dataset = open_dataset(tmp_path / "dota", options=options)
    assert dataset.classes[4:6] == ("car", "ship") and len(dataset.classes) == 14
    w.picture(tmp_path / "yolo/a.png")
    w.put(tmp_path / "yolo/a.txt", w.yolo(w.BOXES))
    w.put(tmp_path / "yolo/data.yaml", "nc: 3")
    options = options_from(["data.rename_classes=0=zebra,1=ant", "data.drop_classes=('2',)"])
    assert open_dataset(tmp_path / "yolo", ["all"], options=options).classes == ("zebra", "ant")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("data.drop_classes=tre", "drop_classes names 'tre', but the labels have Car, cloud"),
        ("data.rename_classes=car", "as OLD=NEW"),
        ("data.rename_classes=car=a,Car=b", "each class once"),
        ("data.tile=(64,64)", "without --config, the keys are"),
    ],
)
def test_a_mapping_that_would_do_nothing_is_refused(tmp_path, key, message):
    w.scene(tmp_path, "train", "a", w.dota(BOXES))
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path, options=options_from([key]))
