"""Casts the types of a query's columns, including nested types."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from duckdb.sqltypes import DuckDBPyType

from chalicelib.data.duckdb.connection import DuckDbConnection
from chalicelib.data.duckdb.quoting import quote_identifier

DuckDbType = DuckDBPyType

# Parquet would round the first two to doubles, cut intervals to milliseconds and drop the offsets of times.
_STORAGE_TYPES = {
    "hugeint": "DECIMAL(38, 0)",
    "uhugeint": "DECIMAL(38, 0)",
    "interval": "VARCHAR",
    "time with time zone": "VARCHAR",
    "union": "VARCHAR",
}


def get_column_types(
    connection: DuckDbConnection, query: str, parameters: Mapping[str, str | None] | None = None
) -> dict[str, DuckDbType]:
    description = connection.execute(f"SELECT * FROM ({query}) LIMIT 0", parameters).description
    return {column[0]: column[1] for column in description}


def get_member_types(data_type: DuckDbType) -> list[tuple[str, DuckDbType]]:
    """Return the names and types of the members of a list, map or struct type."""
    children = cast(list[tuple[str, Any]], data_type.children)
    return [(name, child) for name, child in children if isinstance(child, DuckDbType)]


def get_storage_type(data_type: DuckDbType) -> str:
    return _STORAGE_TYPES.get(data_type.id, str(data_type))


def build_cast_list(columns: Mapping[str, DuckDbType], map_scalar: Callable[[DuckDbType], str]) -> str:
    """Return a select list that casts each scalar in `columns` to the type that `map_scalar` returns for it."""
    casts = []
    for name, data_type in columns.items():
        column, target_type = quote_identifier(name), _map_type(data_type, map_scalar)
        casts.append(
            column if target_type == _map_type(data_type, str) else f"CAST({column} AS {target_type}) AS {column}"
        )
    return ", ".join(casts)


def _map_type(data_type: DuckDbType, map_scalar: Callable[[DuckDbType], str]) -> str:
    match data_type.id:
        case "list" | "array":
            return f"{_map_type(get_member_types(data_type)[0][1], map_scalar)}[]"
        case "map" | "tuple":
            member_types = (_map_type(member, map_scalar) for _, member in get_member_types(data_type))
            return f"{data_type.id}({', '.join(member_types)})"
        case "struct":
            members = get_member_types(data_type)
            fields = (f"{quote_identifier(name)} {_map_type(member, map_scalar)}" for name, member in members)
            return f"struct({', '.join(fields)})"
    return map_scalar(data_type)
