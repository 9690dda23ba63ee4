"""An ONNX export against the JAX model that it was made from, and the light install that runs it."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import PIL.Image
import pytest
import rasterio
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import jaxrot
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.errors import InputError
from jaxrot.cli import main
from jaxrot.inference.onnx.session import open_session

ROOT = Path(__file__).parents[2]
RUN = ROOT / "tests/fixtures/workdir-v2"
SCENE = RUN / "scene.png"

# Runs the command line where no package can be imported but the standard library's and those named in argv[1].
LIGHT = """
import sys
class Light:
    def find_spec(self, name, path=None, target=None):
        if "." not in name and name not in {*sys.stdlib_module_names, *allowed} and not name.startswith("_"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
allowed = sys.argv.pop(1).split()
sys.meta_path.insert(0, Light())
from jaxrot.cli import main
sys.exit(main())
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "modèle"
    assert main(["export", f"--workdir={RUN}", f"--out={folder}", "--format=onnx", "--config.predict.room=4"]) == 0
    return folder


@pytest.fixture
def copied(exported, tmp_path):
    return Path(shutil.copytree(exported, tmp_path / "copy"))


@functools.cache
def light_modules():
    """What requirements-runtime.txt installs, by the installed packages' own metadata."""
    lines = (ROOT / "requirements-runtime.txt").read_text().splitlines()
    waiting, installed = [line for line in lines if line[0] not in "#-"], set()
    while waiting:
        needed = Requirement(waiting.pop())
        if (name := canonicalize_name(needed.name)) not in installed and (
            not needed.marker or needed.marker.evaluate()
        ):
            installed.add(name)
            waiting += metadata.requires(name) or []
    owners = metadata.packages_distributions()
    return ["jaxrot", "data_pipeline", *(m for m in owners if installed & set(map(canonicalize_name, owners[m])))]


@pytest.fixture(scope="module")
def light():
    command = [sys.executable, "-c", LIGHT, " ".join(light_modules())]
    return lambda *words: subprocess.run([*command, *map(str, words)], capture_output=True, text=True, cwd=ROOT)


def test_it_predicts_what_jax_did(exported):
    recorded = json.loads((RUN / "detections.json").read_bytes())
    detector = jaxrot.load(exported, room=1)
    found = detector.predict(SCENE)[: len(recorded["scores"])]
    assert list(detector.classes) == recorded["classes"] and found.labels.tolist() == recorded["labels"]
    np.testing.assert_allclose(found.scores, recorded["scores"], atol=1e-3)
    np.testing.assert_allclose(found.boxes, recorded["boxes"], atol=1e-2)


def test_exported_again_with_large_windows_it_gives_what_jax_gives(copied):
    overrides = ["predict.window=96", "predict.window_shapes=1", "predict.room=1"]
    flags = [f"--config.{override}" for override in overrides]
    assert main(["export", f"--workdir={RUN}", f"--out={copied}", "--format=onnx", *flags]) == 0
    assert sorted(path.name for path in copied.glob("*.onnx")) == ["model.onnx", "window-96x96-room3.onnx"]
    image = np.asarray(PIL.Image.open(SCENE))[:, :-21]
    found, wanted = jaxrot.load(copied).predict(image), jaxrot.load(RUN, None, overrides).predict(image)
    assert len(wanted) > 0
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-2)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-4)


def test_the_graphs_are_standard_and_the_weights_are_stored_once(exported):
    weights = {tensor.name for tensor in onnx.load(exported / "model.onnx").graph.initializer}  # named by content
    for path in exported.glob("*.onnx"):
        onnx.checker.check_model(path)
        graph = onnx.load(path, load_external_data=False)
        assert [opset.domain for opset in graph.opset_import] == [""]
        held = [tensor.name for tensor in graph.graph.initializer if len(tensor.raw_data) >= 1024]
        assert held if path.name == "model.onnx" else weights.isdisjoint(held)


def test_the_docs_use_the_model_alone(exported, tmp_path, monkeypatch):
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    (lines,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "InferenceSession" in block]
    monkeypatch.chdir(tmp_path)
    shutil.copy(exported / "model.onnx", tmp_path)
    PIL.Image.open(SCENE).crop((0, 0, 128, 100)).save("scene.png")
    printed = []
    exec(lines, {"print": lambda *row: printed.append(row)})
    wanted = jaxrot.load(exported, room=1, merge="nms").predict("scene.png")
    assert len(wanted) > 0
    for label, score, box in zip(wanted.labels, wanted.scores, wanted.boxes, strict=True):
        own = [row for row in printed if row[0] == wanted.classes[label] and abs(row[1] - score) < 1e-4]
        assert any(np.allclose(row[2:6], box[:4], atol=0.05) for row in own)


