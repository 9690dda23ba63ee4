import json
import subprocess
import sys
from pathlib import Path

import pytest

from data_pipeline.errors import InputError
from jaxrot.cli import main
from jaxrot.evaluation import result_files
from jaxrot.evaluation.score import score_files

LABELS = "0 0 10 0 10 10 0 10 ship 0\n20 0 30 0 30 10 20 10 ship 0\n"
RESULTS = "P1 0.9 0 0 10 0 10 10 0 10\nP1 0.8 50 0 60 0 60 10 50 10\nP1 0.7 20 0 30 0 30 10 20 10\n"
AP = (6 + 5 * 2 / 3) / 11


@pytest.fixture
def folders(tmp_path):
    for name in ("labels", "found"):
        (tmp_path / name).mkdir()
    (tmp_path / "labels/P1.txt").write_text(LABELS)
    return tmp_path / "labels", tmp_path / "found"


@pytest.mark.parametrize("protocol", ["dota-v1.0", "dota-v1.5"])
def test_real_detections_score_as_in_dota_devkit(real_data, protocol):
    metrics = score_files(real_data / "scoring/labelTxt", real_data / "scoring/detections", protocol)
    for threshold, devkit in json.loads((real_data / "scoring/devkit_ap.json").read_text())[protocol].items():
        k = metrics["iou_thresholds"].index(float(threshold))
        ours = {name: figures["ap_by_iou"][k] for name, figures in metrics["per_class"].items()}
        assert ours == pytest.approx(devkit["per_class_ap07"], abs=5e-4)
        assert metrics["ap_by_iou"][k] == pytest.approx(devkit["ap07"], abs=5e-4)
        assert metrics["ap_by_iou_all_point"][k] == pytest.approx(devkit["ap12"], abs=5e-4)


