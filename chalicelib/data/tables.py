"""Reads the Parquet tables in the blob store, for the API."""

import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from chalicelib.ports.blobs import BlobStore
from chalicelib.ports.table_reader import TableTooLargeError
lazy from chalicelib.data.duckdb.file_system import mount_parquet
lazy from chalicelib.data.duckdb.serialization import iterate_csv_chunks, iterate_json_rows

_MAX_PAGE_BYTES = 4_000_000
_MAX_CONCURRENT_READERS = 2
"""The limit for page reads and, separately, for CSV conversions.

Each may use all the memory that `open_reader` allows.
"""


class DuckDbTableReader:
    """A table reader that imports DuckDB on first use, because most processes never read a table."""

    def __init__(self, blobs: BlobStore, *, max_csv_bytes: int | None = None) -> None:
        self._blobs = blobs
        self._max_csv_bytes = max_csv_bytes
        self._page_semaphore = threading.Semaphore(_MAX_CONCURRENT_READERS)
        self._csv_semaphore = threading.Semaphore(_MAX_CONCURRENT_READERS)

    def read_rows(self, key: str, offset: int, limit: int) -> list[dict[str, Any]]:
        page: list[dict[str, Any]] = []
        size_bytes = 0
        with self._page_semaphore, self._blobs.open(key) as file, mount_parquet(file) as (connection, table):
            for row in iterate_json_rows(connection, f"FROM {table} LIMIT {limit:d} OFFSET {offset:d}"):
                size_bytes += len(json.dumps(json.dumps(row)))  # A Lambda response escapes the JSON a second time.
                if page and size_bytes > _MAX_PAGE_BYTES:
                    break
                page.append(row)
        return page

    def write_csv(self, key: str, csv_key: str) -> None:
        with self._csv_semaphore, tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            with self._blobs.open(key) as file, mount_parquet(file) as (connection, table), path.open("wb") as output:
                for chunk in iterate_csv_chunks(connection, f"FROM {table}"):
                    output.write(chunk)
                    if self._max_csv_bytes is not None and output.tell() > self._max_csv_bytes:
                        raise TableTooLargeError(
                            f"As CSV this datasource passes the limit of {self._max_csv_bytes / 10**6:g} MB; "
                            "download it as Parquet instead"
                        )
            self._blobs.put_file(csv_key, path)
