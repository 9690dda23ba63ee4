"""What `--compile-only` found, as Markdown."""

import collections
from collections.abc import Iterator

from benchmarks.speed.timing import Result, format_seconds
from jaxrot.reports.table import markdown_table

_SORTS = 3  # the largest that are listed


def sections(results: dict[str, Result]) -> Iterator[str]:
    """A table of the programs, then each one's loops and collectives."""
    header = ["Program", "JAX", "Tiles", "Kernels outside loops", "Largest sorts", "Planned memory a GPU", "Compiling"]
    yield markdown_table(header, (_row(name, found) for name, found in results.items()))
    for name, found in results.items():
        if loops := found["loops"]:
            rows = [(f"`{each['scope']}`", each["trips"] or "by the data", each["kernels"]) for each in loops]
            yield markdown_table([f"Loops: {name}", "Trips", "Kernels a trip"], rows)
        sizes = collections.defaultdict(list)
        for each in found["collectives"]:
            sizes[each["operation"], ", ".join(each["types"]), "yes" if each["in_loop"] else "no"].append(
                each["values"]
            )
        rows = [(*kind, len(values), f"{sum(values):,}") for kind, values in sizes.items()]
        header = [f"Collectives: {name}", "Types", "In a loop", "Count", "Values"]
        yield markdown_table(header, rows) if rows else f"{name} has no collective."


def _row(name: str, found: Result) -> tuple:
    sorts = ", ".join(dict.fromkeys(map(str, found["sorts"][:_SORTS]))) or "none"
    memory, seconds = f"{found['bytes'] / 1e9:.2f} GB", f"{format_seconds(found['seconds'])} of CPU"
    return name, found["jax"], found["tiles"], f"{found['kernels']:,}", sorts, memory, seconds
