"""Predicting into a folder that already holds something."""

import json
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from jaxrot.inference.formats import contents
from jaxrot.outputs import Origin, Outputs
from tests.inference.predicting import SCENE, predict, rows, save, save_geotiff, visible

ONE_SHIP = SCENE[:, :200]  # and the plane


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def scene(tmp_path):
    return save_geotiff(tmp_path / "in/scene.tif")


def ships(out):
    """How many lines each image has."""
    return Counter(line.split()[0] for line in (out / "Task1_ship.txt").read_text().splitlines())


def counted_ships(out):
    return {Path(row["image"]).stem: int(row["count"]) for row in rows(out / "counts.csv") if row["class"] == "ship"}


def mapped_ships(out):
    maps = {path.stem: json.loads(path.read_bytes())["features"] for path in out.glob("*.geojson")}
    return {name: sum(f["properties"]["class"] == "ship" for f in features) for name, features in maps.items()}


def refused(out, *inputs, match, **options):
    before = visible(out)
    with pytest.raises(InputError, match=match):
        predict(out, *inputs, **options)
    assert visible(out) == before


@pytest.mark.parametrize("name", ["scene.geojson", "scene.png", "Task1_plane.txt", "counts.csv"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_users_file_is_not_replaced(out, scene, name, edited):
    predict(out, scene) if edited else out.mkdir()
    (out / name).write_text("a week of work")
    refused(out, scene, match=f"{name}: " + ("it has been changed" if edited else "there is no record"))
    (out / name).unlink()
    predict(out, scene)
    assert ships(out) == mapped_ships(out) == {"scene": 2}


def test_a_link_or_a_folder_in_the_way_is_not_replaced(out, scene, tmp_path):
    (out / "scene.geojson").mkdir(parents=True)
    (out / "scene.png").symlink_to(tmp_path / "on another disk")
    refused(out, scene, match=r"(?s)scene\.png.*scene\.geojson")


def test_a_file_that_would_not_be_written_is_not_in_the_way(out, tmp_path):
    out.mkdir()
    (out / "plain.geojson").write_text("mine")
    predict(out, save(tmp_path / "in/plain.png"))
    assert ships(out) == {"plain": 2} and (out / "plain.geojson").read_text() == "mine"


def test_a_file_that_appears_during_the_run_is_not_replaced(out, scene, monkeypatch):
    monkeypatch.setattr(contents, "annotate", lambda *_: (out / "scene.geojson").write_text("mine"))
    with pytest.raises(InputError, match=r"scene\.geojson"):
        predict(out, scene)
    assert visible(out) == {"scene.geojson": b"mine"}


@settings(max_examples=10)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=2, max_size=4))
def test_images_of_one_name_each_keep_one_set_of_results_in_any_order_of_runs(tmp_path_factory, runs):
    root = tmp_path_factory.mktemp("years")
    pixels, counts = (SCENE, ONE_SHIP, SCENE), (2, 1, 2)  # The last is a copy of the first.
    images = [save_geotiff(root / f"{2023 + k}/ortho.tif", pixels=pixels[k]) for k in range(3)]
    for run in runs:
        predict(root / "out", *(images[k] for k in run))
    record = json.loads((root / "out/.jaxrot/images.json").read_bytes())
    expected = {f"../{2023 + k}/ortho.tif": counts[k] for run in runs for k in run}
    assert {record[name]["path"]: count for name, count in ships(root / "out").items()} == expected
    assert mapped_ships(root / "out") == ships(root / "out")
    assert sorted(int(row["count"]) for row in rows(root / "out/counts.csv")[::2]) == sorted(expected.values())
    assert len(list(root.glob("out/*.png"))) == len(expected)


@pytest.mark.parametrize("moved", ["in", "out"])
def test_an_image_is_known_again_after_a_move(tmp_path, out, scene, moved):
    predict(out, scene)
    before, places = visible(out), {"in": scene.parent, "out": out}
    (tmp_path / "deeper").mkdir()
    places[moved] = places[moved].rename(tmp_path / "deeper/there")
    predict(places["out"], places["in"])
    assert visible(places["out"]) == before


def test_another_image_in_place_of_a_deleted_one_loses_nothing(tmp_path, out, scene):
    predict(out, scene)
    scene.unlink()
    predict(out, save_geotiff(tmp_path / "next/scene.tif", pixels=ONE_SHIP))
    assert ships(out) == mapped_ships(out) == {"scene": 2, "scene_tif": 1}


def test_a_link_that_points_elsewhere_is_another_image(tmp_path, out, scene):
    for target in (scene, save_geotiff(tmp_path / "next/scene.tif", pixels=ONE_SHIP)):
        (tmp_path / "latest.tif").unlink(missing_ok=True)
        (tmp_path / "latest.tif").symlink_to(target)
        predict(out, tmp_path / "latest.tif")
    assert ships(out) == {"latest": 2, "latest_tif": 1}


def test_an_image_that_fails_keeps_all_its_results(out, scene):
    predict(out, scene)
    before = visible(out)
    scene.write_bytes(scene.read_bytes()[:5000])
    with pytest.raises(InputError, match="1 of 2"):
        predict(out, scene, save(scene.with_name("other.png")))
    assert ships(out) == {"other": 2, "scene": 2}
    assert all(visible(out)[name] == before[name] for name in ("scene.geojson", "scene.png"))


