import json
import shutil
from html.parser import HTMLParser

import pytest

from jaxrot.cli import main
from tests.data_pipeline import writers as w

TILING = ["--config=redet:demo", "--config.data.tile=(64,64)", "--config.data.gap=0", "--config.data.scales=(0.5,)"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def inspect(tmp_path, *flags):
    status = main(["inspect", f"--data={tmp_path / 'data'}", f"--out={tmp_path / 'out'}", *flags])
    return status, json.loads((tmp_path / "out/dataset.json").read_text()), Page(tmp_path / "out/report.html")


def test_counts_and_awkward_names(tmp_path):
    names = ["<script>alert(1)</script>", "../../up", "Bâtiment v1.2 {{ 7 * 7 }}"]
    w.scene(tmp_path / "data", "train", '"><b>é.v2', "".join(f"{w.LINE} {name} 1\n" for name in names))
    w.scene(tmp_path / "data", "val", "b", f"{w.LINE} ../../up 0")
    w.picture(tmp_path / "data/test/images/c.png")
    status, summary, page = inspect(tmp_path)
    assert status == 0 and not summary["problems"]
    counts = {
        name: (split["images"], split["objects"], split["difficult"]) for name, split in summary["splits"].items()
    }
    assert counts == {"train": (1, 3, 3), "val": (1, 1, 0), "test": (1, 0, 0)}
    assert summary["splits"]["val"]["per_class"] == dict(zip(names, (0, 1, 0), strict=True))
    assert all(name in page.text for name in [*names, '"><b>é.v2'])
    assert "script" not in page.tags and (page.tags.count("img"), page.tags.count("svg")) == (2, 6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out"]


@pytest.mark.parametrize("flags", [[], TILING])
def test_every_problem_at_once(tmp_path, capsys, flags):
    data = tmp_path / "data"
    boxes = [w.LINE, w.LINE, "5 5 5 5 5 9 5 9", "10 10 40 20 40 10 10 20", "210 10 240 10 240 20 210 20", "1 2 3"]
    w.scene(data, "train", "a", "".join(f"{box} car 0\n" for box in boxes))
    w.scene(data, "train", "cut", "oops")
    w.put(data / "train/images/cut.png", b"\x89PNG")
    w.put(data / "train/labelTxt/orphan.txt", w.dota(w.BOXES))
    w.picture(data / "train/images/bare.png")
    w.scene(data, "val", "copy", f"{w.LINE} cra 0")
    shutil.copy(data / "train/images/a.png", data / "val/images/copy.png")
    status, summary, page = inspect(tmp_path, *flags)
    assert {(p["kind"], p["file"].rpartition("/")[2], p["line"]) for p in summary["problems"]} == {
        ("repeated box", "a.txt", 2),
        ("box without area", "a.txt", 3),
        ("self-crossing box", "a.txt", 4),
        ("box off the image", "a.txt", 5),
        ("broken label", "a.txt", 6),
        ("broken label", "cut.txt", 1),
        ("unreadable image", "cut.png", None),
        ("label file without an image", "orphan.txt", None),
        ("image without a label file", "bare.png", None),
        ("scene in two splits", "copy.png", None),
        ("class missing from train", "copy.txt", 1),
    }
    assert status == 2 and "a.txt:6" in capsys.readouterr().err and "a.txt:4" in page.text


def test_what_a_config_leaves_out(tmp_path):
    rectangles = [(10, 10, 40, 14), (10, 20, 40, 23), (110, 30, 150, 40), (10, 50, 10, 60), (300, 10, 340, 20)]
    text = "".join(f"{a} {b} {c} {b} {c} {d} {a} {d} car 0\n" for a, b, c, d in rectangles)
    w.scene(tmp_path / "data", "train", "a", text, width=256)
    w.scene(tmp_path / "data", "val", "b")
    status, summary, page = inspect(tmp_path, *TILING)
    training = summary["training"]
    assert [(entry["line"], entry["reason"]) for entry in training["left_out_objects"]] == [
        (2, "too_small"),
        (3, "cut_by_every_tile"),
        (4, "no_area"),
        (5, "off_image"),
    ]
    assert (status, training["tiles"], training["empty_tiles"]) == (0, 1, 1)
    assert "car: a, line 3" in page.text


def test_a_dataset_without_objects_still_gets_its_report(tmp_path):
    w.scene(tmp_path / "data", "train", "a", "")
    status, summary, _ = inspect(tmp_path, *TILING)
    assert status == 2 and {p["kind"] for p in summary["problems"]} == {"empty split", "unsuitable config"}


def test_it_writes_neither_into_the_dataset_nor_over_a_runs_report(tmp_path):
    w.scene(tmp_path / "data", "train", "a")
    report = w.put(tmp_path / "run/report.html", "kept")
    for out in ("data/out", "run"):
        assert main(["inspect", f"--data={tmp_path / 'data'}", f"--out={tmp_path / out}"]) == 2
    assert report.read_text() == "kept" and not (tmp_path / "data/out").exists()
