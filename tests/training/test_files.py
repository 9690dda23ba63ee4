"""The files of a work directory and of an export."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from jaxrot.checkpoints.exports import export_variables
from jaxrot.checkpoints.saved_steps import restore_variables, save_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.schema import default_config
from jaxrot.config.stored import differences
from tests.training import stand_in


def test_a_config_comes_back_as_it_was_written(workdir):
    config = default_config()
    config.data.classes = ("bâteau / <b>", "plane")
    config.data.stretch = ((0.0, 1.5), (2.0, 3.0))
    config.train.steps = 7
    workdir.write_config(config)
    assert workdir.read_config().to_dict() == config.to_dict()
    assert json.loads(workdir.config.read_bytes())["format_version"] == 4

    workdir.config.write_bytes(b"\xef\xbb\xbf" + workdir.config.read_bytes().replace(b"\n", b"\r\n"))
    assert differences(workdir.read_config(), config) == {}


@pytest.mark.parametrize(
    "text, message",
    [
        (None, "has no config.json"),
        ('{"format_version": 5}', "Upgrade jaxrot"),
        ('{"seed": 1}', "jaxrot did not write it"),
        ("[]", "jaxrot did not write it"),
        ('{\n"format_version": 1,,', "line 2"),
        ('{"format_version": 1, "sede": 1}', "config.json.*sede"),
    ],
)
def test_a_config_that_cannot_be_read_is_named(workdir, text, message):
    workdir.path.mkdir()
    if text is not None:
        workdir.config.write_text(text)
    with pytest.raises(InputError, match=message):
        workdir.read_config()


def test_a_log_line_cut_short_is_dropped_and_a_broken_one_is_named(workdir):
    workdir.path.mkdir()
    workdir.log.write_text('{"step": 1}\r\n\n{"step": 2}\n{"step": 3}\n{"ste')
    assert workdir.read_log() == [{"step": 1}, {"step": 2}, {"step": 3}]
    workdir.rewind(2)
    workdir.append_log({"step": 3, "again": True})
    assert workdir.read_log() == [{"step": 1}, {"step": 2}, {"step": 3, "again": True}]

    workdir.log.write_text('{"step": 1}\n{"ste\n{"step": 3}\n')
    with pytest.raises(InputError, match=r"train\.jsonl:2"):
        workdir.read_log()


@pytest.mark.parametrize("write", [save_variables, export_variables])
def test_variables_come_back_bit_for_bit(workdir, write):
    variables = stand_in.initial_variables()
    variables["params"]["hidden"]["kernel"] = variables["params"]["hidden"]["kernel"].T  # Not contiguous.
    write(workdir, variables)
    restored, step = restore_variables(workdir)
    assert step == 0
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), restored, variables)


def test_a_damaged_export_is_named(workdir):
    export_variables(workdir, stand_in.initial_variables(), step=5)
    assert restore_variables(workdir)[1] == 5
    workdir.weights.write_bytes(workdir.weights.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        restore_variables(workdir)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_any_flipped_bit_in_an_exports_weights_is_noticed(tmp_path_factory, place, bit):
    workdir = Workdir(tmp_path_factory.mktemp("export"))
    export_variables(workdir, stand_in.initial_variables())
    content = bytearray(workdir.weights.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + int(place * (len(content) - start))] ^= 1 << bit
    workdir.weights.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        restore_variables(workdir)


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
def test_an_export_without_a_hash_loads_unless_it_is_plainly_damaged(workdir, fill):
    tensors = flatten_dict(stand_in.initial_variables(), sep="/")
    tensors["params/hidden/kernel"][:4] = 0  # dead channels
    content = safetensors.numpy.save(tensors, {"format_version": "1", "step": "5"})
    workdir.path.mkdir()
    workdir.weights.write_bytes(content)
    assert restore_variables(workdir)[1] == 5
    workdir.weights.write_bytes(content[: len(content) // 2].ljust(len(content), fill))
    with pytest.raises(InputError, match="is damaged"):
        restore_variables(workdir)


@pytest.mark.parametrize("step, message", [(5, r"one of \[4, 8, 12\]"), ("best", "has been validated")])
def test_a_step_that_is_not_there_is_refused(unbroken, step, message):
    with pytest.raises(InputError, match=message):
        restore_variables(unbroken, step)


def test_an_unfinished_run_does_not_pass_for_a_finished_one(unbroken, workdir, caplog):
    shutil.copytree(unbroken.path, workdir.path, ignore=shutil.ignore_patterns("12"))
    assert restore_variables(workdir)[1] == 8 and "step 8 of 12" in caplog.text


def test_any_flipped_bit_or_missing_file_is_noticed(unbroken, workdir):
    shutil.copytree(unbroken.path, workdir.path)
    files = [path for path in (workdir.checkpoints / "12").glob("*/**/*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        whole = path.read_bytes()
        middle = len(whole) // 2
        path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        with pytest.raises(InputError, match="has changed"):
            restore_variables(workdir, 12)
        path.unlink()
        with pytest.raises(InputError, match="is missing"):
            restore_variables(workdir, 12)
        path.write_bytes(whole)
    assert restore_variables(workdir)[1] == 12
    files[0].unlink()
    with pytest.raises(InputError, match=r"older one of \[4, 8\] with --step"):
        restore_variables(workdir)
    assert restore_variables(workdir, 8)[1] == 8
