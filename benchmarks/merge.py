"""Compares the seam merge with plain NMS on a labelled split, and shifts each scene by half a tile.

python -m benchmarks.merge --workdir=DIR --data=DIR
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import jaxrot
from data_pipeline.dataset import open_dataset
from data_pipeline.images import open_image
from data_pipeline.tiling import PAD_COLOUR
from jaxrot.config.tiles import radiometry
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.inference.predictions import Predictions

CONFIDENT = 0.5
COMMON = 40  # a class with more objects than this has a meaningful AP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    args = parser.parse_args()

    detectors = {merge: jaxrot.load(args.workdir, merge=merge) for merge in ("nms", "seams")}
    config, classes = detectors["seams"].config, detectors["seams"].classes
    dataset = open_dataset(args.data, [args.split], classes)
    scenes, protocol = dataset.splits[args.split], find_protocol(config.data.protocol or dataset.protocol)
    half_tile = round(min(config.data.tile) / 2 / config.data.scales[0])

    def shifted(path: Path, shift: int) -> np.ndarray:
        with open_image(path, radiometry(config)) as image:
            pixels = np.full((image.height + shift, image.width + shift, 3), PAD_COLOUR, np.uint8)
            pixels[shift:, shift:] = image.read(0, 0, image.width, image.height)[0]
        return pixels

    print(f"{len(scenes)} scenes; means over the classes with more than {COMMON} objects")
    print(f"merge  shift  AP50    AP75    mAP     scores over {CONFIDENT}")
    for merge, detector in detectors.items():
        for shift in (0, half_tile):
            found = []
            for own in detector.predict_each(shifted(scene.image, shift) for scene in scenes):
                assert isinstance(own, Predictions)
                found.append(replace(own, quads=own.quads - shift))
            matches = match([scene.objects for scene in scenes], found, classes, protocol, detector.horizontal)
            common = [row for row in compute_metrics(matches, classes)["per_class"].values() if row["objects"] > COMMON]
            figures = "  ".join(f"{np.mean([row[key] for row in common]):.4f}" for key in ("ap50", "ap75", "map"))
            print(f"{merge:<5}  {shift:<5}  {figures}  {(matches.scores > CONFIDENT).sum()}", flush=True)


if __name__ == "__main__":
    main()
