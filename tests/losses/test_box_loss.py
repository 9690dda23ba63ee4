"""Every loss as a detector calls it, against an independent reference and that reference's finite differences.

A reference is also given the unperturbed prediction, which it uses wherever the loss stops the gradient.
"""

import functools
import math
import re
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from data_pipeline.errors import InputError
from jaxrot.geometry import BoxCoder
from jaxrot.losses import build_box_loss
from jaxrot.losses.named import LOSSES
from tests.geometry.oracles import central_differences, polygon_iou
from tests.losses import references as ref

BETA, WEIGHT, COUNT = 0.6, 1.5, 16
STDS = np.array([0.1, 0.1, 0.2, 0.25, 0.5])
CODER = BoxCoder(stds=tuple(STDS.tolist()), project=False)


def decode(prior, deltas):
    dx, dy, dw, dh, turn = deltas * STDS
    x, y, w, h, angle = prior
    return np.array([x + dx * w, y + dy * h, w * math.exp(dw), h * math.exp(dh), angle + turn])


def sample():
    """Priors and targets that are le90 and OpenCV boxes at once, so that every coder gives the same deltas."""
    rng = np.random.default_rng(0)
    priors = rng.uniform([0, 0, 34, 14, 0.6], [50, 50, 44, 18, 0.9], (COUNT, 5))
    wanted = rng.uniform(-1, 1, (COUNT, 5))
    deltas = wanted + rng.normal(0, 0.7, (COUNT, 5))
    deltas[:4, 2:] += [-3.5, 3, 0]  # sides about swapped,
    deltas[2:6, 4] = wanted[2:6, 4] + [2.9, -2.7, 2.5, -3.0]  # and angles about a quarter turn off
    return priors, deltas, np.array([decode(*pair) for pair in zip(priors, wanted, strict=True)]), wanted


def printed(c, form, f):
    """Eq. 2 to 6 of the constraint paper."""
    swapped = np.log(c.pred[2:4] / c.target[[3, 2]]) / STDS[2:4]
    centre, size, across = f(c.d[:2]).sum(), f(c.d[2:4]).sum(), f(swapped).sum()
    angle, quarter, half = (f(c.d[4] - np.sign(c.d[4]) * turn / STDS[4]) for turn in (0, math.pi / 2, math.pi))
    forms = {
        "decoupled_180": size + (angle if abs(c.d[4] * STDS[4]) < math.pi / 2 else half),
        "decoupled_90": min(size, across) + min(angle, quarter),
        "coupled": min(size + angle, across + quarter),
        "unmodulated": size + angle,
    }
    return centre + forms[form]


def constraint(form="decoupled_180", f=np.abs, **options):
    settings = {"name": "constraint", "constraint": {"form": form, **options}, "gates": {"schedule": "none"}}
    return settings, lambda c: printed(c, form, f)


def eas(trained, iou=lambda *boxes: 3 * ref.kalman_iou(*boxes), angle=ref.eas, **options):
    def reference(c):
        pred = np.where(np.isin(range(5), trained), c.pred, c.fixed)
        return ref.smooth(c.d[:4], BETA).sum() + angle(c.d[4], iou(pred, c.target), BETA)

    return {"name": "eas", "eas": options}, reference


def iou_smooth_l1(c):
    size = -math.log(polygon_iou(c.fixed, c.target) + 1e-6)
    return ref.smooth(c.d, BETA).sum() * size / (ref.smooth(c.fixed_d, BETA).sum() + 1e-5)


def ciou(c):
    across = abs(math.sin(c.fixed[4] - c.target[4])) > 0.5**0.5
    pred, fixed = (box[[0, 1, 3, 2, 4]] + [0, 0, 0, 0, math.pi / 2] if across else box for box in (c.pred, c.fixed))
    return ref.ciou(pred, c.target, fixed)


