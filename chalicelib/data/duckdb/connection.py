"""Opens DuckDB with machine-independent settings, and reads and writes Parquet files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from chalicelib.data.duckdb.quoting import quote_literal
from chalicelib.data.errors import DataTaskError, collapse_whitespace
from chalicelib.domain.data.task_specs import Column, TableMetadata

DuckDbConnection = duckdb.DuckDBPyConnection

READER_MEMORY_MIB = 256

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}
# The row group size bounds a writer's memory and the download for one page of rows.
_PARQUET_OPTIONS = "FORMAT parquet, ROW_GROUP_SIZE_BYTES '16MB', USE_TMP_FILE false"


@contextmanager
def open_duckdb(spill_directory: Path | None, **settings: Any) -> Iterator[DuckDbConnection]:
    with duckdb.connect(config={**_SETTINGS, "temp_directory": str(spill_directory or ""), **settings}) as connection:
        connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
        yield connection


def open_reader() -> AbstractContextManager[DuckDbConnection]:
    """Open a small connection for row-by-row reads. Python is the bottleneck there, so read-ahead is disabled."""
    return open_duckdb(
        None, threads=1, memory_limit=f"{READER_MEMORY_MIB}MiB", enable_external_file_cache=False, read_ahead_depth=0
    )


def fetch_row(connection: DuckDbConnection, sql: str, parameters: object = None) -> tuple[Any, ...]:
    return connection.execute(sql, parameters).fetchall()[0]


def build_parquet_source(*files: Path | str) -> str:
    # With Hive partitioning, a directory named "a=b" would add a column.
    return f"read_parquet([{', '.join(map(quote_literal, files))}], hive_partitioning = false)"


def write_parquet(
    connection: DuckDbConnection, query: str, file: Path, parameters: Mapping[str, str | None] | None = None
) -> None:
    connection.execute(f"COPY ({query}) TO {quote_literal(file)} ({_PARQUET_OPTIONS})", parameters)


def describe_parquet(connection: DuckDbConnection, file: Path) -> TableMetadata:
    columns = connection.execute(f"DESCRIBE FROM {build_parquet_source(file)}").fetchall()
    (row_count,) = fetch_row(connection, f"SELECT count(*) FROM {build_parquet_source(file)}")
    return TableMetadata(
        row_count=row_count,
        size_bytes=file.stat().st_size,
        columns=[Column(name=column[0], type=column[1]) for column in columns],
    )


@contextmanager
def translate_duckdb_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise DataTaskError(prefix + format_duckdb_error(error)) from None


def format_duckdb_error(error: duckdb.Error) -> str:
    """Return the message of `error` without DuckDB's SQL excerpt and settings advice, because users control neither."""
    if isinstance(error, duckdb.OutOfMemoryException):
        return "There is not enough memory or disk for it; select less data, or use a larger engine"
    return collapse_whitespace(re.split(r"\n+LINE \d+:", str(error))[0])
