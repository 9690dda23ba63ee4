import hashlib
import shutil

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp

from data_pipeline.dataset import fingerprint, open_dataset, survey_dataset
from data_pipeline.dataset.holdout import hold_out
from data_pipeline.errors import InputError
from tests.data_pipeline import writers as w

SIDE = 48
NAMES = [*(f"scene{k}" for k in range(30)), *(f"{a}{b}" for a in "abcde" for b in "uvwxyz")]


def chip(root, name, x, y, crs=w.UTM):
    """Writes a chip of one metre a pixel with its corner at (x, y), and returns its square."""
    (east,), (north,) = warp.transform(w.UTM, crs, [700_000 + x], [5_000_000 - y])
    pixels = w.noise(SIDE, SIDE, list(name.encode())).transpose(2, 0, 1)
    w.raster(root / f"{name}.tif", pixels, w.Affine(1, 0, east, 0, -1, north), crs)
    w.put(root / f"{name}.txt", f"{w.LINE} car 0\n")
    return shapely.box(x, y, x + SIDE, y + SIDE)


def mosaic(root, name, rows, columns, stride, x=0):
    places = {f"{name}_{r}_{c}": (x + c * stride, r * stride) for r in range(rows) for c in range(columns)}
    return {name: chip(root, name, *place) for name, place in places.items()}


def sides(splits):
    return [{scene.name for scene in splits[name]} for name in ("train", "val")]


def assert_apart(squares, train, val):
    assert train and val
    assert all((squares[a] & squares[b]).area == 0 for a in train for b in val)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for name in NAMES:
        w.scene(root, "", name, width=48, height=24)
    return root, open_dataset(root, ["all"]).splits["all"]


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    root = tmp_path_factory.mktemp("chips")
    squares = mosaic(root, "a", 4, 6, 30) | mosaic(root, "b", 2, 3, 30, 1000) | mosaic(root, "c", 1, 4, 60, 2000)
    return root, open_dataset(root, ["all"]).splits["all"], squares


@pytest.mark.parametrize(("rows", "columns", "stride"), [(1, 5, 24), (3, 3, 24), (5, 5, 40), (3, 15, 40)])
def test_one_mosaic_is_cut_across(tmp_path, rows, columns, stride):
    squares = mosaic(tmp_path, "chip", rows, columns, stride)
    dataset, problems = survey_dataset(tmp_path)
    train, val = sides(dataset.splits)
    assert_apart(squares, train, val)
    assert len(train) > len(val) >= len(squares) // 9
    assert {problem.file.stem for problem in problems.found} == squares.keys() - train - val


def test_separate_sites_go_to_one_side_whole(tmp_path):
    squares = {}
    for k in range(10):
        squares |= mosaic(tmp_path, f"site{k}", 2, 2, 30, 1000 * k)
    train, val = sides(open_dataset(tmp_path).splits)
    assert_apart(squares, train, val)
    assert train | val == squares.keys()


def test_chips_that_share_only_a_column_do_not_overlap(tmp_path):
    mosaic(tmp_path, "chip", 1, 10, SIDE - 1)
    assert list(map(len, sides(open_dataset(tmp_path).splits))) == [8, 2]


def test_one_place_in_two_coordinate_systems_cannot_be_split(tmp_path):
    chip(tmp_path, "a", 0, 0)
    chip(tmp_path, "b", 10, 10, "EPSG:32634")
    with pytest.raises(InputError, match=r"no scene can be held out for `val`.*same ground"):
        open_dataset(tmp_path, ["train", "val"])


def test_ground_in_two_given_splits_is_reported(tmp_path):
    chip(tmp_path / "train", "a", 0, 0)
    chip(tmp_path / "val", "b", 20, 20)
    chip(tmp_path / "val", "c", 200, 20)
    assert [(each.kind, each.file.name) for each in survey_dataset(tmp_path)[1].found] == [
        ("ground in two splits", "b.tif")
    ]


