"""The constraint mechanism: an error that is already small costs nothing, and "small" tightens as training goes on."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.losses.choices import check_choice
from jaxrot.losses.pairs import Parts

RADII = {  # the paper's Table 5: α = β in input pixels, over six equal parts of training
    "G0": (1, 1, 1, 1, 1, 1),
    "G1": (2, 2, 2, 1, 1, 1),
    "G2": (3, 3, 2, 2, 1, 1),
    "G3": (4, 4, 3, 3, 2, 1),
    "G4": (5, 4, 3, 2, 1, 0),
}
OVERLAPS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75)  # its Table 1


def centre_error(pred: jax.Array, target: jax.Array) -> jax.Array:
    """The distance between the centres of boxes [..., 5] -> [...]."""
    return jnp.linalg.norm(pred[..., :2] - target[..., :2], axis=-1)


def size_error(pred: jax.Array, target: jax.Array, swapped: jax.Array | bool) -> jax.Array:
    """The distance between the (w, h) of boxes [..., 5] -> [...], with the target's exchanged where `swapped`."""
    return jnp.linalg.norm(pred[..., 2:4] - geometry.swap_sides(target, jnp.asarray(swapped))[..., 2:4], axis=-1)


def close_gates(
    parts: Parts, pred: jax.Array, target: jax.Array, alpha: jax.Array | float, beta: jax.Array | float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Eq. 7: the loss without the terms whose error is within its radius, and where each of the two gates closed."""
    centre_closed, size_closed = centre_error(pred, target) <= alpha, size_error(pred, target, parts.swapped) <= beta
    loss = jnp.where(centre_closed, 0, parts.centre) + jnp.where(size_closed, 0, parts.size) + parts.angle
    return loss, centre_closed, size_closed


@dataclasses.dataclass(frozen=True)
class Gates:
    """Each field holds a value for each equal part of training, or is empty where there is no such gate."""

    alphas: tuple[float, ...] = ()
    betas: tuple[float, ...] = ()
    overlaps: tuple[float, ...] = ()

    @classmethod
    def from_options(cls, schedule: str, scale: float, alpha: float | None, beta: float | None) -> "Gates":
        """From the fields of `config.loss.gates`. A fixed radius replaces the schedule's."""
        check_choice("loss.gates.schedule", schedule, ("auto", "none", *RADII, "overlap"))
        for key, value in (("scale", scale), ("alpha", alpha), ("beta", beta)):
            if value is not None and not value >= 0:
                raise InputError(f"loss.gates.{key} is {value}. Set it to 0 or more.")
        radii = tuple(scale * radius for radius in RADII.get(schedule, ()))
        alphas, betas = (radii if fixed is None else (fixed,) for fixed in (alpha, beta))
        return cls(
            alphas if any(alphas) else (), betas if any(betas) else (), OVERLAPS if schedule == "overlap" else ()
        )

    def __call__(
        self, loss: jax.Array | Parts, pred: jax.Array, target: jax.Array, progress: jax.Array | float
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The gated loss [...] of boxes [..., 5], and where each gate closed [...]."""
        closed = {}
        if self.alphas or self.betas:
            if not isinstance(loss, Parts):
                raise InputError(
                    "This loss.name has no separate centre and size terms for the gates to close. Unset "
                    "loss.gates.alpha and loss.gates.beta, and set loss.gates.schedule to 'none' or 'overlap'."
                )
            radii = (_at(values or (-1.0,), progress) for values in (self.alphas, self.betas))
            loss, closed["centre_gate_closed"], closed["size_gate_closed"] = close_gates(loss, pred, target, *radii)
        elif isinstance(loss, Parts):
            loss = loss.total
        if self.overlaps:
            closed["overlap_gate_closed"] = geometry.iou(lax.stop_gradient(pred), target) > _at(self.overlaps, progress)
            loss = jnp.where(closed["overlap_gate_closed"], 0, loss)
        return loss, closed


def _at(values: tuple[float, ...], progress: jax.Array | float) -> jax.Array:
    part = jnp.floor(progress * len(values) + 1e-6).astype(jnp.int32)  # step / steps may round to just under a sixth
    return jnp.asarray(values, jnp.float32)[jnp.clip(part, 0, len(values) - 1)]
