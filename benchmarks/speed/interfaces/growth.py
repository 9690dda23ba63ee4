"""The tables of `python -m benchmarks.speed.interfaces`."""

from typing import NamedTuple

from benchmarks.speed.timing import format_seconds, verdict
from jaxrot.reports.table import markdown_table


class Target(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool = True


class Growth(NamedTuple):
    """One piece of work at a small size, the usual one and ten times that."""

    work: str
    unit: str
    sizes: list[int]
    seconds: list[float]
    megabytes: list[float]
    power: int = 1  # the job itself grows as the size to this power


def three_sizes(usual: int) -> list[int]:
    return [max(usual // 10, 1), usual, 10 * usual]


def format_targets(rows: list[Target]) -> str:
    return markdown_table(
        ["Work", "Measured", "Target", "Met"], ((*row[:3], verdict(row.met) if row.target else "") for row in rows)
    )


def format_growth(rows: list[Growth]) -> str:
    def cells(row: Growth) -> list[str]:
        sizes = " / ".join(f"{size:,}" for size in row.sizes)
        costs = [f"{format_seconds(s)}, {mb:,.1f} MB" for s, mb in zip(row.seconds, row.megabytes, strict=True)]
        factors = [f"{values[2] / max(values[1], 1e-9):.1f}×" for values in (row.seconds, row.megabytes)]
        return [row.work, f"{sizes} {row.unit}", *costs, *factors, f"{(row.sizes[2] / row.sizes[1]) ** row.power:.0f}×"]

    header = ["Work", "Sizes", "Small", "Usual", "Ten times", "Time grows", "Memory grows", "The job grows"]
    return markdown_table(header, map(cells, rows))
