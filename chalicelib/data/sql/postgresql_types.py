"""Maps PostgreSQL column types to DuckDB types. An unlisted type is stored as PostgreSQL's text output."""

from collections.abc import Callable
from functools import partial

from psycopg.postgres import types
from psycopg.pq.abc import PGresult

from chalicelib.data.sql.column_conversion import (
    TEXT_SQL,
    ColumnConversion,
    QueryAggregates,
    ResultField,
    build_cast,
    build_decimal_cast,
    build_text_fallback,
    infer_decimal_cast,
)


def _build_date_cast(type_name: str) -> ColumnConversion:
    # DuckDB expects "(BC)" after the date, and would parse PostgreSQL's trailing "BC" as a time zone.
    bc_date_sql = r"regexp_replace(cell, '^(\S+)(.*) BC$', '\1 (BC)\2')"
    return ColumnConversion(f"CAST(CASE WHEN suffix(cell, 'BC') THEN {bc_date_sql} ELSE cell END AS {type_name})")


_CONVERSIONS = {
    "bool": build_cast("BOOLEAN"),
    "int2": build_cast("SMALLINT"),
    "int4": build_cast("INTEGER"),
    "int8": build_cast("BIGINT"),
    "oid": build_cast("UINTEGER"),
    "float4": build_cast("FLOAT"),
    "float8": build_cast("DOUBLE"),
    "date": _build_date_cast("DATE"),
    "time": build_cast("TIME"),
    "timestamp": _build_date_cast("TIMESTAMP"),
    "timestamptz": _build_date_cast("TIMESTAMPTZ"),
    # Without the plus signs, DuckDB can cast the text to an interval.
    "interval": ColumnConversion("replace(cell, '+', '')"),
    "uuid": build_cast("UUID"),
    "json": build_cast("JSON"),
    "jsonb": build_cast("JSON"),
    "bytea": ColumnConversion("unhex(cell[3:])"),
}
_ARRAY_ITEMS_SQL = r"""regexp_extract_all(cell, '(?s)"(?:[^"\\]|\\.)*"|[^,{}]+')"""
_UNQUOTE_ITEM_SQL = (
    r"""CASE WHEN prefix(item, '"') THEN regexp_replace(item[2:-2], '(?s)\\(.)', '\1', 'g') """
    "ELSE nullif(item, 'NULL') END"
)


def build_fields(description: PGresult) -> list[ResultField]:
    return [
        ResultField(
            (description.fname(index) or b"").decode(),
            _get_conversion(description.ftype(index), description.fmod(index)),
        )
        for index in range(description.nfields)
    ]


def _get_conversion(oid: int, modifier: int) -> ColumnConversion | Callable[[QueryAggregates], ColumnConversion]:
    type_info = types.get(oid)
    if type_info is None or type_info.delimiter != ",":
        return ColumnConversion(TEXT_SQL)
    if oid == type_info.array_oid:
        return partial(_infer_array_conversion, type_info.name, modifier)
    return (
        _get_numeric_conversion(modifier)
        if type_info.name == "numeric"
        else _CONVERSIONS.get(type_info.name, ColumnConversion(TEXT_SQL))
    )


def _get_numeric_conversion(modifier: int) -> ColumnConversion | Callable[[QueryAggregates], ColumnConversion]:
    # A negative scale decodes as a very large scale here, and is therefore treated as unspecified.
    return infer_decimal_cast if modifier < 0 else build_decimal_cast(*divmod(modifier - 4, 1 << 16))


def _infer_array_conversion(name: str, modifier: int, query_aggregates: QueryAggregates) -> ColumnConversion:
    (is_irregular,) = query_aggregates("bool_or(prefix(cell, '{{') OR prefix(cell, '['))")
    if is_irregular:
        return build_text_fallback("it holds an array that has several dimensions or does not start at 1")
    item_conversion = _get_numeric_conversion(modifier) if name == "numeric" else _CONVERSIONS.get(name)
    item_sql = (
        item_conversion.sql.replace(TEXT_SQL, "item") if isinstance(item_conversion, ColumnConversion) else "item"
    )
    return ColumnConversion(
        f"list_transform(list_transform({_ARRAY_ITEMS_SQL}, lambda item: {_UNQUOTE_ITEM_SQL}), lambda item: {item_sql})"
    )
