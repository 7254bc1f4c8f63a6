"""Infers the type of a SQLite column from its values, because any SQLite column can hold values of any type."""

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.sql.column_conversion import (
    BINARY_SQL,
    TEXT_SQL,
    ColumnConversion,
    QueryAggregates,
    build_cast,
    build_text_fallback,
)

_MAX_EXACT_INTEGER = 2**53
_AFFINITIES = {
    "INT": int,
    "BOOL": int,
    "BLOB": bytes,
    "REAL": float,
    "FLOA": float,
    "DOUB": float,
    "DEC": float,
    "NUM": float,
}
_CONVERSIONS = {
    int: build_cast("BIGINT"),
    float: build_cast("DOUBLE"),
    str: ColumnConversion(TEXT_SQL),
    bytes: ColumnConversion(BINARY_SQL),
}


class DynamicColumn:
    def __init__(self, name: str, declared_type: str) -> None:
        self.name = name
        self._declared_type = next(
            (value_type for keyword, value_type in _AFFINITIES.items() if keyword in declared_type.upper()), str
        )
        self._observed_types: set[type] = set()
        self._has_large_integer = False

    def record_value(self, value: float | str | bytes | None) -> str | bytes | None:
        if value is None:
            return None
        self._observed_types.add(type(value))
        if isinstance(value, str | bytes):
            return value
        if isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER:
            self._has_large_integer = True
        return repr(value)

    def infer_conversion(self, _: QueryAggregates) -> ColumnConversion:
        value_types = self._observed_types or {self._declared_type}
        if len(value_types) == 1:
            return _CONVERSIONS[next(iter(value_types))]
        if bytes in value_types:
            raise NonRetryableDataError(
                f"The column {self.name!r} mixes binary values with others; cast it to BLOB or to TEXT"
            )
        if str in value_types:
            return build_text_fallback("it mixes numbers with text")
        return (
            build_text_fallback("it mixes fractions with integers that a double would round")
            if self._has_large_integer
            else build_cast("DOUBLE")
        )
