"""The backbones of timm and transformers. This runs in a Python that has both. To record the tests' oracles:

PYTHON -m benchmarks.parity.hub_peer record '{"folder": "tests/weights/classifiers"}'
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from benchmarks.speed.timing import Result, serve


def _save_outputs(model: torch.nn.Module, images: np.ndarray, path: Path, mean: tuple, std: tuple) -> None:
    """The four stages' outputs [B, h, w, C] for `images` [B, H, W, 3] on 0 to 255."""
    x = torch.from_numpy((images / 255 - mean) / std).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        if isinstance(model.eval(), transformers.PreTrainedModel):
            stages = model(x, output_hidden_states=True).hidden_states
        else:
            stages = model.forward_intermediates(x, intermediates_only=True)
    np.savez(path, *[stage.permute(0, 2, 3, 1).numpy() for stage in stages[-4:]])


def features(names: list[str], folder: str) -> Result:
    """timm normalises the image by the model's own card, so our constants are checked too."""
    for number, name in enumerate(names):
        if name.startswith("timm/"):
            model = timm.create_model(name.removeprefix("timm/"), pretrained=True)
            values = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        else:
            model, values = transformers.AutoModel.from_pretrained(name), (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        _save_outputs(model, np.load(f"{folder}/images.npy"), Path(folder, f"{number}.npz"), *values)
    return {}


def record(folder: str) -> Result:
    """Tiny classifiers with random weights, as each library saves them, and their outputs."""
    depths, widths = [1, 2, 1, 1], [4, 6, 8, 10]
    resnet = transformers.ResNetConfig(embedding_size=1, hidden_sizes=[4, 8, 16, 32])
    convnext = transformers.ConvNextConfig(depths=depths, hidden_sizes=widths)
    models = {
        "timm_convnext": timm.models.ConvNeXt(depths=depths, dims=widths, num_classes=2),
        "timm_convnext_conv_mlp": timm.models.ConvNeXt(depths=depths, dims=widths, num_classes=2, conv_mlp=True),
        "transformers_convnext": transformers.ConvNextForImageClassification(convnext),
        "transformers_resnet": transformers.ResNetForImageClassification(resnet),
    }
    torch.manual_seed(0)
    images = np.random.RandomState(0).randint(0, 256, (1, 64, 32, 3))
    for name, model in models.items():
        for key, x in model.state_dict().items():
            if x.ndim > 1:
                x.normal_(std=x[0].numel() ** -0.5)
            elif x.ndim:
                x.uniform_(0.5, 1.5) if key.endswith(("weight", "running_var")) else x.normal_(0.3, 0.3)
        (out := Path(folder, name)).mkdir(parents=True, exist_ok=True)
        if isinstance(model, transformers.PreTrainedModel):
            model.save_pretrained(out)
        else:
            safetensors.torch.save_model(model, str(out / "model.safetensors"))
        _save_outputs(model, images, out / "outputs.npz", IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    return {}


if __name__ == "__main__":
    serve(sys.argv[1:], features, record)
