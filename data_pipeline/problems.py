"""Faults found in a dataset, collected so that the user sees them all at once."""

from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError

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

    def raise_errors(self) -> None:
        """Raises an InputError that lists the first fatal problems, if there are any."""
        errors = [str(problem) for problem in self.found if problem.fatal]
        if len(errors) > SHOWN:
            errors[SHOWN:] = [f"... and {len(errors) - SHOWN:,} more. The inspect command lists them all."]
        if errors:
            raise InputError("\n".join(errors))
