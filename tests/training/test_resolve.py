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


def ships(root, size, length, width):
    """Three images with a level ship and an upright one each."""
    for folder in ("images", "labelTxt"):
        (root / "train" / folder).mkdir(parents=True)
    for name in "abc":
        Image.new("RGB", size).save(root / "train/images" / f"{name}.png")
        lines = [f"0 0 {w} 0 {w} {h} 0 {h} ship 0\n" for w, h in [(length, width), (width, length)]]
        (root / "train/labelTxt" / f"{name}.txt").write_text("".join(lines))
    return open_dataset(root, ["train"])


@pytest.mark.parametrize(
    ("size", "length", "width", "tile", "crop"),
    [
        ((800, 400), 240, 40, (192, 352), 128),
        ((2400, 1200), 720, 120, (192, 352), 128),  # the same scenes in finer pixels
        ((1000, 1000), 320, 20, (544, 544), 192),
        ((2000, 1000), 12, 6, (512, 1024), 128),  # the largest tile
        ((300, 300), 290, 200, (128, 128), 128),  # the smallest
    ],
)
def test_a_fitted_cpu_recipe_takes_its_sizes_and_anchors_from_the_objects(tmp_path, size, length, width, tile, crop):
    config = resolve_config(load_config("retinanet_constraint_hrsc:cpu")[0], ships(tmp_path, size, length, width))
    assert (config.data.tile, config.augment.crop) == (tile, crop)
    assert config.model.retinanet.ratios == pytest.approx((width / length, length / width), rel=0.01)


def test_sizes_that_are_given_are_kept(tmp_path):
    given = ["data.tile=64,96", "augment.crop=0", "model.retinanet.ratios=0.5,2.0"]
    config = resolve_config(
        load_config("retinanet_constraint_hrsc:cpu", given)[0], ships(tmp_path, (800, 400), 240, 40)
    )
    assert (config.data.tile, config.augment.crop, config.model.retinanet.ratios) == ((64, 96), 0, (0.5, 2.0))
