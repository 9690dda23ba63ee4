import base64
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_pipeline.dataset import Scene, fingerprint, open_dataset
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.evaluation.score import score_files
from jaxrot.outputs import Origin, Outputs
from jaxrot.reports.evaluate_split import evaluate_split
from jaxrot.reports.plots import Series, histogram, line_chart
from jaxrot.reports.report import fold_matrix
from jaxrot.training.tile_sample import TileSample
from tests.inference.planted import corners, make_detector, plant

CLASSES = ("<script>x</script>", "plane")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Val has three scenes of 4 objects. In each, the last is labelled but not there."""
    root = tmp_path_factory.mktemp("planted")
    for folder in ("val/images", "val/labelTxt", "test/images"):
        (root / folder).mkdir(parents=True)
    for k, name in enumerate(["<i>one", "two", "three"]):
        boxes = [(30 + k, 40, 36, 14, 0.5), (126, 60, 38, 12, -k), (90, 125, 30, 14, 1), (170, 130, 20, 10, 0)]
        Image.fromarray(plant(200 + 50 * k, 160, boxes[:3], [0, 1, 0])).save(root / f"val/images/{name}.png")
        lines = [f"{' '.join(map(str, corners(box).flat))} {CLASSES[n % 2]} 0\n" for n, box in enumerate(boxes)]
        (root / f"val/labelTxt/{name}.txt").write_text("".join(lines))
    Image.fromarray(plant(90, 80, [(40, 40, 30, 14, 1)])).save(root / "test/images/P0006.png")
    return root


def evaluate(root, out, split="val", trained_on=frozenset({"other"}), log=(), **keys):
    detector = make_detector(data__classes=CLASSES, **keys)
    out = out and Outputs(out, Origin("evaluate", root))
    return evaluate_split(
        detector, open_dataset(root, [split], CLASSES), split, out=out, trained_on=trained_on, log=log
    )


def sample(root):
    detector, scenes = make_detector(data__classes=CLASSES), open_dataset(root, ["val"], CLASSES).splits["val"]
    return TileSample(detector.config, scenes, 5).score(detector, find_protocol("dota-v1.0"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_split_is_scored_printed_and_reported(root, tmp_path, capsys):
    log = [{"step": step, "loss": 2 / step, "rpn_box": 1 / step, "seconds": step} for step in range(1, 900)]
    metrics = evaluate(root, tmp_path, log=log)
    assert [figures["ap75"] for figures in metrics["per_class"].values()] == pytest.approx([1, 6 / 11])
    assert (metrics["trained_on_scenes"], metrics["warnings"]) == (0, [])
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert re.search(r"(?s)Protocol dota-v1.0.*\nplane +6 +3 +0.5455", capsys.readouterr().out)
    assert score_files(root / "val", tmp_path / "detections-val")["ap75"] == metrics["ap75"]

    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags and CLASSES[0] in page.text and "<i>one: 4 labelled, 3 detected" in page.text
    assert len(page.addresses) == 3 + 3 + 3 and all(address.startswith("data:image/") for address in page.addresses)
    assert page.tags.count("svg") == 6 and "rpn_box" in page.text


def test_trained_on_scenes_are_named_everywhere_whatever_they_are_called(root, tmp_path, capsys):
    renamed_copy = Scene("copy", Path(shutil.copy(root / "val/images/two.png", tmp_path / "copy.png")), 250, 160, None)
    assert evaluate(root, tmp_path, trained_on={fingerprint(renamed_copy)})["trained_on_scenes"] == 1
    for text in (capsys.readouterr().out, (tmp_path / "metrics.json").read_text(), Page(tmp_path / "report.html").text):
        assert "trained on 1 of these 3 scenes ('two')" in text


def test_weights_with_no_record_of_their_training_say_so(root):
    metrics = evaluate(root, None, trained_on=set())
    assert metrics["trained_on_scenes"] is None and "no record" in metrics["warnings"][0]


@pytest.mark.parametrize(("task", "fields"), [(1, 10), (2, 6)])
def test_a_split_without_labels_gives_the_servers_zip(root, tmp_path, task, fields):
    keys = {"model__kind": "retinanet", "model__retinanet__task": "horizontal"} if task == 2 else {}
    assert evaluate(root, tmp_path, "test", **keys) is None
    with zipfile.ZipFile(tmp_path / f"Task{task}_test.zip") as archive:
        files = {name: archive.read(name).decode().splitlines() for name in archive.namelist()}
    ((name, (line,)),) = files.items()  # The server forbids the empty file that `plane` would have.
    assert "/" not in name and line.split()[0] == "P0006" and len(line.split()) == fields
    assert not (tmp_path / "metrics.json").exists()


def test_the_zip_spells_classes_as_dota_does(root, tmp_path):
    out, detector = Outputs(tmp_path, Origin("evaluate", root)), make_detector(data__classes=("storage tank", "plane"))
    evaluate_split(detector, open_dataset(root, ["test"], detector.classes), "test", out=out, trained_on=set())
    with zipfile.ZipFile(tmp_path / "Task1_test.zip") as archive:
        assert archive.namelist() == ["Task1_storage-tank.txt"]


def test_a_horizontal_model_is_scored_as_task_2(root, tmp_path):
    metrics = evaluate(root, tmp_path, model__kind="retinanet", model__retinanet__task="horizontal")
    again = score_files(root / "val", tmp_path / "detections-val")
    assert metrics["task"] == again["task"] == 2
    assert metrics["ap75"] == again["ap75"] == pytest.approx((1 + 6 / 11) / 2)


def test_two_hosts_share_the_scenes_and_get_one_hosts_figures(root, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
import sys
from jaxrot.devices import hosts
hosts.connect({address!r}, 2, int(sys.argv[1]), slurm=False, timeout=60)
from pathlib import Path
from jaxrot.inference import reading
from tests.evaluation.test_run import evaluate, json, sample
opened, open_image = [], reading.open_source
reading.open_source = lambda path, radiometry: opened.append(path.stem) or open_image(path, radiometry)
metrics = evaluate(Path({str(root)!r}), Path(sys.argv[2]))
Path(sys.argv[2] + ".json").write_text(json.dumps([opened, [metrics, sample(Path({str(root)!r}))]]))
"""
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    runs = [subprocess.Popen([sys.executable, "-c", script, str(k), tmp_path / str(k)], env=env) for k in range(2)]
    try:
        assert [run.wait(300) for run in runs] == [0, 0]
    finally:
        for run in runs:
            run.kill()
    (first, metrics), (second, other_metrics) = (json.loads((tmp_path / f"{k}.json").read_text()) for k in range(2))
    assert (first, sorted(second)) == (["three"], ["<i>one", "two"])
    assert metrics == other_metrics == [evaluate(root, None), sample(root)]
    assert (tmp_path / "0/report.html").exists() and not (tmp_path / "1").exists()