def test_the_model_alone_refuses_an_image_beyond_its_window(exported):
    with pytest.raises(Exception, match="image_must_fit_64x64"):
        open_session(exported / "model.onnx").run(None, {"image": np.zeros((32, 128, 3), np.uint8)})


def test_the_light_install_predicts_evaluates_and_names_what_it_lacks(light, copied, tmp_path):
    grid = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
    pixels = np.asarray(PIL.Image.open(SCENE)).transpose(2, 0, 1)
    profile = {"count": 3, "height": pixels.shape[1], "width": pixels.shape[2], "dtype": "uint8"}
    with rasterio.open(tmp_path / "map.tif", "w", crs="EPSG:32633", transform=grid, **profile) as file:
        file.write(pixels)
    result = light("predict", tmp_path / "map.tif", f"--workdir={copied}", f"--out={tmp_path / 'found'}")
    assert result.returncode == 0, result.stderr
    features = json.loads(next(tmp_path.glob("found/**/*.geojson")).read_bytes())["features"]
    assert len(features) == len(jaxrot.load(copied).predict(SCENE)) > 0

    generate_dataset(tmp_path / "data", 3)
    result = light("evaluate", f"--workdir={copied}", f"--data={tmp_path / 'data'}")
    assert result.returncode == 0 and (copied / "report.html").exists(), result.stderr

    result = light("predict", SCENE, f"--workdir={RUN}", f"--out={tmp_path / 'none'}")
    assert result.returncode == 2 and "pip install ." in result.stderr and "Traceback" not in result.stderr


def test_the_light_install_is_part_of_the_full_one():
    light, full = (
        {Requirement(line).name for line in (ROOT / name).read_text().splitlines() if line[0] not in "#-"}
        for name in ("requirements-runtime.txt", "requirements.txt")
    )
    assert light < full and not {"jax", "tensorflow", "scipy"} & set(light_modules())


def test_a_higher_threshold_is_applied(exported):
    every = jaxrot.load(exported, merge="nms").predict(SCENE)
    threshold = float(np.median(every.scores))
    found = jaxrot.load(exported, merge="nms", score_threshold=threshold).predict(SCENE)
    np.testing.assert_array_equal(found.boxes, every.boxes[every.scores > threshold])


@pytest.mark.parametrize(
    "override",
    ["predict.score_threshold=0.001", "predict.nms=0.5", "predict.room=64", "data.tile=96,96", "model.rpn.proposals=8"],
)
def test_what_the_graphs_hold_cannot_be_overridden(exported, override):
    with pytest.raises(InputError, match=r"(?i)export"):
        jaxrot.load(exported, overrides=[override])


@pytest.mark.parametrize("name", ["model.onnx", "window-64x64-room1.onnx", "onnx.json"])
def test_a_damaged_file_is_named(copied, name):
    content = (copied / name).read_bytes()
    (copied / name).write_bytes(content[:100] + bytes(8) + content[108:])
    with pytest.raises(InputError, match=name):
        jaxrot.load(copied).predict(SCENE)


def test_nothing_else_is_replaced_and_nothing_trains_from_it(copied, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/model.onnx").write_text("my own")
    generate_dataset(tmp_path / "data", 2)
    train = ["train", f"--config={ROOT}/tests/fixtures/tiny.py", f"--data={tmp_path / 'data'}"]
    for words, reason in [
        (["export", f"--workdir={RUN}", f"--out={tmp_path / 'mine'}", "--format=onnx"], "no record that jaxrot wrote"),
        (["export", f"--workdir={RUN}", f"--out={copied}"], "in this format"),
        (["export", f"--workdir={ROOT}/tests/fixtures/workdir-v1", f"--out={copied}", "--format=onnx"], "this model"),
        (["export", f"--workdir={copied}", f"--out={tmp_path / 'again'}"], "is an ONNX export"),
        (["train", f"--workdir={copied}"], "is an ONNX export"),
        ([*train, f"--workdir={copied}"], "is an ONNX export"),
        ([*train, f"--workdir={tmp_path / 'run'}", f"--config.train.init_from={copied}"], "is an ONNX export"),
        (["predict", str(SCENE), f"--workdir={copied}", f"--out={tmp_path / 'found'}", "--step=1"], "Leave --step out"),
    ]:
        assert main(words) == 2 and reason in capsys.readouterr().err, words
    assert (tmp_path / "mine/model.onnx").read_text() == "my own"


def test_a_session_keeps_to_its_cores_and_sends_no_telemetry(exported, monkeypatch):
    open_session(exported / "model.onnx")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 5}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    session = open_session(exported / "model.onnx")
    assert session.get_session_options().intra_op_num_threads == 3 and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
