"""Statements that bind and return many rows in one SQLite step.

sqlite3 releases the GIL at every step and column, and with a busy event loop each reacquisition can take a whole switch
interval. Rows are therefore bound as one VALUES list and returned as one string.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched, chain
from sqlite3 import Connection
from typing import Any

ParameterRow = tuple[str | int | None, ...]
ResultRow = list[Any]

_MAX_ROW_COUNT = 2000
"""Keeps a statement under SQLite's limit of 32,766 variables, and a result of 300 KB bodies under its limit of 1 GB."""


def execute_batch(
    connection: Connection, statement: str, rows: Sequence[ParameterRow], *trailing_parameters: str | int
) -> list[str]:
    """Execute `statement` with each batch of `rows` in place of `{rows}`, and return the non-empty strings that it
    selects.
    """
    results: list[str] = []
    for batch in batched(rows, _MAX_ROW_COUNT):
        cursor = connection.execute(
            _expand_statement(statement, len(batch), len(batch[0])), [*chain(*batch), *trailing_parameters]
        )
        results += [text for (text,) in cursor.fetchall() if text]
    return results


@lru_cache(maxsize=128)
def _expand_statement(statement: str, row_count: int, column_count: int) -> str:
    return statement.format(rows="VALUES " + ",".join([f"({','.join('?' * column_count)})"] * row_count))


def select_rows(
    connection: Connection, statement: str, rows: Sequence[ParameterRow], *trailing_parameters: str | int
) -> list[ResultRow]:
    """Execute a `statement` that selects one JSON array of rows, and return those rows in unspecified order."""
    return [*json.loads(text) for text in execute_batch(connection, statement, rows, *trailing_parameters)]
