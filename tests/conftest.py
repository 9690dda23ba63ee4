import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Tests spend their time compiling, not computing. Commands that they start inherit this.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps tile stores and compiled programs out of the user's own cache."""
    os.environ.setdefault("JAXROT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=["cpu forms", "gpu forms"])
def target(request):
    """Runs a test in each target's forms of the operations, on whatever device there is."""
    import jax

    from jaxrot.target import CPU, GPU, targeting

    with targeting(CPU if request.param == "cpu forms" else GPU), jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real DOTA and HRSC2016 samples, which cannot be redistributed."""
    if not os.environ.get("JAXROT_TEST_DATA"):
        pytest.skip("JAXROT_TEST_DATA does not name a folder of real data")
    return Path(os.environ["JAXROT_TEST_DATA"])


@pytest.fixture(scope="module")
def optimised():
    """Compiles as users do, with all of XLA's optimisations. Commands that a test starts do not inherit this."""
    import jax

    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
    yield
    jax.config.update("jax_disable_most_optimizations", before)
