"""What a sweep's file returns from `get_sweep()`."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    name: str
    overrides: str = ""  # "KEY=VALUE KEY=VALUE", split as a shell would
    against: str = ""  # the row that it is compared with; by default the first
    published: str = ""  # somebody else's figure, shown beside ours
    base: str = ""  # the config that it changes, if not the sweep's


@dataclass(frozen=True)
class Sweep:
    """Every row is `base` with the shared `overrides`, then its own."""

    title: str
    base: str  # FILE[:VARIANT], as --config takes it
    rows: Sequence[Row]
    overrides: str = ""
    seeds: Sequence[int] = (0, 1, 2)
    target_ap50: float | None = None  # also report the steps until validation first reaches this
    published: str = ""  # where the rows' published figures come from, and what they measure