CASES = {
    "smooth_l1": ({"name": "smooth_l1"}, lambda c: ref.smooth(c.d, BETA).sum()),
    "l1": ({"name": "l1"}, lambda c: np.abs(c.d).sum()),
    "eas": eas([4]),
    "eas full": eas([2, 3, 4], gradient="full"),
    "eas none": eas([], gradient="none"),
    "eas exact": eas([4], polygon_iou, overlap="exact"),
    "eas factor": eas([], angle=lambda d, x, b: ref.smooth(d, b) * (1 - math.log(1e-6 + x) / 9), gradient="factor"),
    "eas continuous": eas([4], angle=lambda d, x, b: ref.smooth(d, b) - math.log(1e-6 + x) / 9, continuous=True),
    "constraint": constraint(),
    "constraint 90": constraint("decoupled_90"),
    "constraint coupled": constraint("coupled"),
    "constraint mse": constraint("unmodulated", np.square, penalty="mse"),
    "constraint huber": constraint(f=lambda d: ref.smooth(d, 0.4), penalty="huber", delta=0.4),
    "constraint log_cosh": constraint(f=lambda d: np.log(np.cosh(d)), penalty="log_cosh"),
    "constraint quantile": constraint(f=lambda d: np.maximum(-0.8 * d, 0.2 * d), penalty="quantile", quantile=0.8),
    "constraint raw": (constraint(raw=True)[0], lambda c: np.abs(c.pred - c.target).sum()),
    "rsdet": ({"name": "rsdet"}, lambda c: printed(c, "coupled", lambda d: ref.smooth(d, BETA))),
    "iou_smooth_l1": ({"name": "iou_smooth_l1"}, iou_smooth_l1),
    "kfiou": (
        {"name": "kfiou", "kfiou": {"transform": "exp"}},
        lambda c: ref.smooth(c.d[:2], BETA).sum() + math.exp(1 - ref.kalman_iou(c.pred, c.target)) - 1,
    ),
    "gwd": ({"name": "gwd"}, lambda c: ref.gwd(c.pred, c.target)),
    "kld": ({"name": "kld"}, lambda c: ref.kld(c.pred, c.target)),
    "iou": ({"name": "iou"}, lambda c: 1 - polygon_iou(c.pred, c.target)),
    "giou": ({"name": "giou"}, lambda c: ref.giou(c.pred, c.target)),
    "diou": ({"name": "diou"}, lambda c: ref.diou(c.pred, c.target)),
    "ciou": ({"name": "ciou"}, ciou),
}


@functools.cache
def compiled(case):
    """(priors, deltas, boxes, positive) -> losses, gradients in the deltas, diagnostics."""
    loss = build_box_loss(**CASES[case][0], beta=BETA, weight=WEIGHT)

    def run(priors, deltas, boxes, positive):
        values, pull, flags = jax.vjp(
            lambda d: loss(loss.coder(CODER), priors, d, boxes, positive, 0), deltas, has_aux=True
        )
        return values, pull(np.ones(COUNT, np.float32))[0], flags

    return jax.jit(run)


