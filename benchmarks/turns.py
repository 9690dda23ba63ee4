"""How many of a trained model's detections come back when the image is turned.

    python -m benchmarks.turns --workdir=DIR IMAGE...

A detection above 0.3 comes back if the turned image has one of its class at IoU 0.95, with a score within 0.02.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import shapely

import jaxrot
from data_pipeline.boxes import turn_vector
from data_pipeline.images import open_image
from data_pipeline.tiling import PAD_COLOUR
from jaxrot.config.tiles import radiometry
from jaxrot.inference.neighbours import neighbours, paired_iou, polygons
from jaxrot.inference.predictions import Predictions

CONFIDENT, SAME_IOU, SAME_SCORE = 0.3, 0.95, 0.02
FOUND_IOU = 0.5  # at which an object is found again, whatever its score


def turn(pixels: np.ndarray, degrees: int) -> np.ndarray:
    """Anticlockwise on screen. A quarter turn moves whole pixels, and any other keeps the image's size."""
    if degrees == 90:
        return np.rot90(pixels)
    return np.asarray(PIL.Image.fromarray(pixels).rotate(degrees, PIL.Image.Resampling.BICUBIC, fillcolor=PAD_COLOUR))


def compare(predict, pixels: np.ndarray, degrees: int) -> np.ndarray:
    """For each confident detection [N, 3]: whether it comes back, whether it is found, and its error in pixels."""
    turned = turn(pixels, degrees)
    centre, turned_centre = (np.divide(each.shape[1::-1], 2) for each in (pixels, turned))
    found, again = predict(pixels), predict(turned)
    x, y = np.moveaxis(again.quads - turned_centre, -1, 0)
    again = replace(again, quads=np.stack(turn_vector(x, y, np.radians([degrees])), -1) + centre)
    stays = degrees == 90 or np.linalg.norm(found.quads - centre, axis=-1).max(1, initial=0) < centre.min()
    found = found[(found.scores > CONFIDENT) & stays]

    shapes, others = polygons(found.quads), polygons(again.quads)
    i, j = neighbours(shapes, others, lambda i, j: found.labels[i] == again.labels[j])
    ious, rows = paired_iou(shapes[i], others[j]), np.tile([0.0, 0.0, np.inf], (len(found), 1))
    rows[i[(ious >= SAME_IOU) & (np.abs(found.scores[i] - again.scores[j]) <= SAME_SCORE)], 0] = 1
    rows[i[ious >= FOUND_IOU], 1] = 1
    np.minimum.at(rows[:, 2], i, shapely.hausdorff_distance(shapes[i], others[j]))
    return rows


def middle(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = (len(pixels) - height) // 2, (pixels.shape[1] - width) // 2
    return pixels[top : top + height, left : left + width]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, required=True, help="a work directory or an export")
    parser.add_argument("--override", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("images", type=Path, nargs="+")
    args = parser.parse_args()

    detector = jaxrot.load(args.workdir, overrides=args.override)
    data, shape = detector.config.data, detector.shapes[0]
    scale = float(np.mean(data.scale_range or 1)) if data.fit else max(data.scales)

    def in_one_input(pixels: np.ndarray) -> Predictions:
        return detector.predict_tiles([(pixels, pixels.shape[:2])])[0]

    results = defaultdict(list)
    for path in args.images:
        with open_image(path, radiometry(detector.config)) as image:
            pixels = image.read(0, 0, image.width, image.height)[0]
        sides = np.array(pixels.shape[:2])
        # `predict.turn_windows` may undo the turn of an oblong image. It cannot undo that of a square one.
        square = middle(pixels, sides.min(), sides.min())
        results["90°, even sides"].append(compare(detector.predict, middle(pixels, *sides - sides % 2), 90))
        results["90°, odd sides"].append(compare(detector.predict, middle(pixels, *sides - 1 + sides % 2), 90))
        results["90°, square"].append(compare(detector.predict, square, 90))
        if shape[0] == shape[1]:
            reach = shape[0] / scale / 2
            window = PIL.Image.fromarray(pixels).crop((*sides[::-1] / 2 - reach, *sides[::-1] / 2 + reach))
            results["90°, one input, not resampled"].append(compare(in_one_input, np.asarray(window.resize(shape)), 90))
        results["45°, square"].append(compare(detector.predict, square, 45))

    print(f"{f'{len(args.images)} images':<30}  detections  come back  found at IoU {FOUND_IOU}  largest error, px")
    for name, parts in results.items():
        rows = np.concatenate(parts)
        back, found = rows[:, :2].sum(0) / max(len(rows), 1)
        print(f"{name:<30}  {len(rows):>10}  {back:>9.2%}  {found:>16.2%}  {rows[:, 2].max(initial=0):>17.2g}")


if __name__ == "__main__":
    main()
