import pytest
from PIL import Image

from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from jaxrot.config.loading import load_config
from jaxrot.training.resolve import resolve_config


def dataset(root, line):
    for name, size in [("a", (400, 200)), ("b", (1600, 800))]:
        for folder in ("images", "labelTxt"):
            (root / "train" / folder).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(root / "train/images" / f"{name}.png")
        (root / "train/labelTxt" / f"{name}.txt").write_text(line)
    return open_dataset(root, ["train"])


def test_classes_scale_and_anchors_come_from_the_data(tmp_path):
    config, _ = load_config("rebidet_sa3_eas:cpu", ["data.object_size=16"])
    resolved = resolve_config(config, dataset(tmp_path, "0 0 64 0 64 16 0 16 barge 0"))
    assert (resolved.data.classes, resolved.data.scales) == (("barge",), (0.5,))
    assert {0.25, 4.0} <= set(resolved.model.rpn.ratios)
    assert resolved.model.backbone.frozen_stages == -1
    assert config.data.classes == ()


def test_a_fitted_model_records_its_range_of_scales(tmp_path):
    config, _ = load_config("rebidet_sa3_eas_hrsc", ["model.backbone.weights=none"])
    assert resolve_config(config, dataset(tmp_path, "0 0 64 0 64 16 0 16 ship 0")).data.scale_range == (0.5, 2.0)


def test_data_without_objects_is_refused(tmp_path):
    with pytest.raises(InputError, match="object"):
        resolve_config(load_config("redet:cpu")[0], dataset(tmp_path, ""))
