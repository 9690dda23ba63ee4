"""Compares jaxrot with MMRotate 0.3.4 and 1.x, which install_peer.sh installs.

    python -m benchmarks.parity --peer=PEER/bin/python --data=DOTA --out=DIR    # full models on real tiles
    python -m benchmarks.parity --peer=PEER/bin/python --record-tests           # the recordings of tests/weights

Each runs the cases of that peer's line. The first keeps MMRotate's recordings in DIR, and reuses them.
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
from benchmarks.parity.cases import FULL, LATER, NARROW, Case, Tiles, seeded_tiles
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


def line_of(peer: str) -> str:
    """The line of the MMRotate that a Python has: 0.x or 1.x."""
    ask = "import importlib.metadata as m; print(m.version('mmrotate')[0] + '.x')"
    return subprocess.check_output([peer, "-Ec", ask], text=True).strip()


def record(peer: str, names: list[str], tiles: Tiles, out: Path, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "tiles.npz"), **tiles._asdict())
        command = [peer, "-EW", "ignore", "-m", "benchmarks.parity.record", f"{folder}/tiles.npz", out, *names, *flags]
        subprocess.run(command, cwd=ROOT, check=True)


def convert(case: Case, checkpoint: Path) -> tuple:
    """The config and variables that the command gives."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={case.ours}", f"--from={checkpoint}", f"--workdir={folder}"]
        if cli.main(["convert", *flags, *(f"--config.{text}" for text in ("model.dtype=float32", *case.overrides))]):
            raise SystemExit(2)
        return Workdir(folder).read_config(), restore_variables(folder)[0]


def compare(case: Case, tiles: Tiles, folder: Path) -> Iterator[dict]:
    """The results, as they come."""
    recorded = dict(np.load(folder / "recorded.npz"))
    config, before = convert(case, folder / "before.pth")
    error, twins = measure.compare_outputs(config, before, tiles, recorded, case)
    without = recorded["detections"][~twins][:10].astype(float).round(4).tolist()
    yield {"levels": error, "twins": f"{twins.sum()} of {len(twins)}", "without_twin": without}
    if "training" not in recorded:
        return
    train = measure.trainer(config, before, tiles, recorded, case)
    losses, ours = train()
    updates = measure.update_errors(before, ours, convert(case, folder / "after.pth")[1])
    yield {"objects": int(np.sum(tiles.valid & ~recorded["tied"])), "losses": losses, "updates": updates}
    if recorded["tied"].any():
        yield {"objects": int(tiles.valid.sum()), "losses_with_ties": train(ties=True)[0]}


def record_tests(peer: str, names: list[str], out: Path) -> None:
    record(peer, names, seeded_tiles(), out, "--narrow")
    for name in names:
        packed = lzma.compress((out / name / "recorded.npz").read_bytes())
        (ROOT / "tests" / "weights" / "recorded" / f"{name}.npz.xz").write_bytes(packed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="MMRotate's Python")
    parser.add_argument("--data", type=Path, help="DOTA, with its val split")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--size", type=int, default=512, help="of the tiles")
    parser.add_argument("--steps", type=int, help="of training, in place of each case's")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="cases of cases.py")
    parser.add_argument("--narrow", action="store_true", help="the tests' narrow networks and seeded tiles, for speed")
    parser.add_argument("--record-tests", action="store_true")
    args = parser.parse_args()
    line, known = line_of(args.peer), NARROW if args.record_tests or args.narrow else FULL | LATER
    cases = {name: case for name, case in known.items() if case.line == line}
    names = args.models or list(cases)
    if not set(names) <= set(cases):
        parser.error(f"the cases for MMRotate {line} are {', '.join(cases)}")
    if args.record_tests:
        with tempfile.TemporaryDirectory() as folder:
            return record_tests(args.peer, names, (args.out or Path(folder)).resolve())
    if not (args.out and (args.data or args.narrow)):
        parser.error("give --out with --data or --narrow, or give --record-tests")

    tiles = seeded_tiles() if args.narrow else real_tiles(args.data, args.size)
    out = args.out.resolve() / ("narrow" if args.narrow else str(args.size))
    flags = [f"--steps={args.steps}"] * bool(args.steps) + ["--narrow"] * args.narrow
    if missing := [name for name in names if not (out / name / "recorded.npz").exists()]:
        record(args.peer, missing, tiles, out, *flags)
    for name in names:
        for result in compare(cases[name], tiles, out / name):
            print(json.dumps({"model": name, "size": out.name, **result}), flush=True)


if __name__ == "__main__":
    main()