def test_a_changed_image_keeps_no_map_of_its_old_self(out, scene):
    predict(out, scene)
    predict(out, save(scene, ONE_SHIP))  # with no georeference now
    assert (ships(out), mapped_ships(out)) == ({"scene": 1}, {})


@pytest.mark.parametrize("rename", range(1, 15))
def test_ctrl_c_at_any_moment_leaves_each_image_whole(tmp_path, out, monkeypatch, rename):
    for name in "abc":
        save_geotiff(tmp_path / f"in/{name}.tif")
    predict(out, tmp_path / "in")
    for name in "abc":
        save_geotiff(tmp_path / f"in/{name}.tif", pixels=ONE_SHIP)
    replace, calls = Path.replace, iter(range(1, 1000))

    def interrupted(source, target):
        if next(calls) == rename:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict(out, tmp_path / "in")
    assert ships(out) == mapped_ships(out) == counted_ships(out) and set(ships(out)) == set("abc")
    assert rename == 1 or ships(out)["a"] == 1  # What was done is kept.
    predict(out, tmp_path / "in")
    assert ships(out) == mapped_ships(out) == dict.fromkeys("abc", 1)


def test_a_kill_at_any_moment_loses_no_line_and_blocks_no_rerun(tmp_path, out, scene, monkeypatch):
    predict(out, scene, save_geotiff(tmp_path / "other.tif"))
    replace, moments = Path.replace, []

    def copying(source, target):
        moments.append(shutil.copytree(out, tmp_path / f"killed-{len(moments)}"))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        predict(out, save_geotiff(scene, pixels=ONE_SHIP))
    assert len(moments) > 5
    for killed in moments:
        assert set(ships(killed)) == set(counted_ships(killed)) == {"scene", "other"}
        predict(killed, scene)
        assert visible(killed) == visible(out) and not list(killed.glob(".jaxrot/staging*"))


def test_another_models_results_are_neither_replaced_nor_joined(tmp_path, out, scene):
    predict(out, scene)
    for image in (scene, save(tmp_path / "other.png")):
        refused(out, image, run="another run", match="`predict` wrote it for /runs/a run")
    refused(out, tmp_path / "other.png", run="another run", formats=["png"], match="other weights")
    for path in out.glob("[!.]*"):
        path.unlink()
    predict(out, scene, run="another run")


def test_later_weights_of_a_run_replace_all_of_its_results_or_none(tmp_path, out, scene):
    other = save(tmp_path / "other.png")
    predict(out, scene, other)
    refused(out, scene, weights="later", match=r"other weights.*other\.png")
    refused(out, scene, other, weights="later", formats=["dota"], match="other weights")
    predict(out, scene, other, weights="later", data__classes=("ship", "jet"))
    assert sorted(path.name for path in out.glob("Task*")) == ["Task1_jet.txt", "Task1_ship.txt"]


def test_a_second_command_waits_for_the_first(out, scene):
    second = threading.Thread(target=predict, args=(out, scene))
    with Outputs(out, Origin("predict", out)).writing():
        second.start()
        second.join(1.2)
        assert second.is_alive() and not visible(out)
    second.join()
    assert ships(out) == {"scene": 2}


@pytest.fixture
def unrecorded(tmp_path, out, scene):
    """A folder as the first release left it: the same files, and no record."""
    predict(out, scene, save(tmp_path / "blank.png", SCENE * 0), save(tmp_path / "plain.png"))
    shutil.rmtree(out / ".jaxrot")
    for table in out.glob("*.csv"):
        table.unlink()
    return visible(out)


def test_an_unrecorded_folder_takes_the_same_command_again(tmp_path, out, scene, unrecorded):
    predict(out, scene, tmp_path / "blank.png", tmp_path / "plain.png")
    assert {name: content for name, content in visible(out).items() if not name.endswith(".csv")} == unrecorded
    shutil.rmtree(out / ".jaxrot")  # The tables are known by their form too.
    predict(out, scene)
    assert set(counted_ships(out / "replaced")) == {"scene", "blank", "plain"}


def test_what_is_replaced_in_an_unrecorded_folder_is_kept(tmp_path, out, unrecorded):
    predict(out, tmp_path / "blank.png")
    predict(out, save_geotiff(tmp_path / "2024/scene.tif", pixels=ONE_SHIP))
    assert ships(out) == {"plain": 2, "scene": 1}
    kept = visible(out / "replaced")
    assert kept.items() <= unrecorded.items() and kept.keys() >= {"Task1_ship.txt", "scene.geojson", "scene.png"}


def test_a_users_files_in_an_unrecorded_folder_stay(tmp_path, out, scene, unrecorded):
    lines = (out / "scene.geojson").read_text().splitlines(keepends=True)
    (out / "scene.geojson").write_text("".join(lines[:1] + lines[2:]))
    save(out / "plain.png")
    refused(out, scene, tmp_path / "plain.png", match=r"(?s)scene\.geojson.*plain\.png")
