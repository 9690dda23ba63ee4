"""A model is traced once for each input, and not again by the next run."""

import jax
import numpy as np
import pytest

from jaxrot.inference import traces
from jaxrot.inference.detector import Detector
from tests.inference.planted import VARIABLES, Measurer, assert_found, make_config, plant

BOX = (40, 30, 44, 20, 0.3)


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """How often a new detector traces the model of its config to find a box."""
    monkeypatch.setenv("JAXROT_CACHE", str(tmp_path))
    monkeypatch.setattr("jaxrot.models.build.build_model", lambda config: Measurer())
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", before or str(tmp_path / "compiled"))

    def count(**keys):
        detector = Detector(make_config(**keys), VARIABLES)
        assert_found(detector.predict(plant(90, 70, [BOX])), [BOX])
        weaker = detector.with_variables({"params": {"score": np.float32(0.5)}})
        assert weaker.predict(plant(90, 70, [BOX])).scores < 0.5
        return detector.model.traces

    yield count
    jax.config.update("jax_compilation_cache_dir", before)


def test_a_trace_is_kept_until_the_config_or_the_code_changes_or_its_file_is_damaged(traced, tmp_path, monkeypatch):
    assert (traced(), traced()) == (1, 0)
    (file,) = tmp_path.glob("traced/*.zip")
    file.write_bytes(file.read_bytes()[:300] + bytes(9) + file.read_bytes()[309:])
    assert traced() == 1
    assert traced(predict__nms=0.2) == 1
    monkeypatch.setattr(traces, "_code", lambda: ["edited"])
    assert traced() == 1


def test_a_users_part_is_never_kept():
    config = make_config()
    config.model.kind = "examples.centre_head:CentreConfig"
    assert not traces.trace_key(config)
