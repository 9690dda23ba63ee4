"""Reading .pth files without PyTorch. Those in saved/ were written by the version of it that they are named after."""

import io
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import read_weights

SAVED = Path(__file__).with_name("saved")
ARCHIVE, STREAM = SAVED / "torch-2.13.pth", SAVED / "torch-1.1.pth"
EXPECTED = {
    "running_mean": [0, 0],
    "running_var": [1, 1],
    "num_batches_tracked": 0,
    "whole": np.arange(24).reshape(2, 3, 4).tolist(),
    "view": [[13, 17, 21], [15, 19, 23]],
    "repeated": [[1.5, -2]] * 3,
    "empty": [],
    "parameter": [0.25],
    "uint8": [200],
    **{kind: [-3, 100] for kind in ("float16", "float64", "int8", "int16", "int32", "int64")},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("weights") / "model.pth"


def with_pickle(path, change):
    """Writes ARCHIVE to `path`, with its pickle changed."""
    with zipfile.ZipFile(ARCHIVE) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith("data.pkl") else source.read(name))
    return path


@pytest.mark.parametrize("name", ["torch-1.1.pth", "torch-2.13.pth", "torch-2.13-stream.pth"])
def test_a_checkpoint_as_mmcv_saves_it(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    file = read_weights(SAVED / name)
    expected = EXPECTED | ({} if name == STREAM.name else {"bfloat16": [-3, 100]})
    assert {key: value.tolist() for key, value in file.tensors.items() if key not in ("weight", "bias")} == expected
    assert all(value.dtype == np.float32 and value.flags.c_contiguous for value in file.tensors.values())
    assert file.meta == {"CLASSES": ("ship", "船"), "hook_msgs": {"best_score": 0.9}}


def test_a_checkpoint_as_mmengine_saves_it_gives_the_averaged_weights(monkeypatch):
    monkeypatch.setitem(sys.modules, "mmengine", None)
    file = read_weights(SAVED / "mmengine-0.10.pth")
    assert file.tensors["weight"].tolist() == [0.75 * 6 + 0.25 * 4]  # Its two steps went from 8 to 6 to 4.
    assert file.meta["dataset_meta"]["classes"] == ("ship",) and "mmdet.Model" in file.meta["cfg"]


def test_getattr_is_only_for_mmengines_logs(path):
    with pytest.raises(InputError, match="would call getattr"):
        read_weights(with_pickle(path, lambda _: b"c__builtin__\ngetattr\n(Vtext\nVupper\ntR."))


@pytest.mark.parametrize("form", ["archive", "stream", "bare"])
def test_code_in_a_file_is_named_and_not_run(path, tmp_path, form):
    call = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    if form == "archive":
        with_pickle(path, lambda _: call)
    else:
        path.write_bytes(STREAM.read_bytes()[: 15 if form == "stream" else 0] + call)
    with pytest.raises(InputError, match=r"more than weights: loading it would call os\.mkdir"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"K\x02K\x03K\x04\x87", b"K\x03K\x03K\x04\x87"),  # a shape that reaches past its storage
        (b"K\x0cK\x04K\x01\x87", b"J\xf4\xff\xff\xffK\x04K\x01\x87"),  # a negative stride
        (b"K\x03K\x02\x86", b"J\xff\xff\xff\x7fK\x02\x86"),  # a row repeated two thousand million times
        (b"}q\x00", b"}r\xff\xff\xff\x7f"),  # a memo of that length
    ],
)
def test_sizes_that_the_file_cannot_hold_are_refused(path, old, new):
    with pytest.raises(InputError, match="not a whole PyTorch file"):
        read_weights(with_pickle(path, lambda content: content.replace(old, new, 1)))


def test_files_that_are_not_state_dicts(path):
    with pytest.raises(InputError, match="holds no state dict"):
        read_weights(with_pickle(path, lambda content: content.replace(b"state_dict", b"state_list")))
    flipped = ARCHIVE.read_bytes().replace(np.float32(23).tobytes(), np.float32(24).tobytes())
    cut = ARCHIVE.read_bytes()[:-50], STREAM.read_bytes()[:-1]
    for content in (*cut, flipped, pickle.dumps({"a": 1}), b"<!DOCTYPE html><title>Download</title>", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="unfinished download"):
            read_weights(path)
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("pickle"), io.BytesIO())
    with pytest.raises(InputError, match="tar archive"):
        read_weights(path)


@settings(max_examples=200)
@given(st.integers(0, STREAM.stat().st_size), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_never_crashes(path, at, noise):
    content = STREAM.read_bytes()
    path.write_bytes(content[:at] + noise + content[at + len(noise) :])
    try:
        read_weights(path)
    except InputError as error:
        assert str(path) in str(error)