def test_a_large_confusion_matrix_keeps_its_worst_classes_and_every_count():
    counts = np.diag([5] * 133 + [0])
    counts[100, 7], counts[50, -1] = 4, 3
    matrix = fold_matrix(counts, [f"c{k}" for k in range(133)])
    names = matrix["names"]
    assert names[-2:] == ["113 other classes", "background"] and np.sum(matrix["counts"]) == counts.sum()
    assert matrix["counts"][names.index("c100")][names.index("c7")] == 4
    assert matrix["counts"][names.index("c50")][-1] == 3


@pytest.mark.parametrize("values", [[], [3.0], [0.0, 0.0], [1e-9, np.nan, 1e9], [1.01, 1.02], [-5, np.inf, 2]])
@pytest.mark.parametrize("log", [False, True])
def test_charts_take_any_values(values, log):
    charts = line_chart([Series("a", range(len(values)), values)], "t", log_y=log) + histogram(values, "t", log_x=log)
    assert not re.search(r"\b(nan|inf)\b", charts)


def test_the_report_shows_the_faults_of_the_labels(tmp_path):
    boxes = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2), (250, 170, 30, 14, -1.0)]
    labels = {
        "right": [(box, "ship") for box in boxes],
        "wrong": [(boxes[0], "ship"), (boxes[1], "plane"), ((60, 150, 50, 20, 0), "ship")],
    }
    (tmp_path / "data/val").mkdir(parents=True)
    for k, (name, objects) in enumerate(labels.items()):
        Image.fromarray(plant(290 + k, 200, boxes)).save(tmp_path / f"data/val/{name}.png")
        lines = [f"{' '.join(map(str, corners(box).flat))} {kind}\n" for box, kind in objects]
        (tmp_path / f"data/val/{name}.txt").write_text("".join(lines))
    detector, out = make_detector(), Outputs(tmp_path / "out", Origin("evaluate", tmp_path))
    detector.min_scores = {"ship": 0.5}
    evaluate_split(detector, open_dataset(tmp_path / "data", ["val"]), "val", out=out, trained_on=set())

    page = Page(tmp_path / "out/report.html")
    assert re.search(r"(?s)What went wrong.*\nwrong33022\nright33000\n.*worst scenes.*found: 1", page.text)
    assert re.findall(r"(\w+)[ .\d]*\nwrong at \((\d+), \d+\): (.*?)(?:, IoU .*)?\n", page.text) == [
        ("ship", "126", "on a label of plane"),  # A seam cuts it, and the stand-in scores a piece highest.
        ("ship", "250", "nothing is labelled here"),
        ("ship", "60", "nothing is detected here (wrong.txt:3)"),
        ("plane", "126", "nearest: ship 0.90"),
    ]
    crops = [np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))) for uri in page.addresses[1:5]]
    assert [crop[128, 128, 0] > 200 for crop in crops] == [True, True, False, True]  # whether an object is there
