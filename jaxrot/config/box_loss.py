"""The `loss` section."""

import dataclasses

from ml_collections import ConfigDict

from jaxrot.config.parts import LossSection
from jaxrot.config.settings import to_section


@dataclasses.dataclass(frozen=True)
class GatesConfig:
    # "G0" to "G4": radii that shrink; "overlap": no loss above an IoU that rises from 0.5 to 0.75; "none";
    # "auto": G4 for the constraint loss and none for the others
    schedule: str = "auto"
    scale: float = 1.0  # multiplies the schedule's radii
    alpha: float | None = None  # a fixed radius for the centre gate, in input pixels; 0 leaves it open
    beta: float | None = None  # the same for the size gate


@dataclasses.dataclass(frozen=True)
class EASConfig:
    gamma: float = 1 / 9
    gradient: str = "angle"  # what the IoU term trains: "angle", "full" (sides too), "none" or "factor" (it scales)
    overlap: str = "gaussian"  # or "exact"
    continuous: bool = False  # do not halve the IoU term where smooth L1 is quadratic


@dataclasses.dataclass(frozen=True)
class ConstraintConfig:
    form: str = "decoupled_180"  # Eq. 9; or "decoupled_90" (Eq. 8), "coupled" (Eq. 5) or "unmodulated"
    penalty: str = "l1"  # or "mse", "huber", "log_cosh" or "quantile"
    delta: float = 1 / 9  # where the Huber penalty turns linear
    quantile: float = 0.5
    raw: bool = False  # penalise errors in pixels, as the equations are printed, and not the coded ones


@dataclasses.dataclass(frozen=True)
class OverlapConfig:
    # How an overlap x becomes a loss: "linear" is 1 − x, "log" is −ln x and "exp" is e^(1 − x) − 1.
    transform: str = "linear"


@dataclasses.dataclass(frozen=True)
class BoxLossConfig:
    """The options of the shipped loss called NAME are under `loss.NAME`, and those of a user's under `loss.options`."""

    weight: float = 1.0
    beta: float = 1.0  # where smooth L1 turns linear, in every loss that is built on it
    coder: str = "edge_swap"  # or "le90", "opencv", "le135" or "oc"; constraint and rsdet take the one that they need
    gates: GatesConfig = GatesConfig()
    eas: EASConfig = EASConfig()
    constraint: ConstraintConfig = ConstraintConfig()
    iou: OverlapConfig = OverlapConfig()
    kfiou: OverlapConfig = OverlapConfig()
    iou_smooth_l1: OverlapConfig = OverlapConfig("log")


def defaults() -> ConfigDict:
    """The box loss of any head. Its `name` is a key of `losses.named.LOSSES`, FILE.py:NAME or MODULE:NAME."""
    return LossSection(to_section(BoxLossConfig())).with_part("smooth_l1")
