"""Makes a flow compare a text column with a time placeholder as instants.

A SQLite import stores its timestamps as text, and DuckDB would compare '2030-01-07 09:00:00' with
'2030-01-07T08:00:00Z' character by character.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

from chalicelib.data.duckdb.connection import DuckDbConnection, fetch_row

_CREATE_MACRO = "CREATE OR REPLACE TEMP MACRO slotwise_instant(x VARCHAR) AS CAST(x AS TIMESTAMPTZ), (x) AS x"
_OPERAND_KEYS = {"COMPARISON": ("left", "right"), "BETWEEN": ("input", "lower", "upper")}


def rewrite_text_comparisons(connection: DuckDbConnection, sql: str, instant_names: Collection[str]) -> str:
    """Return `sql` with each text column cast to an instant where it is compared with one of the named parameters."""
    if not instant_names:
        return sql
    connection.execute(_CREATE_MACRO)
    tree = json.loads(fetch_row(connection, "SELECT json_serialize_sql(?)", [sql])[0])
    spans = {(each["query_location"], each["query_location_length"]) for each in _find_operands(tree, instant_names)}
    insertions = [*((start, b" slotwise_instant(") for start, _ in spans), *((sum(span), b")") for span in spans)]
    encoded = bytearray(sql.encode())  # The locations count bytes.
    for offset, text in sorted(insertions, reverse=True):
        encoded[offset:offset] = text
    return encoded.decode()


def _find_operands(tree: Any, instant_names: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield the columns that are compared with an instant, and the COALESCE calls that they are compared with."""
    if isinstance(tree, dict):
        operands = [tree[key] for key in _OPERAND_KEYS.get(tree.get("class", ""), ())]
        instants = [operand for operand in operands if _is_instant(operand, instant_names)]
        if instants and (columns := [operand for operand in operands if operand["class"] == "COLUMN_REF"]):
            yield from columns
            yield from (operand for operand in instants if operand["type"] == "OPERATOR_COALESCE")
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _find_operands(child, instant_names)


def _is_instant(expression: dict[str, Any], instant_names: Collection[str]) -> bool:
    if expression["type"] == "OPERATOR_COALESCE":
        return any(_is_instant(child, instant_names) for child in expression["children"])
    return expression["class"] == "PARAMETER" and expression["identifier"] in instant_names
