"""An fsspec file system through which DuckDB reads only the byte ranges that it needs from an open Parquet file."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, BinaryIO

import duckdb
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem  # type: ignore[import-untyped]

from chalicelib.data.duckdb.connection import READER_MEMORY_MIB, DuckDbConnection, build_parquet_source, open_reader
from chalicelib.ports.table_reader import TableTooLargeError


@contextmanager
def mount_parquet(file: BinaryIO) -> Iterator[tuple[DuckDbConnection, str]]:
    """Yield a DuckDB connection and the SQL table expression that reads `file`."""
    file_system = _SingleFileSystem(file)
    with open_reader() as connection:
        connection.register_filesystem(file_system)
        try:
            yield connection, build_parquet_source("mounted://table.parquet")
        except duckdb.OutOfMemoryException:
            raise TableTooLargeError(
                f"Its rows are too large to read within {READER_MEMORY_MIB} MiB of memory; "
                f"download it as Parquet instead"
            ) from None
        except duckdb.Error:
            # DuckDB wraps the read error, but callers detect a blob store outage by the exception type.
            if file_system.read_error:
                raise file_system.read_error from None
            raise


class _SingleFileSystem(AbstractFileSystem):  # type: ignore[misc]
    protocol = "mounted"
    cachable = False

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self._size_bytes = file.seek(0, os.SEEK_END)
        self._lock = threading.Lock()
        self.read_error: Exception | None = None

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self._size_bytes, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        with self._lock:
            try:
                self._file.seek(start)
                return self._file.read(end - start)
            except Exception as error:
                self.read_error = error
                raise

    def _open(self, path: str, **_: Any) -> Any:
        return AbstractBufferedFile(self, path, cache_type="none")
