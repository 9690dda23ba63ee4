"""Compares jaxrot with MMRotate 0.3.4, which install_peer.sh installs.

    python -m benchmarks.parity --peer=PEER/bin/python --data=DOTA --out=DIR    # full models on real tiles
    python -m benchmarks.parity --peer=PEER/bin/python --record-tests           # the recordings of tests/weights

The first needs PyTorch on our side too, for `convert`. It keeps MMRotate's recordings in DIR, and reuses them.
"""

import argparse
import json
import lzma
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from benchmarks.parity import measure
from benchmarks.parity.cases import FULL, NARROW, Case, Tiles, seeded_tiles
from data_pipeline.dataset import open_dataset
from data_pipeline.images import Radiometry, open_image
from jaxrot import cli, geometry
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir

ROOT = Path(__file__).parents[2]
_OBJECTS = 60  # at most, so that they leave room for proposals among a stage's 128 positives


def real_tiles(data: Path, size: int) -> Tiles:
    """The centres of the first two validation scenes with 10 to 60 objects there. The second has a smaller extent."""
    dataset, found = open_dataset(data, ["val"]), []
    for scene in dataset.splits["val"]:
        corner = np.array([scene.width - size, scene.height - size]) // 2
        quads = scene.objects.quads - corner
        kept = ((quads >= 0) & (quads <= size - 24)).all(axis=(1, 2)) & (shapely.area(shapely.polygons(quads)) > 16)
        if corner.min() >= 0 and 10 <= kept.sum() <= _OBJECTS:
            with open_image(scene.image, Radiometry()) as image:
                pixels, _ = image.read(*corner.tolist(), size, size)
            labels = np.array([dataset.classes.index(name) for name in scene.objects.names])[kept]
            boxes = np.asarray(geometry.quad_to_box(quads[kept]))
            valid = np.arange(_OBJECTS) < len(boxes)
            found.append((pixels, np.resize(boxes, (_OBJECTS, 5)), np.resize(labels, _OBJECTS), valid))
            print(f"Tile {len(found)}: {scene.name}, {len(boxes)} objects")
        if len(found) == 2:
            images, *objects = map(np.stack, zip(*found, strict=True))
            return Tiles(images, np.array([[size, size], [size - 20, size - 8]], np.int32), *objects)
    raise SystemExit(f"{data} has no two validation scenes with 10 to {_OBJECTS} objects at their centres.")


def record(peer: str, name: str, tiles: Tiles, out: Path, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "tiles.npz"), **tiles._asdict())
        command = [peer, "-EW", "ignore", "-m", "benchmarks.parity.record", name, f"{folder}/tiles.npz", out, *flags]
        subprocess.run(command, cwd=ROOT, check=True)


def convert(case: Case, checkpoint: Path) -> tuple:
    """The config and variables that the command gives, set to train as MMRotate did."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={case.ours}", f"--from={checkpoint}", f"--workdir={folder}"]
        if cli.main(["convert", *flags, "--config.model.dtype=float32"]):
            raise SystemExit(2)
        return Workdir(folder).read_config(), restore_variables(folder)[0]


def compare(case: Case, tiles: Tiles, folder: Path) -> Iterator[dict]:
    """The results, as they come."""
    recorded = dict(np.load(folder / "recorded.npz"))
    config, before = convert(case, folder / "before.pth")
    outputs, detections = measure.compare_outputs(config, before, tiles, recorded, case)
    twins = {name: measure.has_twin(rows, detections) for name, rows in recorded.items() if "detections" in name}
    yield {
        "levels": max(error for name, error in outputs.items() if name.startswith("level")),
        "heads": max(error for name, error in outputs.items() if not name.startswith("level")),
        "twins": {name: f"{found.sum()} of {len(found)}" for name, found in twins.items()},
        "without_twin": recorded["detections"][~twins["detections"]].astype(float).round(4).tolist(),
    }
    yield measure.compare_anchors(config, before, tiles, recorded)
    train, theirs = measure.trainer(config, before, tiles, recorded), convert(case, folder / "after.pth")[1]
    for replay in (True, False):
        losses, ours = train(replay)
        yield {"replayed": replay, "losses": losses, "updates": measure.update_errors(before, ours, theirs)}


def compare_with_itself(case: Case, folder: Path, native: Path) -> dict:
    """How far rounding alone moves MMRotate's weights: its steps with another convolution algorithm."""
    before, *after = (convert(case, x)[1] for x in (folder / "before.pth", native / "after.pth", folder / "after.pth"))
    return {"mmrotate_against_itself": measure.update_errors(before, *after)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="MMRotate's Python")
    parser.add_argument("--data", type=Path, help="DOTA, with its val split")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--size", type=int, default=512, help="of the tiles")
    parser.add_argument("--models", nargs="+", choices=FULL, default=list(FULL))
    parser.add_argument("--itself", action="store_true", help="compare MMRotate's training with its own, not with ours")
    parser.add_argument(
        "--float64-norm", action="store_true", help="MMRotate clips by a gradient norm taken in float64"
    )
    parser.add_argument("--record-tests", action="store_true")
    args = parser.parse_args()
    if args.record_tests:
        for name in NARROW:
            with tempfile.TemporaryDirectory() as folder:
                record(args.peer, name, seeded_tiles(), Path(folder, "recorded.npz"), "--narrow")
                packed = lzma.compress(Path(folder, "recorded.npz").read_bytes())
            (ROOT / "tests" / "weights" / "recorded" / f"{name}.npz.xz").write_bytes(packed)
        return
    if not args.data or not args.out:
        parser.error("give --data and --out, or --record-tests")
    tiles = real_tiles(args.data, args.size)

    def recording(name: str, *flags: str) -> Path:
        flags += ("--float64-norm",) if args.float64_norm else ()
        folder = args.out.resolve() / "".join([f"{name}-{args.size}", *flags])
        if not (folder / "recorded.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            record(args.peer, name, tiles, folder / "recorded.npz", *flags)
        return folder

    for name in args.models:
        folder = recording(name)
        if args.itself:
            results = iter([compare_with_itself(FULL[name], folder, recording(name, "--native"))])
        else:
            results = compare(FULL[name], tiles, folder)
        for result in results:
            print(json.dumps({"model": name, "size": args.size, **result}), flush=True)


if __name__ == "__main__":
    main()
