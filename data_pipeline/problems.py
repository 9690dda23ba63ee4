"""Faults found in a dataset, collected so that the user sees them all at once."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError

logger = logging.getLogger(__name__)

SHOWN = 10  # in one message


@dataclass(frozen=True)
class Problem:
    """One fault. The message says what is wrong and how to mend it."""

    kind: str  # a few words, shared by problems of the same sort
    file: Path
    line: int | None
    message: str
    fatal: bool  # training does not start

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.message}"


@dataclass
class Problems:
    """The problems found so far."""

    found: list[Problem] = field(default_factory=list)

    def error(self, kind: str, file: Path, line: int | None, message: str) -> None:
        self.found.append(Problem(kind, file, line, message, fatal=True))

    def warning(self, kind: str, file: Path, line: int | None, message: str) -> None:
        self.found.append(Problem(kind, file, line, message, fatal=False))

    def by_kind(self) -> dict[str, list[Problem]]:
        """Each problem once, grouped by kind with the fatal kinds first, in the order of files and lines."""
        groups: dict[str, list[Problem]] = {}
        for problem in sorted(dict.fromkeys(self.found), key=lambda p: (not p.fatal, p.file, p.line or 0)):
            groups.setdefault(problem.kind, []).append(problem)
        return groups

    def log_warnings(self) -> None:
        """Logs the first problem of each kind that is not fatal."""
        for first, *others in self.by_kind().values():
            if not first.fatal:
                more = f" ({len(others):,} more like this; the inspect report lists them.)" if others else ""
                logger.warning("%s%s", first, more)

    def raise_errors(self, rest: str = "The inspect command lists them all.") -> None:
        """Raises an InputError that lists the first fatal problems, if there are any. `rest` says where all are."""
        errors = [str(problem) for group in self.by_kind().values() for problem in group if problem.fatal]
        if len(errors) > SHOWN:
            errors[SHOWN:] = [f"... and {len(errors) - SHOWN:,} more. {rest}"]
        if errors:
            raise InputError("\n".join(errors))
