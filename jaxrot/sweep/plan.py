"""From a sweep's file and the command line to the runs, each with its config and its folder."""

import copy
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import apply_overrides, call_in_file, find_file, load_config, split_variant
from jaxrot.config.settings import flatten
from jaxrot.sweep.definition import Row, Sweep

MAX_RUNS = 10_000
_FOLDER_LENGTH = 60  # characters, so at most 240 bytes
_ADVICE = "A sweep's file defines get_sweep(), which returns a jaxrot.sweep.Sweep. docs/training.md has an example."


@dataclass(frozen=True)
class Run:
    """One row with one seed."""

    row: Row
    config: ConfigDict
    chosen: frozenset[str]  # the keys that were overridden
    workdir: Workdir

    def __str__(self) -> str:
        return f"{self.row.name}, seed {self.config.seed}"


def load_sweep(spec: str, base: str | None = None, seeds: Sequence[int] | None = None) -> tuple[Sweep, str]:
    """The sweep in `FILE[:VARIANT]`, and its name. `base`, `seeds` and the variant replace the file's own."""
    file, variant = split_variant(spec)
    path = find_file(file, "ablations", "sweep")
    sweep = call_in_file(path, "get_sweep", advice=_ADVICE)
    if not isinstance(sweep, Sweep):
        raise InputError(f"{path}: get_sweep() returned {type(sweep).__name__}.\n{_ADVICE}")
    name = "-".join(filter(None, [path.stem, base and folder_name(Path(base).name.replace(".py", "")), variant]))

    def located(own: str) -> str:
        return str(path.parent / own) if (path.parent / split_variant(own)[0]).is_file() else own

    def varied(spec: str) -> str:
        return f"{split_variant(spec)[0]}:{variant}" if variant else spec

    # What is no row is refused when the runs are planned.
    rows = [replace(r, base=varied(located(r.base))) if isinstance(r, Row) and r.base else r for r in sweep.rows]
    base = varied(located(sweep.base) if base is None else base)
    return replace(sweep, base=base, rows=rows, seeds=sweep.seeds if seeds is None else seeds), name


def plan_runs(sweep: Sweep, root: Path, overrides: Sequence[str] = ()) -> list[Run]:
    """Every row with the first seed, then every row with the next: a sweep that is stopped early still compares all.

    `overrides` come last, in every row.
    """
    _check(sweep)
    rows: list[tuple[Row, ConfigDict, frozenset[str]]] = []
    seen: dict[str, str] = {}
    for row in sweep.rows:
        try:
            given = [*_words(sweep.overrides), *_words(row.overrides), *overrides]
            config, _ = load_config(row.base or sweep.base, given)
        except InputError as error:
            raise InputError(f"In the row {row.name!r}: {error}") from error
        chosen = frozenset(override.partition("=")[0] for override in given)
        if "seed" in chosen:
            raise InputError("A sweep sets the config's seed itself. Give --seeds=0,1,2, or `seeds` in its file.")
        if (twin := seen.setdefault(repr(flatten(config)), row.name)) != row.name:
            raise InputError(f"The rows {twin!r} and {row.name!r} have the same config. Change or remove one of them.")
        rows.append((row, config, chosen))

    runs = []
    for seed in sweep.seeds:
        for row, config, chosen in rows:
            config = copy.deepcopy(config)
            apply_overrides(config, [f"seed={seed}"])
            runs.append(Run(row, config, chosen, Workdir(root / folder_name(row.name) / f"seed-{config.seed}")))
    return runs


def folder_name(name: str) -> str:
    """ "+ SA³ + EAS" -> "sa3-eas"."""
    return "-".join(re.findall(r"\w+", unicodedata.normalize("NFKC", name).casefold()))[:_FOLDER_LENGTH]


def _words(overrides: str) -> list[str]:
    if not isinstance(overrides, str):
        raise InputError(f'the overrides are {overrides!r}. Write them as one text: "KEY=VALUE KEY=VALUE".')
    try:
        return [word.removeprefix("--config.") for word in shlex.split(overrides)]
    except ValueError as error:
        raise InputError(f"{error} in the overrides {overrides!r}.") from error


def _check(sweep: Sweep) -> None:
    if not all(isinstance(row, Row) for row in sweep.rows) or not isinstance(sweep.seeds, Sequence):
        raise InputError(f"A sweep's rows are a list of jaxrot.sweep.Row, and its seeds a list of numbers.\n{_ADVICE}")
    count = len(sweep.rows) * len(sweep.seeds)
    if not 0 < count <= MAX_RUNS:
        raise InputError(f"The sweep's rows and seeds make {count:,} runs. It takes from 1 to {MAX_RUNS:,}.")
    if len(set(sweep.seeds)) < len(sweep.seeds):
        raise InputError(f"The seeds {list(sweep.seeds)} repeat, which would understate the spread. Give each once.")
    if sweep.target_ap50 is not None and not 0 < sweep.target_ap50 <= 1:
        raise InputError(f"The target AP50 is {sweep.target_ap50}. Give one above 0 and up to 1, such as 0.6.")
    names, folders = [row.name for row in sweep.rows], [folder_name(row.name) for row in sweep.rows]
    for row, folder in zip(sweep.rows, folders, strict=True):
        if not folder or folders.count(folder) > 1:
            raise InputError(
                f"The row {row.name!r} gets no folder of its own: rows must differ in the first {_FOLDER_LENGTH} "
                "letters and digits of their names. Rename it."
            )
        if row.against and row.against not in names:
            raise InputError(f"The row {row.name!r} is compared against {row.against!r}, which is not among {names}.")
