"""Which files in a folder are predicted, and which are named as passed over."""

import os

from jaxrot.inference.finding import find_images
from tests.inference.predicting import predict, save


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(root):
    inputs = find_images([root], root / "out")
    passed_over = [path for paths in inputs.passed_over.values() for path in paths]
    assert all(path.name in "".join(inputs.warnings()) for path in passed_over)
    return [sorted(path.relative_to(root).as_posix() for path in paths) for paths in (inputs.images, passed_over)]


def test_links_are_followed_once_and_never_round_a_loop(tmp_path):
    touch(tmp_path, "in/a.png", "in/sub/b.png", "disk/deep/c.TIF", "beside.png")
    links = {"in/linked": "disk", "in/twice": "disk/deep", "in/sub/up": "in", "in/above": ".", "disk/deep/back": "disk"}
    for link, target in (links | {"in/self": "in/self", "in/gone": "nowhere"}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert found(tmp_path / "in") == [
        ["a.png", "linked/deep/c.TIF", "sub/b.png"],
        ["above", "gone", "linked/deep/back", "self", "sub/up", "twice"],
    ]


def test_every_file_is_an_image_or_its_sidecar_or_is_named(tmp_path):
    others = [".hidden.png", "a.txt", "b.gif", "lone.pgw", *(f"notes/{k:02}.md" for k in range(30))]
    touch(tmp_path, "a.png", "a.PGW", "a.png.aux.xml", "a.prj", "c.tif", "c.tif.msk", "c.tfw", ".git/d.png", *others)
    os.mkfifo(tmp_path / "pipe.png")
    assert found(tmp_path) == [["a.png", "c.tif"], [".git", *others, "pipe.png"]]


def test_the_pictures_of_an_earlier_run_are_not_taken_for_images(tmp_path):
    predict(tmp_path / "first", save(tmp_path / "a.png"))
    save(tmp_path / "first/mine.png")
    images, passed_over = found(tmp_path)
    assert images == ["a.png", "first/mine.png"] and "first/a.png" in passed_over
