"""ConvNeXts and ResNets as timm and transformers save them, against what benchmarks/parity/hub_peer.py recorded."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from benchmarks.parity.timm_features import CONVNEXT, our_features
from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.backbone import load_backbone_weights, prepare_backbone
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_backbone

SAVED = Path(__file__).parent / "classifiers"
IMAGES = np.random.RandomState(0).randint(0, 256, (1, 64, 32, 3)).astype(np.uint8)


def prepared(weights, spec="retinanet:cpu"):
    return prepare_backbone(load_config(spec, [f"model.backbone.weights={weights}"])[0])


@pytest.mark.parametrize("name", sorted(folder.name for folder in SAVED.iterdir()))
def test_the_features_are_those_of_the_library_that_saved_the_weights(name):
    found = our_features(str(SAVED / name / "model.safetensors"), IMAGES, CONVNEXT if "convnext" in name else ())
    for ours, theirs in zip(found, np.load(SAVED / name / "outputs.npz").values(), strict=True):
        assert theirs.std(axis=(1, 2)).max() > 1e-2 * np.abs(theirs).max()  # The image matters.
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("resnet", "downsample_in_bottleneck", True),
        ("resnet", "downsample_in_first_stage", True),
        ("resnet", "hidden_act", "gelu"),
        ("convnext", "hidden_act", "relu"),
    ],
)
def test_settings_that_the_tensors_do_not_show_are_read_from_the_config(tmp_path, name, key, value):
    saved, spec = SAVED / f"transformers_{name}", "retinanet:cpu" if name == "resnet" else "retinanet_convnext:cpu"
    weights = shutil.copy(saved / "model.safetensors", tmp_path)
    with pytest.raises(InputError, match=r"Put the model's config\.json beside it"):
        prepared(weights, spec)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((saved / "config.json").read_text()) | {key: value}))
    with pytest.raises(InputError, match=f"{key}={value}"):
        prepared(weights, spec)


def test_the_hub_is_asked_for_a_config_only_if_transformers_saved_the_weights(monkeypatch):
    asked = set()

    def download(repository, file):
        asked.add((repository, file))
        return SAVED / repository.replace("/", "_") / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert prepared("hf://transformers/resnet").model.backbone.depth == 50
    assert prepared("hf://timm/convnext", "retinanet_convnext:cpu").model.backbone.widths == (4, 6, 8, 10)
    assert [repository for repository, file in asked if file == "config.json"] == ["transformers/resnet"]


def test_another_size_is_refused_with_flags_that_work():
    weights = f"model.backbone.weights={SAVED}/timm_convnext/model.safetensors"
    with pytest.raises(InputError, match=r"holds a ConvNeXt of depths \(1, 2, 1, 1\)") as error:
        prepare_backbone(load_config("retinanet_convnext", [weights])[0])
    flags = str(error.value).rpartition(" set ")[2].removesuffix(".").replace("--config.", "").split()
    assert prepare_backbone(load_config("retinanet_convnext", [weights, *flags])[0]).model.backbone.depths[1] == 2
    with pytest.raises(InputError, match="does not hold a ConvNeXt"):
        prepared(SAVED / "transformers_resnet/model.safetensors", "retinanet_convnext")


def test_the_outputs_norms_start_afresh_and_no_tensor_goes_unused(tmp_path):
    tensors = safetensors.numpy.load_file(SAVED / "timm_convnext/model.safetensors")
    safetensors.numpy.save_file(tensors, path := tmp_path / "model.safetensors")
    config = prepared(path, "retinanet_convnext:cpu")
    shapes = jax.eval_shape(build_backbone(config).init, jax.random.key(0), np.float32(IMAGES))["params"]
    fresh = {"params": {"backbone": jax.tree.map(lambda leaf: np.full(leaf.shape, 7.0), shapes)}}
    loaded = load_backbone_weights(config, fresh)["params"]["backbone"]
    kept = {name for name, layer in loaded.items() if any((leaf == 7).any() for leaf in jax.tree.leaves(layer))}
    assert kept == {"output1", "output2", "output3", "output4"}

    safetensors.numpy.save_file(tensors | {"stages.0.blocks.0.mlp.grn.weight": np.ones(16, np.float32)}, path)
    with pytest.raises(InputError, match=r"unused: stages\.0\.blocks\.0\.mlp\.grn"):
        load_backbone_weights(config, fresh)