def test_the_command_writes_both_files_without_importing_jax_or_tensorflow(folders, tmp_path):
    (folders[1] / "Task1_ship.txt").write_text(RESULTS)
    script = (
        "import sys, jaxrot; from jaxrot.cli import main; status = main(sys.argv[1:]);"
        "assert not {'jax', 'tensorflow', 'rasterio', 'ml_collections', 'yaml'} & set(sys.modules); sys.exit(status)"
    )
    flags = [f"--labels={folders[0]}", f"--detections={folders[1]}", f"--out={tmp_path / 'out'}"]
    command = [sys.executable, "-c", script, "score", *flags]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "dota-v1.0" in result.stdout and f"{AP:.4f}" in result.stdout
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["protocol"], metrics["ap50"], metrics["per_class"]["ship"]["map"]) == (
        "dota-v1.0",
        *[pytest.approx(AP)] * 2,
    )
    assert f"{AP:.4f}" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + RESULTS.replace("\n", "\r\n"),
        RESULTS.replace("\n", "\r"),
        "\n\n " + RESULTS.replace(" ", " \t").replace("\n", " \n\n"),
        "DOTA-v1.0, 2 scales, 2026-01-05\nimage score x1 y1 x2 y2 x3 y3 x4 y4\n" + RESULTS + "# the end",
        RESULTS.replace("P1", "p1.PNG").replace("0.9", "9e-1").strip(),
    ],
)
def test_files_as_people_save_them_score_the_same(folders, text):
    (folders[1] / "TASK1_Ship.TXT").write_bytes(text.encode())
    metrics = score_files(*folders)
    assert (list(metrics["per_class"]), metrics["ap50"], metrics["warnings"]) == (["ship"], pytest.approx(AP), [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RESULTS + "P1 0.5 0 0 10 10", r"ship\.txt:4: .*x4 y4"),
        ("P1 0.5 0\n" + RESULTS, r"ship\.txt:1"),
        ("P1 1 0 0\n" + RESULTS, r"ship\.txt:1"),
        ("p1.png" + " nan" * 9 + "\n" + RESULTS, r"ship\.txt:1: .*finite"),
        ("P1\n" + RESULTS, r"ship\.txt:1"),
        (RESULTS + "stray words", r"ship\.txt:4"),
        (RESULTS.replace("0.8", "nan"), r"ship\.txt:2: .*finite"),
        (RESULTS.replace("0.9", "O.9"), r"ship\.txt:1"),
        (RESULTS.replace("60", "1e30"), r"ship\.txt:2: a corner"),
        (RESULTS.replace(".", ","), r"ship\.txt:1: .*point for decimals"),
        (RESULTS.replace(" ", ","), r"ship\.txt:1: .*spaces"),
        (RESULTS.replace(" ", "|"), r"ship\.txt:1: "),
        (RESULTS.replace("\n", " 1\n"), r"ship\.txt:1: .*too many numbers"),
        (RESULTS.replace("P1", "P2"), r"ship\.txt:1: .*no labels for the image 'P2'"),
        (RESULTS.replace("P1", "P1__1024__0___824"), "tile's name"),
        (RESULTS.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_broken_file_is_named_with_its_line(folders, text, message):
    (folders[1] / "Task1_ship.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        score_files(*folders)


def test_column_names_are_no_detection_of_an_image_called_image(folders):
    (folders[0] / "P1.txt").rename(folders[0] / "image.txt")
    (folders[1] / "Task1_ship.txt").write_text("image score x1 y1 x2 y2 x3 y3 x4 y4\n" + RESULTS.replace("P1", "image"))
    assert score_files(*folders)["ap50"] == pytest.approx(AP)


def test_the_task_is_told_by_file_name(folders):
    (folders[1] / "Task2_ship.txt").write_text("P1 0.9 0 0 10 10\nP1 0.8 50 0 60 10\nP1 0.7 20 0 30 10\n")
    metrics = score_files(*folders)
    assert (metrics["task"], metrics["ap50"]) == (2, pytest.approx(AP))
    (folders[1] / "Task2_ship.txt").write_text("P1 0.9 0 0 10 10\nP1 0.7 20 0 10 10\n")  # x y w h
    with pytest.raises(InputError, match=":2: a maximum"):
        score_files(*folders)
    (folders[1] / "Task1_ship.txt").write_text(RESULTS)
    with pytest.raises(InputError, match="both Task 1 and Task 2"):
        score_files(*folders)


def test_hrsc_annotations_are_scored_as_they_ship(folders):
    labels, found = folders
    (labels / "P1.txt").unlink()
    ship = {"mbox_cx": 50, "mbox_cy": 40, "mbox_w": 60, "mbox_h": 10, "mbox_ang": 1.5708, "difficult": 1}
    fields = "".join(f"<{key}>{value}</{key}>" for key, value in {"Class_ID": 100000001, **ship}.items())
    xml = f"<HRSC_Image><HRSC_Objects><HRSC_Object>{fields}</HRSC_Object></HRSC_Objects></HRSC_Image>"
    (labels / "100000006.xml").write_text(xml)
    (found / "Task1_ship.txt").write_text("100000006 0.9 45 10 55 10 55 70 45 70")
    assert score_files(labels, found, "hrsc2016")["map"] == 1


def test_corners_in_a_crossing_order_score_as_their_box_in_labels_and_detections(folders):
    (folders[0] / "P1.txt").write_text("0 0 10 10 10 0 0 10 ship 0\n20 0 30 0 30 10 20 10 ship 0\n")
    (folders[1] / "Task1_ship.txt").write_text("P1 0.9 0 0 10 0 10 10 0 10\nP1 0.8 20 0 30 0 20 10 30 10\n")
    assert score_files(*folders)["map"] == 1


def test_labels_in_shares_of_the_image_are_refused_as_in_training(folders):
    (folders[0] / "P1.txt").write_text("0.1 0.1 0.4 0.1 0.4 0.2 0.1 0.2 ship 0")
    (folders[1] / "Task1_ship.txt").write_text(RESULTS)
    with pytest.raises(InputError, match="Write pixels"):
        score_files(*folders)


def test_missing_empty_and_unlabelled_classes(folders):
    (folders[0] / "P2.txt").write_text(LABELS.replace("ship", "plane", 1).replace("ship", "harbor"))
    for name, text in {"ship": RESULTS, "plane": "", "bridge": RESULTS}.items():
        (folders[1] / f"Task1_{name}.txt").write_text(text)
    metrics = score_files(*folders)
    aps = {name: figures["ap50"] for name, figures in metrics["per_class"].items()}
    assert aps == {"plane": 0, "bridge": None, "ship": pytest.approx(AP), "harbor": 0}
    assert metrics["ap50"] == pytest.approx(AP / 3)
    assert [warning.split()[-1] for warning in metrics["warnings"]] == ["'harbor'.", "'bridge'.", "'P2'."]


def test_a_file_past_the_limit_is_refused(folders, monkeypatch):
    (folders[1] / "Task1_ship.txt").write_text(RESULTS)
    monkeypatch.setattr(result_files, "MAX_FILE_BYTES", 50)
    with pytest.raises(InputError, match="limit"):
        score_files(*folders)


def test_wrong_folders_give_status_2(folders, tmp_path, capsys):
    labels, found = folders
    for arguments, message in [
        ((labels, found, tmp_path / "out"), "no Task1_CLASS.txt"),
        ((labels, tmp_path / "absent", tmp_path / "out"), "not a folder"),
        ((found, found, tmp_path / "out"), "label file"),
        ((labels, found, labels / "out"), "nothing is ever written"),
    ]:
        assert main(["score", *map("--{}={}".format, ("labels", "detections", "out"), arguments)]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
