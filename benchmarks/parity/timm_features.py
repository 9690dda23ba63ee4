"""Compares a backbone's four outputs with those of timm or transformers, on one image.

    python -m benchmarks.parity.timm_features --peer=PYTHON_WITH_BOTH IMAGE [--models=OWNER/NAME,...]

Each side loads the weights from the Hugging Face hub in its own way.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from benchmarks.parity.measure import relative_error
from benchmarks.speed.options import interpreter
from benchmarks.speed.timing import ask
from jaxrot.checkpoints.weights.backbone import load_backbone_weights, prepare_backbone
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_backbone
from jaxrot.models.detection_model import IMAGENET_MEAN, IMAGENET_STD

MODELS = (
    "timm/resnet50.a1_in1k,timm/resnet18.a1_in1k,microsoft/resnet-50,microsoft/resnet-18,"
    "timm/convnext_tiny.fb_in22k_ft_in1k,timm/convnext_atto.d2_in1k"
)
CONVNEXT = ("model.backbone.kind=convnext", "model.backbone.output_norms=false")  # as a classifier has it


def our_features(weights: str, images: np.ndarray, overrides: Sequence[str] = ()) -> list[np.ndarray]:
    """The outputs for `images` [B, H, W, 3] on 0 to 255, of the backbone that follows these `weights`."""
    config, _ = load_config("retinanet:cpu", [f"model.backbone.weights={weights}", "model.dtype=float32", *overrides])
    config, images = prepare_backbone(config), (images - IMAGENET_MEAN) / IMAGENET_STD
    backbone = build_backbone(config)
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    loaded = load_backbone_weights(config, {kind: {"backbone": tree} for kind, tree in shapes.items()})
    return jax.device_get(jax.jit(backbone.apply)({kind: tree["backbone"] for kind, tree in loaded.items()}, images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--peer", required=True, type=interpreter, help="a Python that has timm and transformers")
    parser.add_argument("--models", default=MODELS, help="on the hub (default: %(default)s)")
    parser.add_argument("--size", type=int, default=512, help="of the image's top left corner that is used")
    args = parser.parse_args()
    images, names = np.asarray(Image.open(args.image).convert("RGB"))[None, : args.size, : args.size], args.models
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/images.npy", images)
        ask(args.peer, "benchmarks.parity.hub_peer", "features", {"names": names.split(","), "folder": folder})
        for number, name in enumerate(names.split(",")):
            ours = our_features(f"hf://{name}", images, CONVNEXT if "convnext" in name else ())
            errors = [
                relative_error(*pair) for pair in zip(ours, np.load(f"{folder}/{number}.npz").values(), strict=True)
            ]
            print(f"{name}: relative error of stages 1 to 4:", *(f"{error:.1e}" for error in errors))


if __name__ == "__main__":
    main()
