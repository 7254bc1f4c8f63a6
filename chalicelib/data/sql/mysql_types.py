"""Maps MySQL column types to DuckDB types."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pymysql.constants import FIELD_TYPE, FLAG

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.sql.column_conversion import (
    BINARY_SQL,
    TEXT_SQL,
    ColumnConversion,
    QueryAggregates,
    ResultField,
    build_cast,
    build_decimal_cast,
    build_text_fallback,
)

_BINARY_CHARSET = 63
_INTEGER_TYPES = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.INT24: "INTEGER",
    FIELD_TYPE.LONG: "INTEGER",
    FIELD_TYPE.LONGLONG: "BIGINT",
}
_CONVERSIONS = {
    FIELD_TYPE.FLOAT: build_cast("FLOAT"),
    FIELD_TYPE.DOUBLE: build_cast("DOUBLE"),
    FIELD_TYPE.DATE: build_cast("DATE"),
    FIELD_TYPE.NEWDATE: build_cast("DATE"),
    FIELD_TYPE.DATETIME: build_cast("TIMESTAMP"),
    FIELD_TYPE.JSON: build_cast("JSON"),
    FIELD_TYPE.NULL: ColumnConversion(TEXT_SQL),
}
_BIT_CONVERSION = ColumnConversion("CAST('0x' || cell AS UBIGINT)")
_VARIABLE_SCALE = 31
"""The scale that the server reports for a FLOAT that was declared without one."""
_UNIX_TIME_CONVERSION = ColumnConversion(
    # 0 represents a zero date, which is not a valid instant. The cast of that date's text raises an error.
    "CASE WHEN CAST(cell AS DECIMAL(18, 6)) = 0 THEN CAST('0000-00-00' || left(cell, 0) AS TIMESTAMPTZ) "
    "ELSE make_timestamptz(CAST(CAST(cell AS DECIMAL(24, 6)) * 1000000 AS BIGINT)) END"
)


class ExactExpression(NamedTuple):
    """The SQL that selects a column exactly when its default text form loses information."""

    template: str
    """The server's SQL, with `{0}` for the column."""
    conversion: ColumnConversion
    error_template: str
    """The problem and its remedy, for a statement in which `template` cannot be applied."""


_EXACT_FLOAT = ExactExpression(
    "{0} + 0e0", build_cast("FLOAT"), "is a FLOAT, which the server rounds to six digits; select {0} + 0e0"
)
_EXACT_TIMESTAMP = ExactExpression(
    "COALESCE(UNIX_TIMESTAMP({0}), IF({0} IS NULL, NULL, 0))",
    _UNIX_TIME_CONVERSION,
    "is a TIMESTAMP, which the server sends as an ambiguous local time; select UNIX_TIMESTAMP({0})",
)


def get_exact_expression(column: Any, utc_offset: str | None) -> ExactExpression | None:
    """Return the expression that selects `column` exactly, or None if its text is exact in a session with
    `utc_offset`.
    """
    if column.type_code == FIELD_TYPE.FLOAT and column.scale >= _VARIABLE_SCALE:
        return _EXACT_FLOAT
    return _EXACT_TIMESTAMP if column.type_code == FIELD_TYPE.TIMESTAMP and utc_offset is None else None


def build_field(column: Any, utc_offset: str | None) -> ResultField:
    if expression := get_exact_expression(column, utc_offset):
        return ResultField(column.name, partial(_reject_inexact_values, column.name, expression))
    return ResultField(column.name, _get_conversion(column, utc_offset))


def _reject_inexact_values(
    name: str, expression: ExactExpression, query_aggregates: QueryAggregates
) -> ColumnConversion:
    (value_count,) = query_aggregates("count(cell)")
    if value_count:
        problem = expression.error_template.format(name)
        raise NonRetryableDataError(f"The column {name!r} {problem} instead, or publish it from a plain SELECT")
    return expression.conversion


def _get_conversion(
    column: Any, utc_offset: str | None
) -> ColumnConversion | Callable[[QueryAggregates], ColumnConversion]:
    is_unsigned = bool(column.flags & FLAG.UNSIGNED)
    match column.type_code:
        case type_code if type_code in _INTEGER_TYPES:
            return build_cast("U" * is_unsigned + _INTEGER_TYPES[type_code])
        case type_code if type_code in _CONVERSIONS:
            return _CONVERSIONS[type_code]
        case FIELD_TYPE.DECIMAL | FIELD_TYPE.NEWDECIMAL:
            # The length includes the decimal point and the sign.
            return build_decimal_cast(column.length - bool(column.scale) - (not is_unsigned), column.scale)
        case FIELD_TYPE.TIMESTAMP:
            return ColumnConversion(f"CAST(cell || '{utc_offset}' AS TIMESTAMPTZ)")
        case FIELD_TYPE.BIT:
            return (
                partial(_infer_bit_conversion, column.name, column.length)
                if column.flags & FLAG.BINARY
                else _BIT_CONVERSION
            )
        case FIELD_TYPE.TIME:
            return _infer_time_conversion
    return ColumnConversion(BINARY_SQL if column.charsetnr == _BINARY_CHARSET else TEXT_SQL)


def _infer_bit_conversion(name: str, bit_count: int, query_aggregates: QueryAggregates) -> ColumnConversion:
    """Return the conversion for a computed BIT column.

    The server sends some expressions, such as MAX(flag), as decimal digits, and others as bits.
    """
    (is_all_digits,) = query_aggregates("bool_and(regexp_full_match(cell, '(3[0-9])+'))")
    if not is_all_digits:
        return _BIT_CONVERSION
    if 2**bit_count <= ord("0"):
        return ColumnConversion("CAST(decode(unhex(cell)) AS UBIGINT)")
    raise NonRetryableDataError(
        f"The column {name!r} is computed from BIT values, which may arrive as bits or digits; add + 0 to it"
    )


def _infer_time_conversion(query_aggregates: QueryAggregates) -> ColumnConversion:
    (has_durations,) = query_aggregates("count(cell) > count(TRY_CAST(cell AS TIME))")
    return build_text_fallback("it holds durations that are not times of day") if has_durations else build_cast("TIME")
