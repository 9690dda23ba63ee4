"""The one interface between the detectors and the box losses."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config import user_code
from jaxrot.config.box_loss import defaults
from jaxrot.config.parts import LOSS
from jaxrot.config.settings import from_section
from jaxrot.geometry import BoxCoder, Coder
from jaxrot.geometry.arrays import Values, as_floats
from jaxrot.geometry.coders import CONVENTIONS
from jaxrot.losses.choices import check_choice
from jaxrot.losses.constraint import FORMS
from jaxrot.losses.gates import Gates
from jaxrot.losses.named import LOSSES, SIDE_BLIND
from jaxrot.losses.pairs import BoxPairs, Parts

_UNIT_BOX = (0.0, 0.0, 1.0, 1.0, 0.0)
_SLENDER = 1.5  # the aspect ratio from which a box has a direction to get wrong


@dataclasses.dataclass(frozen=True)
class BoxLoss:
    """A loss with its options, gates and weight. Make one with `build_box_loss`."""

    name: str
    weight: float
    beta: float
    options: tuple[tuple[str, Any], ...]
    convention: str
    gates: Gates

    def coder(self, default: BoxCoder) -> BoxCoder:
        """The coder that this loss needs: the detector's own, with its edge swap off if the loss has a convention."""
        if self.convention == "edge_swap":
            return default
        return dataclasses.replace(default, edge_swap=False, convention=self.convention)

    @property
    def side_blind(self) -> bool:
        """Whether a prediction may name its sides either way, so that they mean nothing without its own angle."""
        return self.name in SIDE_BLIND or dict(self.options).get("form") in ("decoupled_90", "coupled")

    def check(self) -> None:
        """Traces the loss, so that a wrong option or a missing function of the user's stops a run before it starts."""
        box = jnp.zeros((2, 5))
        jax.eval_shape(lambda: self(self.coder(BoxCoder()), box, box, box, jnp.ones(2, bool), 0.0))

    def __call__(
        self, coder: Coder, priors: Values, deltas: Values, boxes: Values, positive: Values, progress: Values
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The weighted loss [...] of `deltas` from `priors` against `boxes`, all [..., 5], and diagnostics [...].

        Where `positive` [...] is false, all of them and their gradients are 0, whatever the inputs hold there.
        A diagnostic is 0 or 1: its mean over the positives is the figure to log.
        """
        positive = jnp.asarray(positive, bool)
        priors, boxes = (
            lax.stop_gradient(jnp.where(positive[..., None], as_floats(array, 5), jnp.array(_UNIT_BOX)))
            for array in (priors, boxes)
        )
        deltas = jnp.where(positive[..., None], as_floats(deltas, 5), 0)
        pred, target = coder.move(priors, deltas), coder.match(priors, boxes)
        pairs = BoxPairs(pred, target, deltas, coder.encode(priors, boxes), coder.align(priors), coder, progress)
        loss, flags = self.gates(self._evaluate(pairs), pred, target, progress)
        if self.convention != "edge_swap":
            flags["quarter_turn_errors"] = _lies_across(pred, target)
        diagnostics = {name: (flag & positive).astype(loss.dtype) for name, flag in flags.items()}
        return jnp.where(positive, self.weight * loss, 0), diagnostics

    def _evaluate(self, pairs: BoxPairs) -> jax.Array | Parts:
        if self.name in LOSSES:
            return LOSSES[self.name](pairs, self.beta, **dict(self.options))
        # Loaded only here, so that predicting needs no copy of the user's loss and never runs it.
        named = user_code.load(self.name, LOSS.key).value
        if isinstance(named, type):
            named = from_section(LOSS.defaults(self.name), ConfigDict(dict(self.options)))
        loss = named(pairs)
        shape = getattr(loss.total if isinstance(loss, Parts) else loss, "shape", None)
        if shape != pairs.pred.shape[:-1]:
            raise InputError(
                f"{self.name} returned the shape {shape} for boxes of shape {pairs.pred.shape}. "
                "Return one value per box: sum over the last axis, and over no other."
            )
        return loss


def build_box_loss(**settings: Any) -> BoxLoss:
    """The loss that the fields of `config.loss` describe. Those left out take their defaults."""
    c = defaults().lock()
    name, own = settings.pop("name", c.name), settings.pop(LOSS.base.section, {})
    c.update(ConfigDict(settings).to_dict())
    if not user_code.is_reference(name):
        check_choice("loss.name", name, (*LOSSES, "FILE.py:NAME", "MODULE:NAME"))
    check_choice("loss.coder", c.coder, ("edge_swap", *CONVENTIONS))
    for key in ("weight", "beta", "eas.gamma", "constraint.delta"):
        if not 0 <= c[key] < math.inf:
            raise InputError(f"loss.{key} is {c[key]}. Set it to 0 or more.")

    form = {"constraint": c.constraint.form, "rsdet": "coupled"}.get(name, "unmodulated")
    if name == "constraint" and c.gates.schedule == "auto":
        c.gates.schedule = "G4"
    options = tuple(dict(c).get(name, own).items())
    loss = BoxLoss(name, c.weight, c.beta, options, FORMS.get(form) or c.coder, Gates.from_options(**c.gates))
    if name in LOSSES:
        loss.check()
    return loss


def _lies_across(pred: jax.Array, target: jax.Array) -> jax.Array:
    """Whether the target is slender, and the prediction's long axis is over 45° from its own."""
    pred, target = geometry.to_le90(pred), geometry.to_le90(target)
    turn = geometry.wrap_angle(pred[..., 4] - target[..., 4])
    return (target[..., 2] >= _SLENDER * target[..., 3]) & (jnp.abs(turn) > math.pi / 4)