def test_every_named_loss_has_a_case():
    assert set(LOSSES) <= set(CASES)


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient_match_the_reference(case):
    priors, deltas, boxes, wanted = sample()

    def reference(moved):
        cases = (
            SimpleNamespace(d=m - w, fixed_d=d - w, pred=decode(p, m), fixed=decode(p, d), target=box)
            for p, m, d, w, box in zip(priors, moved, deltas, wanted, boxes, strict=True)
        )
        return WEIGHT * np.array([CASES[case][1](c) for c in cases])

    values, gradients, _ = compiled(case)(priors, deltas, boxes, np.ones(COUNT, bool))
    np.testing.assert_allclose(values, reference(deltas), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(gradients, central_differences(reference, deltas, 1e-4), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("case", CASES)
def test_junk_where_not_positive_changes_nothing(case):
    priors, deltas, boxes, _ = sample()
    positive = np.arange(COUNT) % 2 == 0
    clean = compiled(case)(priors, deltas, boxes, positive)
    for array in (priors, deltas, boxes):
        array[~positive] = np.resize([np.nan, np.inf, 0, -1e30], COUNT // 2)[:, None]
    for found, expected in zip(
        *map(jax.tree.leaves, (compiled(case)(priors, deltas, boxes, positive), clean)), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
        assert not np.asarray(found)[~positive].any()


@pytest.mark.parametrize("case", CASES)
def test_degenerate_boxes_have_finite_losses_and_gradients(case):
    priors, deltas, boxes, _ = sample()
    boxes[0, 2:4], boxes[1, 3], priors[2, 2:4], boxes[3, 2:4] = 0, 0, 0, (1e4, 1e-4)
    boxes[4:8], deltas[4:8] = priors[4:8], 0  # exact: as it is, a square, upright, and a point
    priors[5, 2:4] = boxes[5, 2:4] = 9
    priors[6, 4] = boxes[6, 4] = priors[7, 2:4] = boxes[7, 2:4] = 0
    deltas[8], deltas[9], boxes[10, :2], priors[11, 3], priors[12, 2:4] = 1e3, -1e3, 1e5, 0, (1e4, 0)
    values, gradients, _ = compiled(case)(priors, deltas, boxes, np.ones(COUNT, bool))
    assert np.isfinite(values).all() and np.isfinite(gradients).all()


def test_eas_read_literally_trains_exactly_as_smooth_l1():
    arguments = (*sample()[:3], np.ones(COUNT, bool))
    literal, plain, default = (np.asarray(compiled(case)(*arguments)[1]) for case in ("eas none", "smooth_l1", "eas"))
    np.testing.assert_allclose(literal, plain, atol=1e-7)
    np.testing.assert_allclose(default[:, :4], plain[:, :4], atol=1e-7)
    assert np.abs(default - plain)[:, 4].max() > 0.01


def test_each_loss_declares_its_coder():
    def convention(**settings):
        coder = build_box_loss(**settings).coder(CODER)
        assert coder.stds == CODER.stds
        return None if coder.edge_swap else coder.convention

    assert convention(name="eas") is None
    assert convention(name="l1", coder="opencv") == convention(name="rsdet") == "opencv"
    assert convention(name="constraint", coder="opencv") == "le90"
    assert convention(name="constraint", constraint={"form": "decoupled_90"}) == "opencv"
    assert len({build_box_loss(name="eas"), build_box_loss(name="eas")}) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "smoothl1"}, "loss.name is 'smoothl1'.*smooth_l1"),
        ({"weight": -1.0}, "loss.weight"),
        ({"name": "eas", "eas": {"gradient": "theta"}}, "loss.eas.gradient.*angle"),
        ({"name": "constraint", "constraint": {"form": "90"}}, "decoupled_90"),
        ({"name": "constraint", "constraint": {"quantile": 2.0}}, "between 0 and 1"),
        ({"gates": {"schedule": "G5"}}, "G4"),
        ({"gates": {"alpha": -1.0}}, "loss.gates.alpha"),
        ({"name": "kld", "gates": {"alpha": 2.0}}, "no separate centre and size terms"),
        ({"name": "no_such_file.py:f"}, "no_such_file.py"),
        ({"name": "no_such_module:f"}, "No module named"),
        ({"name": "math:no_such_function"}, "has no function"),
    ],
)
def test_wrong_settings_name_the_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        build_box_loss(**settings).check()


def test_the_documented_loss_of_ones_own_trains_and_is_not_needed_to_predict(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    file = tmp_path / "my_loss.py"
    file.write_text(re.search(r"```python\n(# my_loss.py.*?)```", page, re.S)[1], encoding="utf-8")
    name = f"{file}:{re.search(r'loss.name=my_loss.py:([a-z_]+)', page)[1]}"
    loss = build_box_loss(name=name)
    prior = np.float32([0, 0, 8, 2, 0])
    value = jax.jit(jax.value_and_grad(lambda d: loss(loss.coder(BoxCoder()), prior, d, prior, True, 0.0)[0]))
    found, gradient = value(np.float32([0.5, 0, 0, 0, 0]))  # every corner is 4 pixels off, and √area is 4
    assert found == pytest.approx(1) and gradient[0] == pytest.approx(2)

    (wrong := tmp_path / "wrong.py").write_text("def loss(pairs):\n    return pairs.residual\n")
    with pytest.raises(InputError, match="one value per box"):
        build_box_loss(name=f"{wrong}:loss").check()
    assert build_box_loss(name="absent.py:loss").coder(CODER) == CODER
