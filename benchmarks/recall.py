"""Where a two-stage model loses objects: the recall of its proposals and of each stage, by the objects' size.

python -m benchmarks.recall --workdir=DIR --data=DIR
"""

import argparse
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
import shapely

from data_pipeline.boxes import box_corners
from data_pipeline.dataset import open_dataset
from data_pipeline.tiles import cut_tiles, plan_tiles
from data_pipeline.tiling import pad_content
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.devices.compilation_cache import enable_compilation_cache
from jaxrot.inference.loading import read_config
from jaxrot.models.build import build_model
from jaxrot.models.detection_model import DetectionModel

PROPOSALS = "proposals (upright)"


def candidates(model: DetectionModel, images: jax.Array, extents: jax.Array) -> dict[str, tuple[jax.Array, jax.Array]]:
    """Each step's boxes [B, P, 5], and which of them are real [B, P]."""
    features = model.features(images.astype(np.float32))
    proposals, stages = model.head.refinements(features, extents)
    found = model.detect_in(features, extents)
    return {
        f"0 {PROPOSALS}": (proposals.boxes, proposals.valid),
        **{f"{n} stage {n}": (stage.rois, proposals.valid) for n, stage in enumerate(stages, start=1)},
        "9 detections": (found.boxes, found.valid),
    }


def best_ious(objects: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For shapely polygons [N], the highest IoU [N] with any of `boxes` [P, 5]."""
    others = shapely.polygons(box_corners(boxes.astype(float)))
    shared = shapely.area(shapely.intersection(objects[:, None], others))
    return (shared / (shapely.area(objects)[:, None] + shapely.area(others) - shared)).max(axis=1, initial=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    args = parser.parse_args()

    enable_compilation_cache()
    config, (variables, _) = read_config(args.workdir), restore_variables(args.workdir)
    model, spec = build_model(config), tile_spec(config)
    run = jax.jit(lambda variables, *inputs: model.apply(variables, *inputs, method=candidates))
    scenes = open_dataset(args.data, [args.split], config.data.classes).splits[args.split]
    tiles = plan_tiles(scenes, config.data.classes, spec).tiles

    ious, sizes = defaultdict(list), []
    for tile, content in zip(tiles, cut_tiles(tiles, radiometry(config)), strict=True):
        objects = shapely.convex_hull(shapely.polygons(tile.quads))
        sizes += list(np.sqrt(shapely.area(objects)))
        steps = jax.device_get(run(variables, pad_content(content, spec)[None], np.array([content.shape[:2]])))
        for name, (boxes, valid) in steps.items():
            wanted = shapely.envelope(objects) if PROPOSALS in name else objects
            ious[name[2:]] += list(best_ious(wanted, boxes[valid]))

    edges = np.quantile(sizes, [0.1, 0.5, 0.9])
    groups = np.searchsorted(edges, sizes)
    print(f"Recall at IoU 0.5 / 0.75 of {len(sizes)} objects, by √area in input pixels")
    headings = ["all", *(f"to {edge:.0f}" for edge in edges), "larger"]
    print(" " * 20 + "".join(f"{heading:>15}" for heading in headings))
    for name, best in ious.items():
        parts = [np.array(best), *(np.array(best)[groups == group] for group in range(len(edges) + 1))]
        print(f"{name:20}" + "".join(f"{np.mean(part >= 0.5):8.3f} /{np.mean(part >= 0.75):5.2f}" for part in parts))


if __name__ == "__main__":
    main()
