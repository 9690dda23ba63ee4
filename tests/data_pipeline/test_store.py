import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry
from data_pipeline.loader import batches
from data_pipeline.memory import memory_batches
from data_pipeline.order import BatchOrder
from data_pipeline.tiles import builder, plan_tiles
from data_pipeline.tiles.store import store_tiles
from data_pipeline.tiling import PAD_COLOUR, TileSpec
from tests.data_pipeline import writers as w

SPEC = TileSpec((64, 96), 16)
PRELUDE = """
import os, signal, sys
from data_pipeline.tiles import builder
from data_pipeline import dataset
from data_pipeline import images
from data_pipeline import loader
from data_pipeline import memory
from data_pipeline import order
from data_pipeline.tiles import store
from data_pipeline import tiles
from data_pipeline import tiling
found = dataset.open_dataset(sys.argv[1])
arguments = found.splits["train"], found.classes, tiling.TileSpec((64, 96), 16)
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXROT_CACHE", str(tmp_path / "cache"))
    w.scene(tmp_path / "data", "train", "a", w.dota(w.BOXES))
    return tmp_path / "data"


@pytest.fixture
def builds(monkeypatch):
    calls, write = [], builder.write_records
    monkeypatch.setattr(builder, "write_records", lambda *arguments: (calls.append(1), write(*arguments)))
    return calls


def build(root, spec=SPEC, bands=(), **options):
    dataset = open_dataset(root)
    return store_tiles(plan_tiles(dataset.splits["train"], dataset.classes, spec, **options), Radiometry(bands))


def run(root, code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PRELUDE + code, root]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)


def test_batches_hold_the_scenes_pixels_and_every_object(root, monkeypatch):
    monkeypatch.setattr(builder, "_SHARD_PIXELS", 2 * 64 * 96)
    crowd = [("car", (5 + index % 60 / 2, 5 + index // 60 / 2, 4, 2, 0)) for index in range(3000)]
    pixels = {
        "a": w.scene(root, "train", "a", w.dota(w.BOXES)),
        "crowded": w.scene(root, "train", "crowded", w.dota(crowd), width=50, height=40),
        "empty": w.scene(root, "train", "empty", "", width=1, height=1),
    }
    store = build(root, empty_share=1.0)
    assert (len(store), store.capacity) == (6, 3000) and "crowded.png" in store.describe(4)
    batch = next(batches(store, BatchOrder(store, batch_size=6, seed=0)))
    assert sorted(batch.tiles) == list(range(6)) and batch.valid.sum(axis=1).max() == 3000
    for image, extent, quads, labels, valid, index in zip(*batch, strict=True):
        tile = store.tiles[index]
        content = pixels[tile.scene.name][tile.window.y :, tile.window.x :][:64, :96]
        expected = np.full((64, 96, 3), PAD_COLOUR)
        expected[: len(content), : content.shape[1]] = content
        np.testing.assert_array_equal(image, expected)
        assert tuple(extent) == content.shape[:2]
        np.testing.assert_array_equal(quads[valid], tile.quads)
        np.testing.assert_array_equal(labels[valid], tile.labels)


def test_a_resumed_host_gets_the_same_batches_from_disk_and_from_memory(root):
    store = build(root, TileSpec((64, 96), 16, (0.7, 1.5)))
    settings = {"batch_size": 4, "seed": 3, "oversample": 0.9, "process_index": 1, "process_count": 2}
    unbroken = memory_batches(store, Radiometry(), BatchOrder(store, **settings))
    resumed = batches(store, BatchOrder(store, **settings), start_step=5)
    for expected in [next(unbroken) for _ in range(9)][5:]:
        for got, wanted in zip(next(resumed), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_the_store_is_reused_until_something_changes(root, builds):
    paths = [build(root).path]
    assert build(root, seed=5).path == paths[0] and len(builds) == 1
    paths += [build(root, TileSpec((64, 64), 16)).path, build(root, bands=(2,)).path]
    w.put(root / "train/labelTxt/a.txt", w.dota(w.BOXES).replace("storage tank", "bus"))
    paths.append(build(root).path)
    w.Image.fromarray(w.noise(w.HEIGHT, w.WIDTH)).save(root / "train/images/a.png")
    paths.append(build(root).path)
    assert len(set(paths)) == len(builds) == 5


def test_tfds_is_never_led_to_its_bucket_and_any_cache_path_will_do(root, monkeypatch, tmp_path):
    """It would go there through TensorFlow's own sockets, which Python's audit hooks do not see."""
    monkeypatch.setattr(builder.tfds.core.DatasetInfo, "initialize_from_bucket", lambda _: pytest.fail("asked"))
    monkeypatch.setattr(builder.tfds.core.utils.gcs_utils, "gcs_path", lambda *_: pytest.fail("asked"))
    monkeypatch.setenv("JAXROT_CACHE", str(tmp_path / "my [cache] {1} é"))
    store = build(root)
    assert len(store.records) == len(store) and store.records[len(store) - 1]


def test_concurrent_builders_build_once(root, builds):
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(build, [root] * 3))
    assert len(builds) == 1 and all(store.records[0] == stores[0].records[0] for store in stores)


def test_a_killed_build_is_never_used(root, builds):
    kill = "builder._encode = lambda content: os.kill(os.getpid(), signal.SIGKILL)\n"
    assert (
        run(root, kill + "store.store_tiles(tiles.plan_tiles(*arguments), images.Radiometry())").returncode
        == -signal.SIGKILL
    )
    folder = root.parent / "cache/tiles"
    assert len(list(folder.glob("*.partial"))) == 1
    store = build(root)
    assert len(builds) == 1 and len(store.records) == len(store) and not list(folder.glob("*.partial"))


def test_a_disk_that_fills_up_is_named_and_leaves_nothing(root):
    code = """
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
store.store_tiles(tiles.plan_tiles(*arguments), images.Radiometry())
"""
    assert "InputError: Cannot store the tiles" in run(root, code).stderr
    assert {path.suffix for path in (root.parent / "cache/tiles").iterdir()} <= {".lock"}


def test_a_store_that_has_lost_a_file_is_made_again(root, builds):
    next(build(root).path.rglob("*.array_record*")).unlink()
    assert build(root).records[0] and len(builds) == 2


def stores(root):
    return {path for path in (root.parent / "cache/tiles").iterdir() if path.is_dir()}


def test_the_longest_unused_stores_make_room(root, monkeypatch):
    first, second, third = (build(root, bands=(band,)).path for band in (1, 2, 3))
    abandoned = w.put(first.with_name("abandoned.partial") / "shard", "").parent
    for time, store in enumerate((first, second, third)):
        for path in store.rglob("*"):
            os.utime(path, (time, time))
    assert stores(root) == {first, second, third, abandoned}
    size = sum(path.stat().st_size for path in first.rglob("*") if path.is_file())
    monkeypatch.setenv("JAXROT_CACHE_GB", str(2.5 * size / 1e9))
    assert build(root, bands=(1,)).path == first and stores(root) == {first, third}
    monkeypatch.setenv("JAXROT_CACHE_GB", "plenty")
    with pytest.raises(InputError, match="JAXROT_CACHE_GB"):
        build(root)


def test_a_store_is_kept_while_any_process_uses_it(root, monkeypatch):
    monkeypatch.setenv("JAXROT_CACHE_GB", "0")
    used = build(root, bands=(1,))
    assert run(root, "store.store_tiles(tiles.plan_tiles(*arguments), images.Radiometry())").returncode == 0
    assert len(stores(root)) == 2 and used.records[0]
    assert {build(root, bands=(2,)).path, used.path} == stores(root)
    del used
    assert {build(root, bands=(3,)).path} == stores(root)


def test_memory_needs_no_tensorflow_and_the_loader_is_quiet_offline_and_exits(root):
    result = run(
        root,
        """
def refuse(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, details, flush=True)
        os._exit(1)
sys.addaudithook(refuse)
planned = tiles.plan_tiles(*arguments)
next(memory.memory_batches(planned, images.Radiometry(), order.BatchOrder(planned, batch_size=2, seed=0)))
assert not {"tensorflow", "rasterio", "jax"} & sys.modules.keys()
stored = store.store_tiles(planned, images.Radiometry())
left_running = loader.batches(stored, order.BatchOrder(stored, batch_size=2, seed=0))
next(left_running)
""",
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
