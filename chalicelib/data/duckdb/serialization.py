"""Serializes a table's values as lossless JSON and as CSV."""

import json
import math
from base64 import b64encode
from collections import UserString
from collections.abc import Callable, Iterator
from typing import Any

from chalicelib.data.duckdb.connection import DuckDbConnection
from chalicelib.data.duckdb.type_casts import DuckDbType, build_cast_list, get_column_types, get_member_types
from chalicelib.domain.data.csv_export import format_csv

_INTEGER_TYPES = {
    f"{sign}{character_count}"
    for sign in ("", "u")
    for character_count in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}
_NESTED_TYPES = {"list", "array", "map", "struct", "tuple"}
_MAX_SAFE_INTEGER = 2**53 - 1
"""JavaScript rounds larger numbers."""

_BATCH_CHARACTERS = 256 << 10

ValueConverter = Callable[[Any], Any]


def iterate_json_rows(connection: DuckDbConnection, query: str) -> Iterator[dict[str, Any]]:
    columns = get_column_types(connection, query)
    return (
        dict(zip(columns, row, strict=True)) for row in _iterate_rows(connection, query, columns, _build_json_converter)
    )


def iterate_csv_chunks(connection: DuckDbConnection, query: str) -> Iterator[bytes]:
    columns = get_column_types(connection, query)
    # Without the byte order mark, Excel reads the file in the machine's legacy code page.
    yield format_csv([columns]).encode("utf-8-sig")
    rows = _iterate_rows(connection, query, columns, _build_csv_converter)
    while chunk := format_csv(_read_batch(rows)):
        yield chunk.encode()


def _read_batch(rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
    character_count = 0
    for row in rows:
        yield row
        character_count += sum([len(cell) if type(cell) is str else 8 for cell in row]) + 1
        if character_count > _BATCH_CHARACTERS:
            return


def _iterate_rows(
    connection: DuckDbConnection,
    query: str,
    columns: dict[str, DuckDbType],
    build_converter: Callable[[DuckDbType], ValueConverter],
) -> Iterator[list[Any]]:
    converters = [build_converter(data_type) for data_type in columns.values()]
    result = connection.execute(f"SELECT {build_cast_list(columns, _get_fetch_type)} FROM ({query})")
    for row in iter(result.fetchone, None):
        yield [None if value is None else convert(value) for convert, value in zip(converters, row, strict=True)]


def _get_fetch_type(data_type: DuckDbType) -> str:
    # Python's types cannot represent infinite dates, dates before year 1, or nanoseconds.
    return (
        str(data_type) if data_type.id in _INTEGER_TYPES or data_type.id in ("boolean", "blob", "double") else "VARCHAR"
    )


def _build_json_converter(data_type: DuckDbType) -> ValueConverter:
    if data_type.id in _NESTED_TYPES:
        return _build_nested_converter(data_type)
    if data_type.id in _INTEGER_TYPES:
        return lambda number: number if abs(number) <= _MAX_SAFE_INTEGER else str(number)
    if data_type.id.startswith("timestamp"):
        return _format_timestamp
    converters: dict[str, ValueConverter] = {
        "float": _convert_float,
        "double": _convert_float,
        "boolean": bool,
        "blob": _encode_base64,
    }
    return converters.get(data_type.id, str)


def _build_nested_converter(data_type: DuckDbType) -> ValueConverter:
    converters = [_make_nullable(_build_json_converter(member)) for _, member in get_member_types(data_type)]
    match data_type.id:
        case "struct":
            return lambda value: {
                name: convert(item) for convert, (name, item) in zip(converters, value.items(), strict=True)
            }
        case "tuple":
            return lambda value: [convert(item) for convert, item in zip(converters, value, strict=True)]
        case "map":
            # DuckDB returns a map as two lists if its keys are not hashable in Python.
            has_nested_keys = get_member_types(data_type)[0][1].id in _NESTED_TYPES
            return lambda value: [
                {"key": converters[0](key), "value": converters[1](item)}
                for key, item in (zip(value["key"], value["value"], strict=True) if has_nested_keys else value.items())
            ]
    return lambda value: [converters[0](item) for item in value]


def _build_csv_converter(data_type: DuckDbType) -> ValueConverter:
    """Return the CSV converter for `data_type`.

    Formula escaping applies to each `str`, so negative numbers must have another type.
    """
    if data_type.id in _INTEGER_TYPES:
        return int
    if data_type.id == "decimal":
        return UserString
    if data_type.id == "boolean":
        return json.dumps
    convert = _build_json_converter(data_type)
    return (lambda value: json.dumps(convert(value), ensure_ascii=False)) if data_type.id in _NESTED_TYPES else convert


def _make_nullable(convert: ValueConverter) -> ValueConverter:
    return lambda value: None if value is None else convert(value)


def _convert_float(value: float | str) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else json.dumps(number)


def _encode_base64(value: bytes) -> str:
    return b64encode(value).decode()


def _format_timestamp(text: str) -> str:
    return text if "BC" in text else text.replace(" ", "T").replace("+00", "Z")
