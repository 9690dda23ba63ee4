"""Times `inspect` on many label files, and on one large COCO file.

    python -m benchmarks.inspection [--files 25000] [--objects 200000]

The images are tiny, so that the time is that of the labels. It includes checking each image for the first time.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from data_pipeline.boxes import box_corners
from jaxrot.cli import main as jaxrot

SIDE = 64
OBJECTS_PER_IMAGE = 8


def write_dataset(root: Path, images: int, as_coco: bool) -> None:
    """Four fifths are `train`. The COCO file has polygons, and is indented."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform((12, 12, 8, 4, -1.5), (52, 52, 20, 8, 1.5), (images, OBJECTS_PER_IMAGE, 5))
    listed, annotations = [], []
    for index, own in enumerate(box_corners(boxes).round(2).reshape(images, -1, 8).tolist()):
        path = root / ("train" if index % 5 else "val") / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (SIDE, SIDE), index).save(path)
        listed.append({"id": index, "file_name": path.name, "width": SIDE, "height": SIDE})
        for label, corners in enumerate(own):
            row = {"id": len(annotations), "image_id": index, "category_id": label, "segmentation": [corners]}
            annotations.append(row | {"bbox": [0, 0, SIDE, SIDE], "iscrowd": 0})
        if not as_coco:
            lines = (f"{' '.join(map(str, corners))} class-{label} 0\n" for label, corners in enumerate(own))
            path.with_suffix(".txt").write_text("".join(lines))
    if as_coco:
        categories = [{"id": label, "name": f"class-{label}"} for label in range(OBJECTS_PER_IMAGE)]
        document = {"images": listed, "annotations": annotations, "categories": categories}
        (root / "labels.json").write_text(json.dumps(document, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=25_000, help="DOTA text files")
    parser.add_argument("--objects", type=int, default=200_000, help="in the COCO file")
    args = parser.parse_args()
    for form, images in {"DOTA text": args.files, "COCO": args.objects // OBJECTS_PER_IMAGE}.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["JAXROT_CACHE"] = f"{folder}/cache"
            write_dataset(Path(folder, "data"), images, form == "COCO")
            start = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                status = jaxrot(["inspect", f"--data={folder}/data", f"--out={folder}/out"])
            seconds = time.process_time() - start
            splits = json.loads(Path(folder, "out/dataset.json").read_text())["splits"].values()
            objects = sum(split["objects"] for split in splits)
            print(f"{form}: {images:,} images, {objects:,} objects, status {status}: {seconds:.1f} s of processor time")


if __name__ == "__main__":
    main()
