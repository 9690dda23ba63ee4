"""A user's head, backbone and loss: how they are found, stored, trusted and inherited. Nothing is compiled."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrot
from data_pipeline.errors import InputError
from jaxrot.checkpoints.exports import export_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.config.code_record import changed_code, code_record
from jaxrot.config.loading import load_config
from jaxrot.config.parts import head_config
from jaxrot.config.settings import flatten
from jaxrot.config.stored import config_from_dict, config_to_dict, differences
from jaxrot.inference.exporting import export
from jaxrot.inference.loading import read_config
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.training.finetune import load_trained
from jaxrot.training.inheritance import inherit

ROOT = Path(__file__).parents[2]
HEAD = """
from __future__ import annotations

import dataclasses
from pathlib import Path

from jaxrot.parts import POSITIVE, setting
from sizes import WIDTH

Path("ran").touch()

@dataclasses.dataclass(frozen=True)
class Mine:
    width: int = setting(WIDTH, POSITIVE)
    unit: float = setting(1, inherited=True)
    side: float | None = None
    cap: int = setting(9, adjustable=True)
"""
CONFIG = """
from jaxrot.config.loading import load_config
from sizes import WIDTH

def get_config():
    config, _ = load_config("retinanet:demo")
    config.model.kind = {kind!r}
    config.model.head.cap = 2 * WIDTH
    return config
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))


def project(folder="project", width=5, kind="head.py:Mine"):
    """Writes a user's folder, and gives its config's path."""
    files = {"head.py": HEAD, "sizes.py": f"WIDTH = {width}\n", "config.py": CONFIG.format(kind=kind)}
    files |= {"lab/__init__.py": "", "lab/heads.py": HEAD.replace("from sizes", "from .sizes")}
    files["lab/sizes.py"] = files["sizes.py"]
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    return f"{folder}/config.py"


def saved(config, path="run"):
    """A folder with that config, written by code that has since gone."""
    workdir = Workdir(path)
    workdir.write_config(config)
    export_variables(workdir, {"params": {"a": np.ones(1, np.float32)}})
    shutil.rmtree("project", ignore_errors=True)
    Path("ran").unlink(missing_ok=True)
    return workdir


@pytest.mark.parametrize("kind", ["head.py:Mine", "lab.heads:Mine"])
def test_each_project_has_its_own_files_and_each_run_its_own_copy(kind):
    for width in (5, 7):
        config, _ = load_config(project(width=width, kind=kind), ["model.head.unit=0.5", "model.head.side=3"])
        assert config.model.head.to_dict() == {"width": width, "unit": 0.5, "side": 3.0, "cap": 2 * width}
        assert json.loads(saved(config, f"run{width}").config.read_bytes())["model"]["kind"] == kind
    for width in (5, 7):
        moved = Path(f"run{width}").rename(f"moved{width}")
        head = head_config(read_config(moved, trust_code=True))
        assert (type(head)().width, head.unit) == (width, 0.5)
        assert not list(moved.rglob("*.pyc"))


def test_flags_name_a_part_in_any_order_and_find_it_beside_the_config():
    path = Path(project())
    path.write_text("from jaxrot.configs.retinanet import get_config\n")
    config, _ = load_config(str(path), ["model.head.width=3", "model.kind=head.py:Mine"])
    assert head_config(config).width == 3
    config.model.kind = "retinanet"
    assert config.to_dict() == load_config("retinanet")[0].to_dict()


def test_a_sweeps_row_finds_its_part_beside_the_sweep(capsys):
    rows = "[Row('shipped'), Row('mine', 'model.kind=head.py:Mine model.head.width=3')]"
    sweep = Path(project()).with_name("sweep.py")
    sweep.write_text(f"from jaxrot.sweep import *\ndef get_sweep():\n    return Sweep('', 'retinanet:demo', {rows})\n")
    assert main(["sweep", f"--config={sweep}", "--list"]) == 0
    assert "mine/seed-0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.head.width=0", "model.head.width is 0, but must be above 0"),
        ("model.head.widht=3", "Did you mean model.head.width"),
        ("model.head.width=None", "must be set"),
        ("model.kind=retina", "retinanet, .*two_stage, .*FILE.py:NAME"),
        ("model.kind=absent.py:Mine", "no such file in .*project"),
        ("model.kind=head.py:Other", "has no function or class 'Other'"),
        ("model.kind=head.py:Path", r"@dataclass\(frozen=True\)"),
        ("model.backbone.kind=absent:Mine", "No module named 'absent'"),
    ],
)
def test_mistakes_name_their_remedy(override, message):
    with pytest.raises(InputError, match=message):
        load_config(project(), [override])


def test_a_subclass_of_a_shipped_part_keeps_its_keys_and_the_configs_values():
    Path("deep.py").write_text(
        "import dataclasses\nfrom jaxrot.models.heads.retinanet import RetinaNetConfig\n"
        "@dataclasses.dataclass(frozen=True)\nclass Deep(RetinaNetConfig):\n"
        "    focal_gamma: float = 1.0\n    more: int = 3\n"
    )
    before, after = (load_config("retinanet:demo", words)[0] for words in ([], ["model.kind=deep.py:Deep"]))
    assert differences(before, after) == {
        "model.kind": ("retinanet", "deep.py:Deep"),
        "model.retinanet.focal_gamma": (2.0, 1.0),
        "model.retinanet.more": (None, 3),
    }


