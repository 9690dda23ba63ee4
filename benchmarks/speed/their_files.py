"""The peers' side of the rows about files. This runs in MMRotate's own Python, and imports only what a row needs."""

import importlib
import importlib.util
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.speed import workloads
from benchmarks.speed.timing import Result, serve

_PROCESSES = 2
_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def tiling(folder: str) -> Result:
    """MMRotate's own script, without its start-up."""
    package = Path(importlib.util.find_spec("mmrotate").origin).parent
    sys.path.insert(0, str(package / ".mim" / "tools" / "data" / "dota" / "split"))
    script = importlib.import_module("img_split")
    with tempfile.TemporaryDirectory() as scratch:
        flags = {
            "img-dirs": f"{folder}/train/images",
            "ann-dirs": f"{folder}/train/labelTxt",
            "save-dir": f"{scratch}/out",
        }
        flags |= {"sizes": workloads.TILE, "gaps": workloads.GAP, "nproc": _PROCESSES, "save-ext": ".png"}
        sys.argv[1:] = [f"--{name}={value}" for name, value in flags.items()] + ["--padding-value", "104", "116", "124"]
        start = time.perf_counter()
        script.main()
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "check": f"{len(list(Path(scratch).glob('out/images/*.png')))} tiles"}


def score(folder: str, devkit: str | None) -> Result:
    """Ten thresholds, each with the 11-point AP. The caller takes the whole process's time."""
    scenes = sorted(path.stem for path in Path(folder, "labelTxt").glob("*.txt"))
    classes = sorted(path.stem.removeprefix("Task1_") for path in Path(folder, "detections").glob("Task1_*.txt"))
    means = _by_devkit(folder, scenes, classes, devkit) if devkit else _by_mmrotate(folder, scenes, classes)
    return {"check": f"AP50 {means[0]:.4f}"}


def _by_devkit(folder: str, scenes: list[str], classes: list[str], devkit: str) -> list[float]:
    sys.path.insert(0, devkit)
    np.bool = bool  # the devkit is older than NumPy's removal of this name
    evaluate = importlib.import_module("dota_evaluation_task1").voc_eval
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "scenes.txt").write_text("\n".join(scenes))
        files = folder + "/detections/Task1_{:s}.txt", folder + "/labelTxt/{:s}.txt", f"{scratch}/scenes.txt"
        return [
            np.mean([evaluate(*files, name, iou, use_07_metric=True)[2] for name in classes]) for iou in _THRESHOLDS
        ]


def _by_mmrotate(folder: str, scenes: list[str], classes: list[str]) -> list[float]:
    from mmrotate.core import poly2obb_np
    from mmrotate.core.evaluation import eval_map

    # In the peer's favour: it would start fresh interpreters for each threshold.
    eval_map.get_context = lambda _: multiprocessing.get_context("fork")

    def to_box(words: list[str]) -> tuple | None:
        return poly2obb_np(np.array(words, np.float32), "le90")  # None for a box under 2 pixels

    found = {scene: [[] for _ in classes] for scene in scenes}
    for label, name in enumerate(classes):
        for scene, confidence, *quad in map(
            str.split, Path(folder, "detections", f"Task1_{name}.txt").read_text().splitlines()
        ):
            if box := to_box(quad):
                found[scene][label].append((*box, float(confidence)))
    detections = [[np.array(rows, np.float32).reshape(-1, 6) for rows in found[scene]] for scene in scenes]

    annotations = []
    for scene in scenes:
        lines = map(str.split, Path(folder, "labelTxt", f"{scene}.txt").read_text().splitlines())
        rows = [(*box, classes.index(w[8]), int(w[9])) for w in lines if len(w) == 10 and (box := to_box(w[:8]))]
        objects, annotation = np.array(rows, np.float32).reshape(-1, 7), {}
        for suffix, part in (("", objects[objects[:, 6] == 0]), ("_ignore", objects[objects[:, 6] > 0])):
            annotation |= {f"bboxes{suffix}": part[:, :5], f"labels{suffix}": part[:, 5].astype(int)}
        annotations.append(annotation)
    options = {"logger": "silent", "nproc": _PROCESSES}
    return [eval_map.eval_rbbox_map(detections, annotations, iou_thr=iou, **options)[0] for iou in _THRESHOLDS]


if __name__ == "__main__":
    serve(sys.argv[1:], tiling, score)
