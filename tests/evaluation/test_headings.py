"""Telling labels that have headings from those that have none, and scoring headings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.labels.headings import classes_with_headings
from data_pipeline.labels.objects import Objects
from jaxrot.evaluation.score import score_files
from jaxrot.reports.report import report_files
from jaxrot.reports.table import format_table


def facing(degrees, x=50.0, length=40.0, width=40.0):
    """The corners of a box, from its front left one."""
    ahead = np.exp(1j * np.radians(degrees))
    points = (
        x
        + 50j
        + ahead * np.array([length - 1j * width, length + 1j * width, -length + 1j * width, -length - 1j * width]) / 2
    )
    return np.column_stack([points.real, points.imag])


def has_headings(degrees):
    objects = Objects(np.array(list(map(facing, degrees))), ("a",) * len(degrees), np.zeros(len(degrees), bool))
    return classes_with_headings([objects], ["a", "absent"]) == ("a",)


@given(st.integers(0, 1000), st.floats(-180, 180), st.sampled_from([0, 90, 180]))
def test_an_angle_of_limited_range_is_no_heading_though_a_few_boxes_stray(seed, start, span):
    random = np.random.default_rng(seed)
    assert not has_headings([*start + random.uniform(0, span, 98), start - 90, start - 60])
    assert has_headings(random.uniform(0, 360, 100))


def test_a_few_objects_may_face_one_way_by_chance():
    assert has_headings([10]) and has_headings([10, 60, 130]) and not has_headings([-90] * 3)


def test_dotas_craft_have_headings_and_its_courts_have_none(real_data):
    lines = [line.split() for path in real_data.glob("dota/train/labelTxt/*") for line in path.read_text().splitlines()]
    rows = np.array([line[:9] for line in lines if len(line) > 8])
    objects = Objects(rows[:, :8].astype(float).reshape(-1, 4, 2), tuple(rows[:, 8]), np.zeros(len(rows), bool))
    found = set(classes_with_headings([objects], list(set(objects.names))))
    assert {"plane", "ship", "small-vehicle", "large-vehicle", "harbor"} <= found
    assert not found & {"storage-tank", "tennis-court", "swimming-pool", "roundabout"}


def score(folder, labels, found):
    """Both are lists of (class, corners). Scores fall along `found`."""
    for name in ("labels", "found"):
        (folder / name).mkdir()
    (folder / "labels/P1.txt").write_text("".join(f"{' '.join(map(str, q.flat))} {name} 0\n" for name, q in labels))
    for rank, (name, quad) in enumerate(found):
        with (folder / f"found/Task1_{name}.txt").open("a") as file:
            file.write(f"P1 {1 - rank / 100} {' '.join(map(str, quad.flat))}\n")
    return score_files(folder / "labels", folder / "found")


def test_only_the_detections_that_found_an_object_are_scored(tmp_path):
    turns = {170: 20, -100: -29, 0: 31, 60: 180, 100: 90, -30: 0}  # from each plane's heading to its detection's
    planes = [("plane", facing(true, 100 * k)) for k, true in enumerate(turns)]
    found = [("plane", facing(true + turn, 100 * k)) for k, (true, turn) in enumerate(turns.items())]
    found[0] = "plane", found[0][1][[1, 0, 3, 2]]  # The same front, counter-clockwise.
    found += [("plane", facing(-10, 0)), ("plane", facing(0, 5000))]  # a second find, and a false one
    others = [("tank", facing(-90, 1000 + 100 * k)) for k in range(4)] + [("ship", facing(40, 2000))]
    metrics = score(tmp_path, [*planes, ("plane", facing(0, 900)), *others], found + others)

    figures = {
        name: (row["heading_within_30"], row["heading_median_error"]) for name, row in metrics["per_class"].items()
    }
    assert figures == {"plane": pytest.approx((0.5, 30)), "ship": (1, 0), "tank": (None, None)}
    assert (metrics["heading_within_30"], metrics["heading_median_error"]) == pytest.approx((0.75, 15))
    assert "0.5000  30.0°" in format_table(metrics) and "<td>30.0°</td>" in report_files(metrics)["report.html"]


def test_a_detector_without_headings_is_not_scored_on_them(tmp_path):
    labels = [("ship", facing(40 * k, 100 * k)) for k in range(9)]
    metrics = score(tmp_path, labels, [("ship", facing(40 * k % 180, 100 * k)) for k in range(9)])
    assert (
        metrics["ap50"] == pytest.approx(1) and "heading" not in str(metrics) and "front" not in format_table(metrics)
    )
