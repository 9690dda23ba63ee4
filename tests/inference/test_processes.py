"""`predict` in other processes: several at once, and outside a UTF-8 locale. They use the format fixture's model."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from tests.inference.predicting import save_geotiff, visible
from tests.training.launch import ROOT, launch, launch_pair

FIXTURE = ROOT / "tests/fixtures/workdir-v1"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_two_processes_write_what_one_does_and_report_each_others_failures(tmp_path):
    with Image.open(FIXTURE / "scene.png") as scene:
        pixels = np.asarray(scene)
    for k, name in enumerate(["2023/ortho.tif", "2024/ortho.tif", "a.tif", "b.tif"]):
        save_geotiff(tmp_path / "in" / name, pixels=pixels[k : 60 + k, :90])
    for name in ("bad1.png", "bad2.png"):  # Of equal size, so that each process gets one.
        (tmp_path / "in" / name).write_text("not a picture")
    for name in ("plain1.png", "plain2.png"):
        shutil.copy(FIXTURE / "scene.png", tmp_path / "in" / name)
    words = [
        "predict",
        f"--workdir={FIXTURE}",
        "--format=dota,geojson,png,csv,dota-labels,yolo,cvat,labelme",
        tmp_path / "in",
    ]

    alone = launch([*words, f"--out={tmp_path / 'one'}"], devices=2)
    pair = launch_pair([*words, f"--out={tmp_path / 'two'}"])
    for result in (alone, *pair):
        assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
        assert all(text in result.stderr for text in ("2 of 8 image(s) failed", "bad1.png", "bad2.png"))
    assert [result.stderr.count("is not georeferenced") for result in pair] == [1, 1]
    assert visible(tmp_path / "two") == visible(tmp_path / "one")
    assert len(list(tmp_path.glob("two/*.geojson"))) == 6
    for record in ("files.json", "images.json"):
        assert (tmp_path / "two/.jaxrot" / record).read_text() == (tmp_path / "one/.jaxrot" / record).read_text()
    assert len({line.split()[0] for path in tmp_path.glob("two/Task1*") for line in path.open()}) > 2


def test_a_refusal_stops_every_process_with_its_cause(tmp_path):
    (tmp_path / "scene.png").write_text("mine")
    for result in launch_pair(["predict", f"--workdir={FIXTURE}", f"--out={tmp_path}", FIXTURE / "scene.png"]):
        assert result.returncode == 2 and "scene.png: there is no record" in result.stderr, result.stderr
    assert visible(tmp_path) == {"scene.png": b"mine"}


def test_processes_that_do_not_share_the_folder_stop_before_they_predict(tmp_path):
    homes = [{"HOME": str(tmp_path / name)} for name in ("one", "two")]
    words = ["predict", f"--workdir={FIXTURE}", "--out=~/found", FIXTURE / "scene.png"]
    for result in launch_pair(words, environments=homes):
        assert result.returncode == 2 and "on a shared disk" in result.stderr, result.stderr


def test_names_are_the_same_in_an_ascii_locale(tmp_path):
    workdir = Workdir(shutil.copytree(FIXTURE, tmp_path / "model"))
    config = workdir.read_config()
    config.data.classes = ("bâteau", "家", "pool", "truck")
    workdir.write_config(config)
    image = shutil.copy(FIXTURE / "scene.png", tmp_path / "quai n°2.png")
    words = ["predict", f"--workdir={workdir.path}", f"--out={tmp_path / 'out'}", str(image)]

    result = launch(words, **ASCII)
    assert result.returncode == 0, result.stderr
    names = {"quai n°2.png", "counts.csv", "label-next.csv", *(f"Task1_{name}.txt" for name in config.data.classes)}
    assert set(visible(tmp_path / "out")) == names
    assert main(words) == 0 and set(visible(tmp_path / "out")) == names  # This locale knows them as its own.

    found = [(path, line.split()) for path in tmp_path.glob("out/Task1*") for line in path.read_text().splitlines()]
    assert {fields[0] for _, fields in found} == {"quai%20n°2"}
    (tmp_path / "labels").mkdir()
    labels = "".join(f"{' '.join(fields[2:])} {path.stem[6:]}\n" for path, fields in found)
    (tmp_path / "labels/quai n°2.txt").write_text(labels)
    flags = [f"--labels={tmp_path / 'labels'}", f"--detections={tmp_path / 'out'}", f"--out={tmp_path / 'scores'}"]
    result = launch(["score", *flags], **ASCII)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "scores/metrics.json").read_bytes())["ap50"] == pytest.approx(1)


def test_a_model_in_a_folder_with_an_accent_opens_in_an_ascii_locale(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "modèle")
    command = [sys.executable, ROOT / "run.py", "export", "--workdir=modèle", "--out=léger"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ASCII, check=True, timeout=300)
    assert Workdir(tmp_path / "léger").trained_on() == Workdir(FIXTURE).trained_on()