@given(st.permutations(range(len(NAMES))), st.integers(5, len(NAMES)))
def test_adding_scenes_moves_none_from_train_to_val(pictures, order, count):
    root, scenes = pictures
    train, val = sides(hold_out([scenes[k] for k in order[:count]], root))
    assert train and val and not train & sides(hold_out(scenes, root))[1]


def test_a_fifth_of_numbered_scenes_is_held_out(pictures):
    root, scenes = pictures
    assert len(hold_out([scene for scene in scenes if scene.name.startswith("scene")], root)["val"]) == 6


def test_a_namesake_a_copy_or_a_bridging_chip_moves_none_to_val(tmp_path):
    for k in range(10):
        chip(tmp_path, f"m/s{k}", 60 * k, 0)
    before = {fingerprint(scene) for scene in open_dataset(tmp_path).splits["train"]}
    for k in range(10):
        chip(tmp_path, f"a/s{k}", 60 * k, 500)
        for suffix in (".tif", ".txt"):
            shutil.copy(tmp_path / f"m/s{k}{suffix}", tmp_path / f"a/copy{3 * k}{suffix}")
        if k % 2:
            chip(tmp_path, f"m/t{k}", 60 * k - 30, 0)
    assert before.isdisjoint(map(fingerprint, open_dataset(tmp_path).splits["val"]))


@given(st.data())
def test_what_a_model_has_seen_stays_out_of_val_and_its_run_keeps_its_split(chips, data):
    root, scenes, squares = chips
    earlier = data.draw(st.lists(st.sampled_from(scenes), min_size=1, max_size=6, unique=True))
    seen = set(map(fingerprint, earlier))
    splits = hold_out(scenes, root, seen)
    train, val = sides(splits)
    assert_apart(squares, train | {scene.name for scene in earlier}, val)
    assert hold_out(scenes, root, seen | set(map(fingerprint, splits["train"]))) == splits


def test_a_model_that_was_split_by_rank_keeps_that_split(pictures):
    root, scenes = pictures
    ranked = sorted(scenes, key=lambda scene: hashlib.sha256(scene.name.encode()).digest())
    splits = open_dataset(root, trained_on=set(map(fingerprint, ranked[12:]))).splits
    assert sides(splits) == sides({"train": ranked[12:], "val": ranked[:12]})


@pytest.mark.parametrize("labels", ["test/{}", "test/labels", "test/labels-{}"])
def test_copies_within_a_split_count_once(tmp_path, labels):
    w.picture(tmp_path / "test/all/a.png")
    w.picture(tmp_path / "test/all/b.png")
    w.put(tmp_path / "test/inshore/b.png", (tmp_path / "test/all/b.png").read_bytes())
    for part, name in (("all", "a"), ("all", "b"), ("inshore", "b")):
        w.put(tmp_path / labels.format(part) / f"{name}.xml", w.rolabelimg(w.BOXES))
    assert [scene.name for scene in open_dataset(tmp_path).splits["test"]] == ["a", "b"]


def test_copies_may_be_labelled_anew_but_not_otherwise(tmp_path):
    w.scene(tmp_path, "train", "a", w.dota(w.BOXES))
    shutil.copy(tmp_path / "train/images/a.png", tmp_path / "train/images/b.png")
    redrawn = [(name, (x + 1, y - 1, *rest)) for name, (x, y, *rest) in reversed(w.BOXES)]
    w.put(tmp_path / "train/labelTxt/b.txt", w.dota(redrawn))
    assert [scene.name for scene in open_dataset(tmp_path).splits["train"]] == ["a"]
    for other in (w.BOXES[:2], [*w.BOXES[:2], ("car", (100, 10, 20, 8, 0))]):
        w.put(tmp_path / "train/labelTxt/b.txt", w.dota(other))
        with pytest.raises(InputError, match=r"b\.png: it is a copy of .*a\.png, with other objects"):
            open_dataset(tmp_path)
