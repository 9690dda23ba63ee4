"""CSV files whose text is still that text when a spreadsheet has opened them."""

import csv
import functools
import io
import re
from collections.abc import Iterable

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = re.compile(r" *[=+\-@\t\r]")
_VALUE = re.compile(rf"\s*(true|false|[$€£(.]?\d[\d\s.,/:%)-]*(e[+-]?\d+|[ap]m|{_MONTH})?|{_MONTH}[ /-]?\d+)\s*", re.I)
_SHOWN_AS_WRITTEN = re.compile(r"0|[1-9]\d{0,10}|[1-9]\d\d-\d+")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that would be run as a formula, or rewritten as a number or a date, gets an apostrophe before it."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return "\ufeff" + buffer.getvalue()  # Excel reads UTF-8 only after this mark.


@functools.lru_cache(1024)
def _as_text(cell: str) -> str:
    is_changed = _FORMULA.match(cell) or (_VALUE.fullmatch(cell) and not _SHOWN_AS_WRITTEN.fullmatch(cell))
    return f"'{cell}" if is_changed else cell
