import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from jaxrot.sweep.statistics import difference, steps_to_reach


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(2, 6))
def test_the_interval_is_welchs(seed, first, second):
    random = np.random.default_rng(seed)
    values, baseline = random.normal(2, 1, first), random.normal(0, 0.3, second)
    found, test = difference(values, baseline), ttest_ind(values, baseline, equal_var=False)
    np.testing.assert_allclose([found.value - found.margin, found.value + found.margin], test.confidence_interval())
    assert found.clear == (test.pvalue < 0.05)


def test_one_seed_or_equal_values_show_nothing():
    assert not difference([9.0], [1.0, 1.1]).clear
    assert difference([1.0, 1.0], [1.0, 1.0]) == (0, 0) and not difference([1.0, 1.0], [1.0, 1.0]).clear


@pytest.mark.parametrize(("target", "steps"), [(0.1, 50), (0.2, 100), (0.5, 175), (0.7, 380), (0.81, None)])
def test_steps_count_to_the_first_crossing(target, steps):
    curve = [{"step": 100 * n, "ap50": ap50} for n, ap50 in enumerate([0.2, 0.6, 0.3, 0.8], start=1)]
    assert steps_to_reach(curve, target) == pytest.approx(steps)
