"""How far ReResNet-50's outputs are from turning with its input: `python -m benchmarks.equivariance IMAGE`."""

import argparse

import jax
import numpy as np
from PIL import Image

from jaxrot.models.backbones.resnet.network import ResNet
from jaxrot.models.layers import LayerFactory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="at least 1025 pixels a side")
    pixels = np.asarray(Image.open(parser.parse_args().image).convert("RGB"), np.float32)[None] / 64 - 2
    backbone = ResNet(LayerFactory(steerable=True))
    variables = jax.jit(backbone.init)(jax.random.key(0), pixels[:, :64, :64])
    run = jax.jit(lambda variables, x: backbone.apply(variables, x, True, mutable=["batch_stats"])[0])
    for side in (1025, 1024):
        tile, errors = pixels[:, :side, :side], []
        for before, after in zip(run(variables, tile), run(variables, np.rot90(tile, axes=(1, 2))), strict=True):
            wanted = np.roll(np.rot90(before, axes=(1, 2)).reshape(-1, 8), 2, axis=1).reshape(after.shape)
            errors.append(f"{np.linalg.norm(after - wanted) / np.linalg.norm(wanted):.2g}")
        print(f"side {side}: relative error of layers 1 to 4: {', '.join(errors)}")


if __name__ == "__main__":
    main()
