"""A run under JAX against its ONNX export, on the same scenes: twins, mAP, and processor time.

python -m benchmarks.onnx_agreement --workdir=RUN --onnx=EXPORT --data=DIR

A twin has the same class, an IoU above 0.95 and a score within 0.01. The time leaves out preparing each shape of
window, but not the programs with more room that a crowded window needs.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import jaxrot
from data_pipeline.dataset import open_dataset
from data_pipeline.labels.objects import NO_OBJECTS
from jaxrot.config.labels import label_options
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.inference.neighbours import neighbours, paired_iou, polygons
from jaxrot.inference.predictions import Predictions
from jaxrot.reports.evaluate_split import predict_scenes

LIKELY, TWIN_IOU, TWIN_SCORE = 0.3, 0.95, 0.01


def have_twins(ours: Predictions, theirs: Predictions) -> np.ndarray:
    """For each of `ours` that is likely, whether it has a twin among `theirs`."""
    ours = ours[ours.scores > LIKELY]
    a, b = polygons(ours.quads), polygons(theirs.quads)
    i, j = neighbours(a, b)
    alike = (ours.labels[i] == theirs.labels[j]) & (np.abs(ours.scores[i] - theirs.scores[j]) < TWIN_SCORE)
    return np.isin(np.arange(len(a)), i[alike & (paired_iou(a[i], b[j]) > TWIN_IOU)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--onnx", type=Path, required=True, help="what `export --format=onnx` wrote")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth scene")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="the overrides that `export` had")
    args = parser.parse_args()

    exported = jaxrot.load(args.onnx)
    detectors = {"JAX": jaxrot.load(args.workdir, exported.step, args.set)}
    detectors["onnxruntime"], config = exported, exported.config
    dataset = open_dataset(args.data, [args.split], config.data.classes, label_options(config))
    scenes, protocol = (
        dataset.splits[args.split][:: args.every],
        find_protocol(config.data.protocol or dataset.protocol),
    )
    truths, megapixels = [s.objects or NO_OBJECTS for s in scenes], sum(s.width * s.height for s in scenes) / 1e6
    print(f"{len(scenes)} scenes, {megapixels:.1f} megapixels")

    found = {}
    for name, detector in detectors.items():
        detector.prepare({shape for scene in scenes for shape, _ in detector.inputs(scene.width, scene.height)})
        start = time.process_time()
        found[name] = predict_scenes(detector, scenes)
        speed = megapixels / (time.process_time() - start)
        metrics = compute_metrics(
            match(truths, found[name], detector.classes, protocol, detector.horizontal), detector.classes
        )
        print(f"{name:<12} AP50 {metrics['ap50']:.4f}  mAP {metrics['map']:.4f}  {speed:.2f} megapixels/s")
    for ours, theirs in (found, reversed(found)):
        twins = np.concatenate(list(map(have_twins, found[ours], found[theirs])))
        print(f"{twins.sum()} of {ours}'s {len(twins)} detections above {LIKELY} have twins")


if __name__ == "__main__":
    main()