@pytest.mark.parametrize(
    "words", ["predict --out=out image.png", "evaluate --data=data", "export --out=out", "train --data=data"]
)
def test_no_command_runs_a_folders_code_unless_it_is_trusted(words, capsys):
    saved(load_config(project())[0])
    Path("image.png").touch()
    Path("data").mkdir()
    assert main([*words.split(), "--workdir=run"]) == 2
    assert "--trust-code" in capsys.readouterr().err and not Path("ran").exists()
    main([*words.split(), "--workdir=run", "--trust-code"])
    assert "--trust-code" not in capsys.readouterr().err and Path("ran").exists()


@pytest.mark.parametrize("key", ["model.kind", "model.backbone.kind"])
def test_a_stored_name_outside_the_folder_is_not_run_either(key):
    workdir = saved(load_config("retinanet:demo")[0])
    project()
    old = '"kind": "retinanet"' if key == "model.kind" else '"kind": "resnet"'
    workdir.config.write_text(workdir.config.read_text().replace(old, '"kind": "project/head.py:Mine"'))
    for use in (jaxrot.load, lambda workdir: build_model(workdir.read_config())):
        with pytest.raises(InputError, match=f"(?s){key} is .*trust_code=True"):
            use(workdir)
    assert not Path("ran").exists()


def test_an_export_has_the_code_and_takes_the_adjustable_keys():
    saved(load_config(project())[0])
    export(Path("run"), Path("out"), overrides=["model.head.cap=99"], trust_code=True)
    shutil.rmtree("run")
    assert head_config(read_config("out", trust_code=True)).cap == 99
    with pytest.raises(InputError, match=r"cannot be set .* model\.head\.cap"):
        read_config("out", ["model.head.width=1"], trust_code=True)


def test_only_training_needs_trust_in_a_loss():
    config, _ = load_config(f"{ROOT}/examples/corner_config.py:demo")
    workdir = saved(config)
    assert differences(config, read_config(workdir)) == {}
    with pytest.raises(InputError, match="--trust-code"):
        build_box_loss(**read_config(workdir).loss.to_dict()).check()
    with pytest.raises(InputError, match="--trust-code"):
        workdir.open_config(False, training=True)
    build_box_loss(**workdir.open_config(True, training=True).loss.to_dict()).check()


def test_fine_tuning_inherits_what_a_head_marks_without_running_the_source():
    source = saved(load_config(project(), ["model.head.unit=4", "model.head.side=3", "model.head.width=1"])[0])
    config, _ = load_config(project())
    Path("ran").unlink()
    head = head_config(inherit(config, source.read_config()))
    assert (head.unit, head.side, head.width) == (4, 3, 5)
    assert head_config(inherit(config, source.read_config(), {"model.head.unit"})).unit == 1
    assert not Path("ran").exists()


def test_fine_tuning_a_users_head_on_other_classes_keeps_all_but_their_layer():
    def filled(config, value):
        return jax.tree.map(lambda leaf: np.full(leaf.shape, value, leaf.dtype), variable_shapes(build_model(config)))

    source, config = (
        load_config(f"{ROOT}/examples/centre_config.py:demo", [f"data.classes={names}", "model.head.side=9"])[0]
        for names in ("a,b", "c,d")
    )
    export_variables(saved(source), filled(source, 1))
    config.train.init_from = "run"
    fresh = {name for name, value in flatten(load_trained(config, filled(config, 0))).items() if not value.all()}
    assert fresh == {"params.head.classes.kernel", "params.head.classes.bias"}


def test_a_change_to_a_file_that_a_head_imports_is_noticed():
    before, same, changed = (code_record(load_config(project(f"p{n}", width))[0]) for n, width in enumerate((5, 5, 6)))
    assert changed_code(before, same) == []
    assert changed_code(before, changed) == ["the head's code in sizes.py has changed"]


def test_shipped_parts_load_their_settings_without_jax():
    script = "import sys, jaxrot.config.loading as c; c.load_config('retinanet:cpu'); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"


def test_a_stored_config_takes_no_default_of_todays():
    stored = config_to_dict(load_config("redet")[0])
    del stored["model"]["retinanet"]  # as if that head had been added since
    assert config_from_dict(stored).model.roi.stages == 2
    del stored["model"]["roi"]["grid"], stored["augment"]["crop"]
    with pytest.raises(InputError, match=r"lacks augment\.crop, model\.roi\.grid\."):
        config_from_dict(stored)


def test_a_version_3_run_gains_only_the_keys_of_its_own_parts():
    def stored_before_those_keys(name, *overrides):
        stored = config_to_dict(load_config(name, overrides)[0])
        del stored["model"]["exact"]["vote"]
        stored["model"]["backbone"].pop("strided", None)
        return config_from_dict(stored, version=3).model

    slim = stored_before_those_keys("exact_sa3", "model.backbone.kind=slim", "model.backbone.strided=2")
    assert (slim.backbone.strided, slim.exact.vote) == (0, False)
    assert "strided" not in stored_before_those_keys("redet").backbone


def test_version_1_gains_the_values_that_its_runs_had():
    workdir = Workdir(ROOT / "tests/fixtures/workdir-v1")
    stored, values = flatten(json.loads(workdir.config.read_bytes())), flatten(config_to_dict(workdir.read_config()))
    assert stored.pop("format_version") == 1 and {key: values[key] for key in stored} == stored
    wanted = {"augment.crop": 0, "data.long_scales": [], "model.backbone.kind": "resnet", "train.plain_rate_factor": 1}
    assert not wanted.keys() & stored.keys() and {key: values[key] for key in wanted} == wanted
