"""Faults found in a dataset, collected so that the user sees them all at once."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError

logger = logging.getLogger(__name__)

SHOWN = 10  # in one message
_ALIKE = 3  # more errors of one kind are told as one, unless all the errors can be shown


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
    """The problems found so far, and the choices that were made in reading."""

    found: list[Problem] = field(default_factory=list)
    _notes: dict[str, dict[Path, None]] = field(default_factory=dict)  # each with the files that it is about
    _added: list["Problems"] = field(default_factory=list)

    def note(self, message: str, file: Path | None = None) -> None:
        self._notes.setdefault(message, {}).update({file: None} if file else {})

    def notes(self) -> list[str]:
        lines = []
        for message, files in self._notes.items():
            more = f" and {len(files) - _ALIKE:,} more" * (len(files) > _ALIKE)
            lines.append(f"{', '.join(map(str, list(files)[:_ALIKE]))}{more}: {message}" if files else message)
        return lines

    def add_once(self, other: "Problems") -> None:
        """Takes over what `other` has, unless that was the case with one of the last few."""
        if not any(other is added for added in self._added):
            self._added = [*self._added[-SHOWN:], other]
            self.found += other.found
            for message, files in other._notes.items():
                self._notes.setdefault(message, {}).update(files)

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

    def warnings(self, among: Collection[str] | None = None) -> list[str]:
        """The first problem of each kind that is not fatal, or only of the kinds `among` some."""
        return [
            f"{first}{f' ({len(others):,} more like this; the inspect report lists them.)' * bool(others)}"
            for first, *others in self.by_kind().values()
            if not first.fatal and (among is None or first.kind in among)
        ]

    def log_warnings(self) -> None:
        for warning in self.warnings():
            logger.warning("%s", warning)

    def raise_errors(self, rest: str = "The inspect command lists them all.") -> None:
        """Raises an InputError that lists the fatal problems, if there are any. `rest` says where all are."""
        groups = [fatal for group in self.by_kind().values() if (fatal := [each for each in group if each.fatal])]
        total = sum(map(len, groups))
        lines = [line for group in groups for line in (map(str, group) if total <= SHOWN else _summarise(group))]
        if total > SHOWN:
            lines[SHOWN:] = [f"{total:,} errors in all. {rest}"]
        if lines:
            raise InputError("\n".join(lines))


def _summarise(group: list[Problem]) -> list[str]:
    """Problems of one kind in a few lines: one for each message that many have, and one for the rest."""
    by_message = defaultdict(list)
    for problem in group:
        by_message[problem.message].append(problem)
    common = sorted((alike for alike in by_message.values() if len(alike) > _ALIKE), key=len, reverse=True)[:_ALIKE]
    told = {alike[0].message for alike in common}
    lines = []
    for alike in (*common, [problem for problem in group if problem.message not in told]):
        if len(alike) > _ALIKE:
            files = len({problem.file for problem in alike})
            lines.append(f"{alike[0]} ({len(alike) - 1:,} more like this, in {files:,} file{'s' * (files > 1)}.)")
        else:
            lines += map(str, alike)
    return lines
