"""Writes CSV with formula escaping, so that a spreadsheet treats every cell as text."""

import csv
import io
from collections.abc import Iterable

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    # Every cell is quoted, because a spreadsheet that uses semicolons as separators would otherwise split a cell.
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_PREFIXES) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if is_formula else value
