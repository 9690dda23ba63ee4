"""CSPNeXt's published files, and the RTMDet-R files that are not the usual ones."""

import jax
import numpy as np
import pytest
import safetensors.numpy

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.backbone import load_backbone_weights, prepare_backbone
from jaxrot.config.loading import load_config
from tests.weights.recordings import checkpoint, convert, imported


def configured(folder, tensors, *overrides):
    safetensors.numpy.save_file(tensors, folder / "weights.safetensors")
    return load_config("rtmdet_r", [f"model.backbone.weights={folder}/weights.safetensors", *overrides])[0]


@pytest.mark.parametrize("holder", ["detector", "classifier"])
def test_a_detectors_backbone_reads_bgr_and_a_classifiers_rgb(tmp_path, holder):
    tensors, (_, wanted) = checkpoint("rtmdet_r").tensors, imported("rtmdet_r")
    if holder == "classifier":
        tensors = {name: value for name, value in tensors.items() if name.startswith("backbone.")}
        tensors["backbone.stem.0.conv.weight"] = tensors["backbone.stem.0.conv.weight"][:, ::-1].copy()
        tensors["head.fc.bias"] = np.zeros(1000, np.float32)
    config = prepare_backbone(configured(tmp_path, tensors, "model.backbone.width=8"))
    loaded = load_backbone_weights(config, jax.tree.map(np.zeros_like, wanted))
    for kind in wanted:
        jax.tree.map(np.testing.assert_array_equal, loaded[kind]["backbone"], wanted[kind]["backbone"])


def test_other_weights_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"--config\.model\.backbone\.width=8"):
        prepare_backbone(configured(tmp_path, checkpoint("rtmdet_r").tensors))
    with pytest.raises(InputError, match="does not hold a CSPNeXt"):
        prepare_backbone(configured(tmp_path, checkpoint("retinanet").tensors))


def test_levels_with_kernels_of_their_own_are_refused():
    file = checkpoint("rtmdet_r")
    file.tensors["bbox_head.reg_convs.2.1.conv.weight"] = 2 * file.tensors["bbox_head.reg_convs.0.1.conv.weight"]
    with pytest.raises(InputError, match="share_conv"):
        convert(file, "rtmdet_r")
