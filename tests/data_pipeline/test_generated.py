import numpy as np
import pytest
import shapely
from PIL import Image

from data_pipeline.dataset import fingerprint, generated, open_dataset, survey_dataset
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.errors import InputError


def test_scenes_are_a_sound_dataset_whose_labels_fit_the_pixels(tmp_path):
    generate_dataset(tmp_path / "data", 10)
    dataset, problems = survey_dataset(tmp_path / "data")
    assert not problems.found and dataset.classes == ("boat", "house", "pool", "truck")
    assert [len(scenes) for scenes in dataset.splits.values()] == [8, 2]
    for scene in dataset.splits["val"]:
        assert 12 <= len(scene.objects) <= 25
        y, x = np.nonzero(np.asarray(Image.open(scene.image))[..., 0] > 140)
        for name, outline in zip(scene.objects.names, shapely.polygons(scene.objects.quads), strict=True):
            if name == "truck":
                painted = shapely.contains_xy(outline.buffer(3), x + 0.5, y + 0.5)
                assert painted.sum() == pytest.approx(outline.area, rel=0.15)
                assert outline.centroid.distance(shapely.Point(x[painted].mean() + 0.5, y[painted].mean() + 0.5)) < 1.5


def test_the_seed_decides_the_scenes(tmp_path):
    prints = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        generate_dataset(tmp_path / name, 2, seed)
        prints.append(fingerprint(open_dataset(tmp_path / name).splits["val"][0]))
    assert prints[0] == prints[1] != prints[2]


def test_a_failure_leaves_nothing_and_a_users_folder_is_kept(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    with pytest.raises(InputError, match="Name a new folder"):
        generate_dataset(tmp_path / "mine", 2)
    monkeypatch.setattr(generated, "draw_scene", None)
    with pytest.raises(TypeError):
        generate_dataset(tmp_path / "data", 2)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes.txt"]
