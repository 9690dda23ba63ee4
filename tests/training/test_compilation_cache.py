import os
import subprocess
import sys

import pytest

SCRIPT = """
import jax
from jaxrot.devices.compilation_cache import enable_compilation_cache

jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
enable_compilation_cache()
jax.jit(lambda x: x * 3 + 1).lower(1.0).compile()
"""


@pytest.mark.parametrize("damage", ["cut short", "killed before its time was written"])
def test_a_damaged_entry_is_replaced_by_the_next_run(tmp_path, damage):
    def hits():
        env = os.environ | {"JAXROT_CACHE": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=True)
        assert "Error reading" not in done.stderr
        return done.stdout.count("hit")

    assert [hits(), hits()] == [0, 1]
    (entry,) = (tmp_path / "compiled").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:-20])
    if damage != "cut short":
        next(entry.parent.glob("*-atime")).unlink()
    assert [hits(), hits()] == [0, 1]
