"""Writes a result of any size to Parquet in bounded memory.

Rows are written to a CSV chunk, which DuckDB converts to a Parquet part while the next chunk is written. The parts are
merged at the end, when the value-dependent types are known.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from chalicelib.data.duckdb.connection import (
    DuckDbConnection,
    build_parquet_source,
    describe_parquet,
    fetch_row,
    format_duckdb_error,
    write_parquet,
)
from chalicelib.data.duckdb.quoting import quote_identifier, quote_literal
from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.execution_context import ExecutionContext
from chalicelib.data.sql.column_conversion import CSV_NULL, TEXT_SQL, ColumnConversion, CsvBlock, ResultField
from chalicelib.domain.data.task_specs import TableMetadata

_CHUNK_BYTES = 12 << 20
_MEMORY_BYTES = 160 << 20
_OVERSIZE_MEMORY_FACTOR = 12
"""The additional memory that DuckDB needs for each byte by which a long row exceeds `_CHUNK_BYTES`."""


class ResultSpool:
    def __init__(self, connection: DuckDbConnection, context: ExecutionContext) -> None:
        self._connection = connection
        self._context = context
        self._parts: list[Path] = []
        self._max_chunk_bytes = 0
        self.fields: list[ResultField] = []

    def consume_result(self, fields: list[ResultField], blocks: Iterator[CsvBlock]) -> None:
        """Convert `blocks` to Parquet parts, replacing any previous result."""
        while self._parts:
            self._parts.pop().unlink()
        self.fields = fields
        with ThreadPoolExecutor(1) as executor:
            pending_conversion: Future[None] | None = None
            for chunk_index in count():
                chunk = self._context.scratch_directory / f"{chunk_index}.csv"
                has_more = _fill_chunk(chunk, blocks)
                self._context.raise_if_stopped()
                if pending_conversion:
                    pending_conversion.result()
                pending_conversion = executor.submit(self._convert_chunk, chunk)
                if not has_more:
                    pending_conversion.result()
                    return

    def merge_parts(self, file: Path) -> TableMetadata:
        parts = build_parquet_source(*self._parts)
        columns = []
        for index, field in enumerate(self.fields):
            if isinstance(field.conversion, ColumnConversion):
                conversion, value = field.conversion, f"c{index}"
            else:
                conversion = field.conversion(partial(self._query_aggregates, f"SELECT c{index} AS cell FROM {parts}"))
                value = _build_column_sql(conversion, index)
            if conversion.note:
                self._context.write_log(f"The column {field.name!r} {conversion.note}")
            columns.append((field, value, quote_identifier(field.name)))
        try:
            self._connection.execute("SET threads = 2")
            self._write_columns(columns, parts, file)
        except duckdb.OutOfMemoryException:
            # Two threads buffer rows to preserve their order, which exceeds the memory limit with long rows.
            self._connection.execute("SET threads = 1; SET read_ahead_depth = 0")
            self._write_columns(columns, parts, file)
        return describe_parquet(self._connection, file)

    def _query_aggregates(self, column_query: str, aggregates: str) -> tuple[Any, ...]:
        return fetch_row(self._connection, f"SELECT {aggregates} FROM ({column_query})")

    def _convert_chunk(self, chunk: Path) -> None:
        size_bytes = chunk.stat().st_size
        if size_bytes > self._max_chunk_bytes:
            self._max_chunk_bytes = size_bytes
            extra_bytes = _OVERSIZE_MEMORY_FACTOR * max(0, size_bytes - _CHUNK_BYTES)
            self._connection.execute(f"SET memory_limit = '{_MEMORY_BYTES + extra_bytes}B'")
        names = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(self.fields)))
        # Use one buffer for the whole file, so that no line is too long and DuckDB never guesses line boundaries.
        source = (
            f"read_csv({quote_literal(chunk)}, columns = {{{names}}}, "
            f"auto_detect = false, header = false, delim = ',', "
            f"quote = '\"', escape = '\"', new_line = '\\n', nullstr = '{CSV_NULL}', allow_quoted_nulls = false, "
            f"parallel = false, hive_partitioning = false, "
            f"max_line_size = {size_bytes + 64}, buffer_size = {size_bytes + 64})"
        )
        columns = [
            (
                field,
                _build_column_sql(field.conversion, index)
                if isinstance(field.conversion, ColumnConversion)
                else f"c{index}",
                f"c{index}",
            )
            for index, field in enumerate(self.fields)
        ]
        self._parts.append(chunk.with_suffix(".parquet"))
        self._write_columns(columns, source, self._parts[-1])
        chunk.unlink()

    def _write_columns(self, columns: list[tuple[ResultField, str, str]], source: str, file: Path) -> None:
        # Apply the column names only in the outer query, because a user's column may also be named c1.
        values, names = ", ".join(column[1] for column in columns), ", ".join(column[2] for column in columns)
        try:
            write_parquet(self._connection, f"FROM (SELECT {values} FROM {source}) AS result({names})", file)
        except duckdb.ConversionException, duckdb.InvalidInputException:
            for field, value, _ in columns:
                self._validate_column(field, f"SELECT max(hash({value})) FROM {source}")
            raise

    def _validate_column(self, field: ResultField, query: str) -> None:
        try:
            fetch_row(self._connection, query)
        except duckdb.ConversionException as error:
            problem = (
                format_duckdb_error(error).removeprefix("Conversion Error: ").partition(" when casting from source")[0]
            )
            raise NonRetryableDataError(
                f"The column {field.name!r} has a value that its type cannot hold ({problem[:300]}); "
                "cast the column to text in the query, or turn such values into NULL"
            ) from None


def _fill_chunk(chunk: Path, blocks: Iterator[CsvBlock]) -> bool:
    """Write `blocks` to `chunk` until it has `_CHUNK_BYTES`, and return whether more blocks may remain."""
    size_bytes = 0
    with chunk.open("wb") as file:
        for block in blocks:
            size_bytes += file.write(block)
            if size_bytes >= _CHUNK_BYTES:
                return True
    return False


def _build_column_sql(conversion: ColumnConversion, index: int) -> str:
    return conversion.sql.replace(TEXT_SQL, f"c{index}")
