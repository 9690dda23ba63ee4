import pytest

from jaxrot.sweep.statistics import difference, steps_to_reach


@pytest.mark.parametrize(
    ("values", "baseline", "margin", "clear"),
    [  # Student's t at 97.5% is 2.776 for 4 degrees of freedom and 4.303 for 2.
        ([4.0, 5.0, 6.0], [1.0, 2.0, 3.0], 2.776 * (2 / 3) ** 0.5, True),
        ([3.0, 4.0, 5.0], [2.0] * 6, 4.303 * (1 / 3) ** 0.5, False),  # A pooled spread would call this one clear.
        ([3.0, 3.0], [1.0, 1.0], 0, True),
        ([1.0, 1.0], [1.0, 1.0], 0, False),
        ([9.0], [1.0, 1.1], None, False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_interval_is_welchs(values, baseline, margin, clear):
    found = difference(values, baseline)
    assert found.value == pytest.approx(sum(values) / len(values) - sum(baseline) / len(baseline))
    assert (found.margin, found.clear) == (margin and pytest.approx(margin, rel=1e-3), clear)


@pytest.mark.parametrize(("target", "steps"), [(0.1, 50), (0.2, 100), (0.5, 175), (0.7, 380), (0.81, None)])
def test_steps_count_to_the_first_crossing(target, steps):
    curve = [{"step": 100 * n, "ap50": ap50} for n, ap50 in enumerate([0.2, 0.6, 0.3, 0.8], start=1)]
    assert steps_to_reach(curve, target) == pytest.approx(steps)
