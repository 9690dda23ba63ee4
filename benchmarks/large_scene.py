"""Time and peak memory of `predict` on ever larger GeoTIFFs, each in a process of its own.

    python -m benchmarks.large_scene --workdir=DIR --image=FILE

The scenes repeat one image, so detections grow with the area too. The smallest gives the model's own memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

BLOCK = 512
COMPILE = "import jaxrot, sys; detector = jaxrot.load(sys.argv[1]); detector.prepare(detector.shapes)"  # into the cache


def write_scene(path: Path, pattern: np.ndarray, side: int, striped: bool) -> None:
    """A square of repeated `pattern` [3, H, W] on a rotated UTM grid, written a band of rows at a time."""
    grid = rasterio.Affine(0.45, 0.22, 412_000, 0.22, -0.45, 5_654_000)
    layout = {} if striped else {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK}
    columns = np.arange(side) % pattern.shape[2]
    options = {"compress": "deflate", "zlevel": 1, "bigtiff": "if_safer", **layout}
    with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", grid, "uint8", **options) as file:
        for top in range(0, side, BLOCK):
            rows = np.arange(top, min(side, top + BLOCK)) % pattern.shape[1]
            file.write(pattern[:, rows][:, :, columns], window=Window(0, top, side, len(rows)))


def measure(workdir: Path, scene: Path, out: Path, formats: str) -> tuple[float, float, float]:
    """The whole command's wall seconds, CPU seconds and peak resident GB (on Linux)."""
    command = [sys.executable, Path(__file__).parents[1] / "run.py", "predict", f"--workdir={workdir}", f"--out={out}"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*command, f"--format={formats}", scene]).pid, 0)
    if status:
        raise SystemExit("predict failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--image", type=Path, required=True, help="a scene of the kind that the model knows")
    parser.add_argument("--sides", type=int, nargs="+", default=[5000, 10000, 20000])
    parser.add_argument("--striped", action="store_true", help="store rows, not blocks")
    parser.add_argument("--format", default="geojson,dota,png", help="as for predict; it must have geojson")
    args = parser.parse_args()

    pattern = np.asarray(Image.open(args.image).convert("RGB")).transpose(2, 0, 1)
    with tempfile.TemporaryDirectory() as folder, rasterio.Env(GDAL_CACHEMAX=64 * 2**20):
        scene, out = Path(folder, "scene.tif"), Path(folder, "out")
        write_scene(scene, pattern, 256, args.striped)
        subprocess.run([sys.executable, "-c", COMPILE, args.workdir], check=True)
        base = measure(args.workdir, scene, out, args.format)
        print(f"256 px: {base[0]:.1f} s, {base[2]:.2f} GB. Beyond that:", flush=True)
        for side in args.sides:
            write_scene(scene, pattern, side, args.striped)
            wall, cpu, memory = np.subtract(measure(args.workdir, scene, out, args.format), base)
            with (out / "scene.geojson").open(encoding="utf-8") as file:
                detections = sum(1 for _ in file) - 2
            area = side**2 / 1e6
            print(
                f"{side} px: {wall:.1f} s ({area / wall:.1f} megapixels/s, {area / cpu:.1f} by processor time), "
                f"{memory:.2f} GB ({memory + base[2]:.2f} in all), {detections} detections",
                flush=True,
            )


if __name__ == "__main__":
    main()
