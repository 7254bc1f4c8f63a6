"""Validates on DuckDB's parse tree that a flow's SQL is a single query that reads only its sources and earlier nodes.

DuckDB's file access is also disabled, but that restriction must allow the flow's own files.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chalicelib.data.duckdb.connection import DuckDbConnection, fetch_row
from chalicelib.data.duckdb.quoting import fold_identifier
from chalicelib.data.errors import NonRetryableDataError

_QUERY_NODE_TYPES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_ALLOWED_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree"}
# The scalar functions and macros that inspect DuckDB itself or bind their own SQL.
_FORBIDDEN_FUNCTIONS = {
    *("current_setting", "getenv", "getvariable", "current_query", "write_log", "json_serialize_plan"),
    *("pg_get_viewdef", "pg_get_constraintdef", "get_block_size"),
}
_SINGLE_QUERY_MESSAGE = "It must be one query that only reads, such as SELECT"


def find_input_tables(
    connection: DuckDbConnection, sql: str, known_names: Mapping[str, str], readable_names: Sequence[str]
) -> list[str]:
    """Validate `sql` and return the tables that it reads, once per reference.

    `known_names` maps folded names to original names.
    """
    tree = json.loads(fetch_row(connection, "SELECT json_serialize_sql(?)", [sql])[0])
    if tree.get("error_type") == "parser":
        raise NonRetryableDataError(f"Parser Error: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        pivot_hint = "; a PIVOT must list its values, as in ON year IN (2024, 2025)"
        raise NonRetryableDataError(_SINGLE_QUERY_MESSAGE + (pivot_hint if "pivot" in sql.lower() else ""))
    names = list(_find_table_references(tree["statements"], frozenset()))
    for name in names:
        if fold_identifier(name) not in known_names:
            choices = ", ".join(map(repr, dict.fromkeys([*readable_names, *known_names.values()]))) or "none"
            raise NonRetryableDataError(f"{name!r} is neither a source nor an earlier node (it may read: {choices})")
    return [known_names[fold_identifier(name)] for name in names]


def _find_table_references(tree: Any, cte_names: frozenset[str]) -> Iterator[str]:
    """Validate `tree` and yield its table references, except `cte_names`, which are the CTEs in scope."""
    if isinstance(tree, list):
        for item in tree:
            yield from _find_table_references(item, cte_names)
    if not isinstance(tree, dict):
        return
    _validate_node(tree)
    for entry in tree.get("cte_map", {}).get("map", []):
        yield from _find_table_references(entry["value"], cte_names)
        cte_names |= {fold_identifier(entry["key"])}
    if tree.get("type") == "BASE_TABLE":
        yield from _exclude_cte_reference(tree["qualified_name"]["path"], cte_names)
    for key, child in tree.items():
        if key == "right" and tree["type"] == "RECURSIVE_CTE_NODE":
            yield from _find_table_references(child, cte_names | {fold_identifier(tree["cte_name"])})
        elif key != "cte_map":
            yield from _find_table_references(child, cte_names)


def _exclude_cte_reference(path: list[str], cte_names: frozenset[str]) -> list[str]:
    *schema, name = map(fold_identifier, path)
    # A recursive query with USING KEY reads its own rows through the schema "recurring".
    if name in cte_names and schema in ([], ["recurring"]):
        return []
    if schema:
        raise NonRetryableDataError(f"{'.'.join(path)} names a schema; put a name that has a dot in double quotes")
    return path


def _validate_node(tree: dict[str, Any]) -> None:
    node_type = tree.get("type")
    if ("cte_map" in tree and node_type not in _QUERY_NODE_TYPES) or (
        node_type == "SHOW_REF" and not tree.get("query")
    ):
        raise NonRetryableDataError(_SINGLE_QUERY_MESSAGE)
    if node_type == "TABLE_FUNCTION":
        name = tree["function"].get("function_name", "")
        is_allowed = fold_identifier(name) in _ALLOWED_TABLE_FUNCTIONS
    else:
        name = tree.get("function_name", "")
        is_allowed = fold_identifier(name) not in _FORBIDDEN_FUNCTIONS
    if not is_allowed:
        raise NonRetryableDataError(f"{name}() is not allowed: a flow reads only its sources and earlier nodes")
