"""The speed and AP of prediction on a labelled split, from each file to its merged boxes, start-up aside.

    taskset -c 0 python -m benchmarks.prediction --data=DIR --workdir RUN [ONNX_FOLDER ...] [--windows 0 -1]

`--windows` compares values of `predict.window`. benchmarks.large_scene does the same job for one large GeoTIFF.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import jaxrot
from data_pipeline.dataset import open_dataset
from data_pipeline.images import open_image
from data_pipeline.resolution import resample_scene
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.inference.detector import Detector
from jaxrot.reports.evaluate_split import predict_scenes

INPUT_SIDE = 1024


def quickest(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The least wall seconds, and the least processor seconds."""
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        times.append([time.perf_counter(), time.process_time()] - start)
    return tuple(np.min(times, axis=0))


def input_seconds(detector: Detector, image: Path, repeats: int) -> tuple[float, float]:
    """The network's time for 1024 × 1024 pixels of a scene, from that for its largest window."""
    shape, data = detector.shapes[0], detector.config.data
    with open_image(image, radiometry(detector.config)) as opened:
        scale = float(np.mean(data.scale_range or 1)) if data.fit else max(data.scales)
        pixels = opened.preview(round(scale * max(opened.width, opened.height)))
    tiles = [(np.pad(pixels, ((0, shape[0]), (0, shape[1]), (0, 0)), "wrap")[: shape[0], : shape[1]], shape)]
    detector.predict_tiles(tiles)
    return tuple(
        np.multiply(quickest(lambda: detector.predict_tiles(tiles), repeats), INPUT_SIDE**2 / math.prod(shape))
    )


def measure(detector: Detector, data: Path, split: str, classes: Sequence[str], repeats: int) -> dict[str, str]:
    config, dataset = detector.config, open_dataset(data, [split], detector.classes)
    scenes, protocol = dataset.splits[split], find_protocol(config.data.protocol or dataset.protocol)
    found = []
    first, _ = quickest(lambda: found.extend(predict_scenes(detector, scenes)), 1)
    matches = match([scene.objects for scene in scenes], found, detector.classes, protocol, detector.horizontal)
    by_class = compute_metrics(matches, detector.classes)["per_class"]
    rows = [by_class[name] for name in classes or by_class if by_class[name]["objects"]]

    pixels = sum(scene.width * scene.height for scene in scenes)
    resampled = (resample_scene(scene, tile_spec(config)) for scene in scenes)
    inputs = [shape for scene in resampled for shape, _ in detector.inputs(scene.width, scene.height)]
    seconds = quickest(lambda: list(detector.predict_each(scene.image for scene in scenes)), repeats)
    per_input = input_seconds(detector, scenes[0].image, 3 * repeats)
    return {
        "AP50 / AP75 / mAP": " / ".join(f"{np.mean([row[k] for row in rows]):.4f}" for k in ("ap50", "ap75", "map")),
        "classes in those": str(len(rows)),
        "input scale": f"fitted, {config.data.scale_range}" if config.data.fit else str(config.data.scales),
        "input pixels to a scene pixel": f"{sum(map(math.prod, inputs)) / pixels:.2f}",
        "windows": f"{len(inputs)}, in {sorted(set(inputs))}",
        "megapixels of scene a second": "{:.2f} ({:.2f} by processor time)".format(*pixels / 1e6 / np.array(seconds)),
        "milliseconds an image": "{:.1f} ({:.1f})".format(*np.multiply(seconds, 1000 / len(scenes))),
        f"milliseconds for {INPUT_SIDE}² input pixels": "{:.1f} ({:.1f})".format(*np.multiply(per_input, 1000)),
        "seconds of start-up in the first pass": f"{first - seconds[0]:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, nargs="+", required=True, help="work directories or exports")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--classes", nargs="+", default=[], help="those that AP is the mean of; by default all")
    parser.add_argument("--windows", type=int, nargs="+", default=[None], help="by default, as the model is stored")
    parser.add_argument("--override", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    for workdir in args.workdir:
        for window in args.windows:
            detector = jaxrot.load(
                workdir, overrides=args.override + [f"predict.window={window}"] * (window is not None)
            )
            print(f"{workdir}, predict.window={detector.config.predict.window}")
            for name, figure in measure(detector, args.data, args.split, args.classes, args.repeats).items():
                print(f"  {name:<40}{figure}", flush=True)


if __name__ == "__main__":
    main()
