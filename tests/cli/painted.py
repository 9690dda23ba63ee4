"""A few small scenes whose labels are known, as they were painted from them, and the commands that learn them."""

import contextlib
import io
import json

import numpy as np
from PIL import Image, ImageDraw

from jaxrot.cli import main
from tests.data_pipeline.writers import corners, put

COLOURS = {"boat": (240, 240, 235), "truck": (200, 60, 40)}
WIDTH, HEIGHT = 96, 64  # two tiles, which both see the middle object


def paint(root):
    """Four scenes to train on. Three for `val`, which two hosts cannot share evenly, differ only in their noise."""
    for seed, (split, count) in enumerate({"train": 4, "val": 3}.items()):
        shapes, noise = np.random.default_rng(0), np.random.default_rng(seed + 1)
        for scene in range(count):
            image, lines = Image.fromarray(noise.integers(70, 76, (HEIGHT, WIDTH, 3), np.uint8)), []
            for place, x in enumerate((16, 48, 80)):
                name, angle = list(COLOURS)[(scene + place) % 2], (4 * place + scene + 0.5) * np.pi / 12
                quad = corners((x, *shapes.uniform((18, 22, 10), (46, 28, 13)), angle))
                ImageDraw.Draw(image).polygon((quad - 0.5).ravel().tolist(), COLOURS[name])
                lines.append(f"{' '.join(map(str, quad.ravel()))} {name} 0\n")
            put(root / split / f"labelTxt/{split}{scene}.txt", "".join(lines))
            (root / split / "images").mkdir(exist_ok=True)
            image.save(root / split / f"images/{split}{scene}.png")
    return root


def call(*words):
    """Runs a command in this process, which saves the imports, and returns what it printed."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as out:
        assert main([str(word) for word in words]) == 0
    return out.buffer.getvalue().decode()


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_bytes())
