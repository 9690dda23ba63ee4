"""Compares a ResNet's four outputs with timm's own, on one image.

    python -m benchmarks.parity.timm_features --peer=PYTHON_WITH_TIMM IMAGE

Each side loads the weights from the Hugging Face hub in its own way.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from benchmarks.parity.measure import relative_error
from jaxrot.checkpoints.weights.backbone import load_backbone_weights, prepare_backbone, resolve_backbone
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.detection_model import IMAGENET_MEAN, IMAGENET_STD

# timm normalises the image by the model's own card, so our constants are checked too.
_TIMM = """
import sys, numpy as np, timm, torch
name, image, out = sys.argv[1:]
model = timm.create_model(name, pretrained=True, features_only=True).eval()
x = (np.load(image) / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
with torch.no_grad():
    features = model(torch.from_numpy(x).float().permute(0, 3, 1, 2))[1:]
np.savez(out, *[level.permute(0, 2, 3, 1).numpy() for level in features])
"""


def our_features(name: str, images: np.ndarray) -> list[np.ndarray]:
    config, _ = load_config("retinanet:cpu", [f"model.backbone.weights=hf://timm/{name}", "data.classes=any"])
    config.model.dtype = "float32"
    config = prepare_backbone(config)
    resolve_backbone(config)
    model = build_model(config)
    variables = load_backbone_weights(config, variable_shapes(model))
    backbone = {kind: tree["backbone"] for kind, tree in variables.items()}
    return jax.device_get(jax.jit(model.backbone.apply)(backbone, (images - IMAGENET_MEAN) / IMAGENET_STD))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--peer", required=True, help="a Python that has timm")
    parser.add_argument("--size", type=int, default=512, help="of the image's top left corner that is used")
    args = parser.parse_args()
    images = np.asarray(Image.open(args.image).convert("RGB"))[None, : args.size, : args.size]
    for name in ("resnet50.a1_in1k", "resnet18.a1_in1k"):
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/image.npy", images)
            subprocess.run([args.peer, "-c", _TIMM, name, f"{folder}/image.npy", f"{folder}/out.npz"], check=True)
            theirs = list(np.load(f"{folder}/out.npz").values())
        errors = [relative_error(*pair) for pair in zip(our_features(name, images), theirs, strict=True)]
        print(f"{name}: relative error of layers 1 to 4:", *(f"{error:.1e}" for error in errors))


if __name__ == "__main__":
    main()
