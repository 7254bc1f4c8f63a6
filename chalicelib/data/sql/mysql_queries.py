"""Wraps a MySQL query in another, which selects its FLOAT and TIMESTAMP columns without loss."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from pymysql.constants import COMMAND
from pymysql.protocol import FieldDescriptorPacket

from chalicelib.data.sql.mysql_types import ExactExpression
from chalicelib.data.sql.statement_splitter import Statement

_QUERY_KEYWORDS = {"SELECT", "WITH", "VALUES", "TABLE", "("}
_STATEFUL_WORDS = {"ROW_COUNT", "FOUND_ROWS", "WARNING_COUNT", "ERROR_COUNT", "INTO"}
"""`describe_columns` may change the result of a query with one of these, or the query has no result."""
_MAX_ROW_COUNT = 2**64 - 1


def is_wrappable(statement: Statement) -> bool:
    return statement.words[0] in _QUERY_KEYWORDS and _STATEFUL_WORDS.isdisjoint(statement.words)


def describe_columns(connection: Any, sql: str) -> list[Any]:
    """Return the columns that `sql` has as a derived table, without running it.

    Only COM_STMT_PREPARE does that, and PyMySQL has no public call for it. Under `LIMIT 0`, MariaDB still evaluates a
    subquery that has no table, with the side effects of its functions.
    """
    connection._execute_command(COMMAND.COM_STMT_PREPARE, f"SELECT * FROM ({sql}\n) AS slotwise_result")
    _, statement_id, column_count, parameter_count = connection._read_packet().read_struct("<B4sHH")
    _read_definitions(connection, parameter_count)
    columns = _read_definitions(connection, column_count)
    connection._execute_command(COMMAND.COM_STMT_CLOSE, statement_id)
    return columns


def _read_definitions(connection: Any, definition_count: int) -> list[FieldDescriptorPacket]:
    definitions = [connection._read_packet(FieldDescriptorPacket) for _ in range(definition_count)]
    if definition_count:
        connection._read_packet()  # An EOF packet ends the list.
    return definitions


def build_exact_query(statement: Statement, sql: str, columns: Sequence[tuple[str, ExactExpression | None]]) -> str:
    """Return a query for the rows of `sql`, the text of `statement`, with each column's expression applied."""
    depths = accumulate((word == "(") - (word == ")") for word in statement.words)
    outer_words = {word for word, depth in zip(statement.words, depths, strict=True) if depth == 0}
    if outer_words & {"ORDER", "GROUP"} and not outer_words & {"LIMIT", "FETCH", "OFFSET", "FOR", "LOCK"}:
        sql += f"\nLIMIT {_MAX_ROW_COUNT}"  # MariaDB ignores the order of a derived table that has no LIMIT.
    items = []
    for name, expression in columns:
        identifier = "`" + name.replace("`", "``") + "`"
        items.append(f"{expression.template.format(identifier)} AS {identifier}" if expression else identifier)
    return f"SELECT {', '.join(items)} FROM ({sql}\n) AS slotwise_result"
