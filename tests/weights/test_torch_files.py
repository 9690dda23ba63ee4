"""Reading .pth files. All but the first test need PyTorch."""

import sys
from pathlib import PurePosixPath

import numpy as np
import pytest

from data_pipeline.errors import InputError
from jaxrot.models.weights.files import check_readable, read_through_copy, read_weights


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXROT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "model.pth"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="reading .pth files needs the extra `torch`")


def test_without_pytorch_the_message_says_how_to_get_it(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    path.write_bytes(b"PK")
    for read in (check_readable, read_weights):
        with pytest.raises(InputError, match=r"model\.pth: reading this file needs PyTorch.*pip install"):
            read(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_as_mmcv_saves_it(path, torch, zipped):
    meta = {"CLASSES": ("ship",), "hook_msgs": {"best_score": np.float64(0.9)}}
    weights = torch.arange(6.0).reshape(2, 3).T.half()
    saved = {"meta": meta, "state_dict": {"module.a.weight": weights}, "optimizer": {"state": {}}}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    file = read_weights(path)
    assert file.meta == meta and file.tensors["a.weight"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_pytorch_is_needed_once_for_each_content(path, torch, monkeypatch):
    for value in (1.0, 2.0):
        torch.save({"a": torch.tensor([value])}, path)
        assert read_through_copy(path).tensors["a"] == value
    monkeypatch.setitem(sys.modules, "torch", None)
    moved = path.rename(path.with_name("moved.pth"))
    check_readable(moved)
    assert read_through_copy(moved).tensors["a"] == 2.0


def test_a_file_that_would_build_objects_is_refused(path, torch):
    torch.save({"state_dict": {"a": torch.ones(1)}, "meta": {"folder": PurePosixPath("runs")}}, path)
    with pytest.raises(InputError, match=r"more than weights: loading it would call pathlib\S*PurePosixPath"):
        read_weights(path)


def test_files_that_are_not_state_dicts(path, torch):
    torch.save({"model": {"a": torch.ones(100)}}, path)
    with pytest.raises(InputError, match="holds no state dict"):
        read_weights(path)
    for content in (path.read_bytes()[:-50], b"<!DOCTYPE html><title>Download</title>", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="unfinished download"):
            read_weights(path)
