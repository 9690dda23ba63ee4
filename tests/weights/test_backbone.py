"""ImageNet weights from a file or from the hub."""

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights import hub
from jaxrot.checkpoints.weights.backbone import (
    check_backbone_weights,
    load_backbone_weights,
    prepare_backbone,
    resolve_backbone,
)
from jaxrot.config.loading import load_config
from jaxrot.models.layers.basis import steerable_basis
from tests.weights.recordings import backbone_tensors, checkpoint, imported

BASIS = "layer1.0.conv1._basisexpansion.block_expansion_('regular', 'regular').sampled_basis"


@pytest.fixture
def config_for(tmp_path):
    def make(tensors, spec="redet:cpu"):
        safetensors.numpy.save_file(tensors, tmp_path / "imagenet.safetensors")
        return load_config(spec, [f"model.backbone.weights={tmp_path / 'imagenet.safetensors'}"])[0]

    return make


def load(config, name):
    """Loads into a blank copy of the variables that the parity tests hold to MMRotate's answers."""
    config.model.backbone.update(prepare_backbone(config).model.backbone.to_dict())
    resolve_backbone(config)
    return load_backbone_weights(config, jax.tree.map(np.zeros_like, imported(name)[1]))


def assert_backbone_of(name, variables):
    for kind, tree in imported(name)[1].items():
        jax.tree.map(np.testing.assert_array_equal, variables[kind]["backbone"], tree["backbone"])
    assert not any(leaf.any() for leaf in jax.tree.leaves(variables["params"]["head"]))


@pytest.mark.parametrize(
    ("name", "architecture"),
    [("redet_hrsc", (True, 18, 16)), ("retinanet", (False, 18, 8)), ("retinanet_hbb_le135", (False, 50, 8))],
)
def test_the_cpu_variant_follows_its_weights(config_for, name, architecture):
    config = config_for(backbone_tensors(name) | {"fc.weight": np.ones((10, 4), np.float32)})
    assert_backbone_of(name, load(config, name))
    backbone = config.model.backbone
    assert (backbone.steerable, backbone.depth, backbone.width) == architecture
    assert (backbone.frozen_stages, backbone.frozen_statistics) == (1, not backbone.steerable)


@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_prefix_and_the_rest_of_a_detector_are_dropped(config_for, prefix):
    tensors = checkpoint("redet_hrsc").tensors | {"head.fc.bias": np.ones(10, np.float32)}
    assert_backbone_of("redet_hrsc", load(config_for({prefix + k: v for k, v in tensors.items()}), "redet_hrsc"))


def e2cnn_buffers(tensors):
    basis = steerable_basis(3, True).filters
    weights, cached = tensors["layer1.0.conv1.weights"].reshape(2, 2, 64), np.zeros((16, 16, 3, 3), np.float32)
    for o, i, p, q in np.ndindex(2, 2, 8, 8):
        cached[8 * o + p, 8 * i + q] = np.tensordot(weights[o, i], basis[..., q, p], 1)
    return {
        BASIS: np.ascontiguousarray(basis.transpose(0, 4, 3, 1, 2).reshape(64, 8, 8, 9)),
        "layer1.0.conv1.filter": cached,
        "bn1.indices_8": np.array([0, 16]),
        "bn1.batch_norm_[8].num_batches_tracked": np.array(7),
    }


def test_cached_filters_and_bases_are_checked_and_not_needed(config_for):
    tensors = backbone_tensors("redet_hrsc")
    tensors |= e2cnn_buffers(tensors)
    assert_backbone_of("redet_hrsc", load(config_for(tensors), "redet_hrsc"))
    for name in (BASIS, "layer1.0.conv1.filter"):
        with pytest.raises(InputError, match="at odds") as error:
            load(config_for(tensors | {name: tensors[name][::-1].copy()}), "redet_hrsc")
        assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("layer2.0.bn1.running_var", None, "missing"),
        ("layer2.0.se.fc1.weight", np.ones(3), "unused"),
        ("layer9.filter", np.ones(3), "unused"),
        ("layer2.0.conv1.weight", np.ones((8, 16, 3, 3)), "misshapen"),  # as many values as it should have
        ("bn1.bias", np.full(8, np.nan), "not finite"),
    ],
)
def test_loading_is_strict(config_for, name, value, fault):
    tensors = {k: v for k, v in (backbone_tensors("retinanet") | {name: value}).items() if v is not None}
    with pytest.raises(InputError, match=f"(?s)imagenet.safetensors.*{fault}: {name}"):
        load(config_for(tensors), "retinanet")


def test_another_backbone_is_refused_with_the_settings_that_fit(config_for):
    with pytest.raises(InputError, match=r"holds a ResNet-18 .* ReResNet-50 .*steerable=False .*depth=18 .*width=8"):
        prepare_backbone(config_for(backbone_tensors("retinanet"), "redet"))
    with pytest.raises(InputError, match="does not hold a ResNet"):
        prepare_backbone(config_for({"patch_embed.weight": np.ones(3)}))


def test_a_resumed_run_does_not_need_the_file(config_for, tmp_path):
    config = config_for(backbone_tensors("retinanet"))
    first = prepare_backbone(config)
    resolve_backbone(first)
    (tmp_path / "imagenet.safetensors").unlink()
    resumed = prepare_backbone(config, first)
    resolve_backbone(resumed)
    assert resumed.to_dict() == first.to_dict()
    with pytest.raises(InputError, match="not there"):
        check_backbone_weights(config)


def test_a_damaged_file_is_named(config_for, tmp_path):
    config, path = config_for(backbone_tensors("retinanet")), tmp_path / "imagenet.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"imagenet\.safetensors is not a readable"):
        prepare_backbone(config)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands in for the hub, which has one model, and lists what it is asked for."""
    asked = []

    def download(repository, file):
        asked.append(repository)
        if repository != "timm/tiny":
            raise ConnectionError("no route\nand a long story")
        folder = tmp_path / "hub" / "models--timm--tiny"
        for part in ("refs", "snapshots/abc"):
            (folder / part).mkdir(parents=True)
        (folder / "refs/main").write_text("abc")
        safetensors.numpy.save_file(backbone_tensors("retinanet"), folder / "snapshots/abc" / file)
        return str(folder / "snapshots/abc" / file)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_a_model_on_the_hub_is_downloaded_once(downloads):
    config, _ = load_config("retinanet:cpu", ["model.backbone.weights=hf://timm/tiny"])
    check_backbone_weights(config)
    assert downloads == []
    assert_backbone_of("retinanet", load(prepare_backbone(config), "retinanet"))
    assert downloads == ["timm/tiny"]


def test_a_failed_download_names_the_other_ways(downloads):
    with pytest.raises(InputError, match=r"hf://timm/other could not be downloaded: no route\nCheck.*from scratch"):
        hub.fetch("hf://timm/other")


@pytest.mark.parametrize("address", ["hf://", "hf://resnet50", "hf://timm/resnet50/model.safetensors"])
def test_a_malformed_address_is_refused_without_a_request(downloads, address):
    with pytest.raises(InputError, match="hf://OWNER/NAME"):
        hub.fetch(address)
    assert downloads == []
