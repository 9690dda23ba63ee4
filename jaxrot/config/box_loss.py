"""The `loss` section."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxrot.config.parts import LossSection


def defaults() -> ConfigDict:
    """The box loss of any head. The options of the loss called NAME are under `loss.NAME`."""
    c = LossSection()
    # smooth_l1, l1, eas, constraint, rsdet, iou_smooth_l1, kfiou, gwd, kld, iou, giou, diou, ciou,
    # or a function or a dataclass of your own, as FILE.py:NAME or MODULE:NAME
    c.with_part("smooth_l1")
    c.weight = 1.0
    c.beta = 1.0  # where smooth L1 turns linear, in every loss that is built on it
    c.coder = "edge_swap"  # or "le90" or "opencv"; constraint and rsdet take the one that they need
    c.gates = _gates()
    c.eas = _eas()
    c.constraint = _constraint()
    # How an overlap x becomes a loss: "linear" is 1 − x, "log" is −ln x and "exp" is e^(1 − x) − 1.
    c.iou = ConfigDict({"transform": "linear"})
    c.kfiou = ConfigDict({"transform": "linear"})
    c.iou_smooth_l1 = ConfigDict({"transform": "log"})
    return c


def _gates() -> ConfigDict:
    c = ConfigDict()
    # "G0" to "G4": radii that shrink; "overlap": no loss above an IoU that rises from 0.5 to 0.75; "none";
    # "auto": G4 for the constraint loss and none for the others
    c.schedule = "auto"
    c.scale = 1.0  # multiplies the schedule's radii
    c.alpha = placeholder(float)  # a fixed radius for the centre gate, in input pixels; 0 leaves it open
    c.beta = placeholder(float)  # the same for the size gate
    return c


def _eas() -> ConfigDict:
    c = ConfigDict()
    c.gamma = 1 / 9
    c.gradient = "angle"  # what the IoU term trains: "angle", "full" (sides too), "none", or "factor" (it only scales)
    c.overlap = "gaussian"  # or "exact"
    c.continuous = False  # do not halve the IoU term where smooth L1 is quadratic
    return c


def _constraint() -> ConfigDict:
    c = ConfigDict()
    c.form = "decoupled_180"  # Eq. 9; or "decoupled_90" (Eq. 8), "coupled" (Eq. 5) or "unmodulated"
    c.penalty = "l1"  # or "mse", "huber", "log_cosh" or "quantile"
    c.delta = 1 / 9  # where the Huber penalty turns linear
    c.quantile = 0.5
    c.raw = False  # penalise errors in pixels, as the equations are printed, and not the coded ones
    return c
