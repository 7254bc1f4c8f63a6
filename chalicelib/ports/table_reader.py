"""Reads the Parquet tables in the blob store."""

from typing import Any, Protocol


class TableTooLargeError(Exception):
    """The table is too large to convert. The message states the limit and recommends the Parquet file instead."""


class TableReader(Protocol):
    def read_rows(self, key: str, offset: int, limit: int) -> list[dict[str, Any]]:
        """Return up to `limit` rows from `offset` as lossless JSON values.

        If the rows would exceed 4 MB, return fewer, but at least one.
        """

    def write_csv(self, key: str, csv_key: str) -> None:
        """Store the table `key` as CSV under `csv_key`, escaped so that spreadsheets do not evaluate cells as
        formulas.
        """
