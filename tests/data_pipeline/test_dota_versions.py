import pytest

from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from jaxrot.config.labels import label_options
from jaxrot.config.loading import load_config
from jaxrot.evaluation.score import score_files
from tests.data_pipeline import writers as w

OFFICIAL = {
    "labelTxt-v1.0/labelTxt": 1,
    "labelTxt-v1.0/Train_Task2_gt/trainset_reclabelTxt": 7,
    "labelTxt-v1.5/DOTA-v1.5_train": 2,
    "labelTxt-v1.5/DOTA-v1.5_train_hbb": 7,
}


def build(root, folders, splits=("train", "val")):
    """Each label folder's files have its number of ships, all but the first difficult."""
    for index, split in enumerate(splits):
        w.picture(root / split / f"images/P000{index}.png")
        for folder, count in folders.items():
            lines = [f"{w.dota([('ship', (20 + 10 * k, 40, 8, 20, 0))])[:-2]}{min(k, 1)}\n" for k in range(count)]
            w.put(root / split / folder / f"P000{index}.txt", "".join(lines))
    return root


def opened(root, config, *overrides):
    dataset = open_dataset(root, options=label_options(load_config(config, overrides)[0]))
    assert dataset.classes == DOTA_CLASSES[dataset.protocol]
    return dataset.protocol, [len(scene.objects) for scenes in dataset.splits.values() for scene in scenes]


@pytest.mark.parametrize("folders", [{"labelTxt": 1, "labelTxt-v1.5": 2}, OFFICIAL])
def test_each_recipe_reads_its_own_version(tmp_path, folders):
    root = build(tmp_path / "dota-v1.5", folders)
    assert opened(root, "redet") == ("dota-v1.5", [2, 2])
    assert opened(root, "retinanet") == opened(root, "redet", "data.protocol=dota-v1.0") == ("dota-v1.0", [1, 1])
    assert open_dataset(root).protocol == "dota-v1.5"
    with pytest.raises(InputError, match=r"none is named as dota-v2\.0's"):
        opened(root, "redet", "data.protocol=dota-v2.0")


@pytest.mark.parametrize(
    ("name", "folder", "protocol"),
    [
        ("dota", "labelTxt-v1.5", "dota-v1.5"),
        ("DOTAv1.5", "labelTxt", "dota-v1.5"),
        ("dota-v1.5", "labelTxt-v1.0", "dota-v1.0"),
        ("dota", "labelTxt", "dota-v1.0"),
    ],
)
def test_a_version_without_cranes_is_told_by_its_folder_in_training_and_scoring(tmp_path, name, folder, protocol):
    root = build(tmp_path / name, {folder: 2})
    assert opened(root, "redet") == (protocol, [2, 2])
    found = w.put(tmp_path / "found/Task1_ship.txt", "P0001 0.9 16 30 24 30 24 50 16 50").parent
    for labels in (root / "val", root / "val" / folder):
        metrics = score_files(labels, found)
        assert (metrics["protocol"], metrics["ap50_all_point"]) == (protocol, 0.5 if protocol == "dota-v1.5" else 1)


def test_score_reads_the_version_of_its_protocol(tmp_path):
    root = build(tmp_path / "dota", OFFICIAL | {"labelTxt_old": 5})
    found = w.put(tmp_path / "found/Task1_ship.txt", "").parent
    assert [score_files(root / "val", found, each)["objects"] for each in (None, "dota-v1.5")] == [1, 2]


def test_a_split_that_lacks_the_version_is_an_error(tmp_path):
    build(tmp_path, {"labelTxt": 1})
    build(tmp_path, {"labelTxt-v1.5": 2}, ["train"])
    with pytest.raises(InputError, match=r"no labels for the split `val` of the version.*val/labelTxt"):
        opened(tmp_path, "redet")


def test_spaces_hyphens_and_underscores_spell_one_class(tmp_path):
    names = ("storage tank", "Storage_Tank", "storage-tank")
    w.scene(tmp_path, "data/train", "P0001", w.dota(zip(names, (box for _, box in w.BOXES), strict=True)))
    assert open_dataset(tmp_path / "data").splits["train"][0].objects.names == ("storage-tank",) * 3
    both = open_dataset(tmp_path / "data", classes=names[::2]).splits["train"][0].objects.names
    assert both[::2] == names[::2]

    lines = "".join(f"P0001 0.9 {' '.join(map(str, w.corners(box).ravel()))}\n" for _, box in w.BOXES)
    found = w.put(tmp_path / "found/Task1_storage tank.txt", lines).parent
    per_class = score_files(tmp_path / "data/train", found)["per_class"]
    assert {name: figures["ap50"] for name, figures in per_class.items()} == {"storage-tank": 1}
