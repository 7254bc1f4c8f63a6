"""The intermediate form of a result: CSV lines, and for each column the DuckDB SQL that converts its text to a typed
value.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

CSV_NULL = r"\N"
"""The CSV form of NULL. All other values are quoted, so it is unambiguous and no line is empty."""

TEXT_SQL = "cell"
"""The placeholder for a column's text in the SQL of every `ColumnConversion`."""

BINARY_SQL = "unhex(cell)"

QueryAggregates = Callable[[str], tuple[Any, ...]]
"""Evaluates a comma-separated list of SQL aggregates over the whole column."""


class ColumnConversion(NamedTuple):
    sql: str
    note: str | None = None
    """A log message, set when the stored type differs from the type that users would expect."""


class ResultField(NamedTuple):
    name: str
    conversion: ColumnConversion | Callable[[QueryAggregates], ColumnConversion]
    """The conversion, or a function that returns it if the type depends on the values.

    The function is called after the last row.
    """


CsvBlock = bytes | bytearray
"""One or more complete CSV lines."""

ResultConsumer = Callable[[list[ResultField], Iterator[CsvBlock]], None]
"""Receives the fields and rows of a result, and must consume all rows."""


def build_cast(type_name: str) -> ColumnConversion:
    return ColumnConversion(f"CAST(cell AS {type_name})")


def build_text_fallback(reason: str) -> ColumnConversion:
    return ColumnConversion(TEXT_SQL, f"is stored as text, because {reason}")


def build_decimal_cast(precision: int, scale: int) -> ColumnConversion | Callable[[QueryAggregates], ColumnConversion]:
    return (
        build_cast(f"DECIMAL({precision}, {scale})")
        if 0 <= scale <= precision <= 38 and precision
        else infer_decimal_cast
    )


def infer_decimal_cast(query_aggregates: QueryAggregates) -> ColumnConversion:
    integer_digits, scale, has_non_finite = query_aggregates(
        "coalesce(max(length(ltrim(split_part(cell, '.', 1), '-0'))), 0),"
        "coalesce(max(length(split_part(cell, '.', 2))), 0),"
        "bool_or(cell IN ('NaN', 'Infinity', '-Infinity'))"
    )
    if has_non_finite:
        return build_text_fallback("it holds NaN or an infinity, which a decimal cannot")
    if integer_digits + scale > 38:
        return build_text_fallback(
            f"its values need {integer_digits + scale} digits and a decimal has 38; round them to get a number"
        )
    return build_cast(f"DECIMAL(38, {scale})")


def encode_csv_line(cells: Iterable[str | bytes | None]) -> bytes:
    return (",".join([CSV_NULL if cell is None else _quote_cell(cell) for cell in cells]) + "\n").encode()


def _quote_cell(cell: str | bytes) -> str:
    return '"' + (cell.replace('"', '""') if isinstance(cell, str) else cell.hex()) + '"'
