"""The database session for MySQL and MariaDB, on PyMySQL."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

from pymysql import MySQLError
from pymysql.constants import CLIENT, ER, SERVER_STATUS
from pymysql.cursors import SSCursor
from sqlalchemy import URL

from chalicelib.data.errors import StatementError, collapse_whitespace
from chalicelib.data.sql.column_conversion import ResultConsumer, ResultField, encode_csv_line
from chalicelib.data.sql.instant_casts import remove_instant_casts
from chalicelib.data.sql.mysql_queries import build_exact_query, describe_columns, is_wrappable
from chalicelib.data.sql.mysql_tls import TLS_OPTIONS, build_tls_arguments
from chalicelib.data.sql.mysql_types import ExactExpression, build_field, get_exact_expression
from chalicelib.data.sql.session import (
    CONNECT_TIMEOUT,
    DatabaseSession,
    RollbackResult,
    format_row_count,
    is_session_statement,
)
from chalicelib.data.sql.statement_splitter import Statement, is_compound
from chalicelib.domain.data.sql_lexer import SqlSyntax
from chalicelib.domain.data.task_specs import InstantText

_IMPLICIT_COMMIT_KEYWORDS = {
    *("CREATE", "ALTER", "DROP", "TRUNCATE", "RENAME", "GRANT", "REVOKE", "INSTALL", "UNINSTALL"),
    *("LOCK", "ANALYZE", "OPTIMIZE", "CHECK", "REPAIR", "FLUSH", "RESET"),
}
_TRANSACTIONAL_KEYWORDS = {
    *("SELECT", "WITH", "VALUES", "TABLE", "(", "INSERT", "UPDATE", "DELETE", "REPLACE", "DO"),
    *("SAVEPOINT", "RELEASE", "ROLLBACK", "EXPLAIN", "DESCRIBE", "DESC", "PREPARE", "DEALLOCATE"),
}
"""A statement that begins with one of these keywords never commits.

Any other statement may, such as a procedure call.
"""
_MAINTENANCE_COLUMNS = ["Table", "Op", "Msg_type", "Msg_text"]
_START_SAVEPOINT = "slotwise_start"
_ROLLBACK_WARNING = (
    "MySQL commits at every statement such as CREATE, ALTER, DROP or TRUNCATE, so a rollback undoes only what "
    "follows the last of them"
)


class _StreamingCursor(SSCursor):
    def __del__(self) -> None:
        """Do nothing. PyMySQL's finalizer would read the remaining rows of an abandoned result."""


class MysqlSession(DatabaseSession):
    def __init__(self, url: URL, write_log: Callable[[str], None], *, read_only: bool) -> None:
        options = {"connect_timeout": str(CONNECT_TIMEOUT), **url.difference_update_query(TLS_OPTIONS).query}
        super().__init__(
            url.set(drivername="mysql+pymysql", query=options),
            write_log,
            password=str(url.password or "").encode(),  # PyMySQL would encode it as Latin-1.
            charset="utf8mb4",
            use_unicode=True,
            autocommit=False,
            local_infile=False,
            client_flag=0 if read_only else CLIENT.MULTI_STATEMENTS,
            max_allowed_packet=1 << 30,
            # `connect_timeout` does not cover the wait for the server's handshake.
            read_timeout=int(str(options["connect_timeout"])),
            **build_tls_arguments(url),
        )
        self._driver._read_timeout = None
        self._driver.decoders = {}
        [(sql_mode,)] = self._execute_sql("SELECT @@sql_mode")
        self.syntax = SqlSyntax("mysql", "NO_BACKSLASH_ESCAPES" not in sql_mode)
        self._utc_offset = self._read_utc_offset()
        self._is_killed = False

    def begin(self, *, read_only: bool) -> None:
        if read_only:
            # Set this for the session, because DDL would end a transaction that was only started as read-only.
            self._execute_sql("SET SESSION TRANSACTION READ ONLY")
        self._execute_sql("START TRANSACTION")
        if not read_only:
            self._execute_sql(f"SAVEPOINT {_START_SAVEPOINT}")

    def is_in_transaction(self) -> bool:
        self._execute_sql("DO 0")  # The driver takes the status only from responses without rows.
        return bool(self._driver.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def enable_autocommit(self) -> None:
        super().enable_autocommit()
        self._execute_sql("SET autocommit = 1")

    def may_commit(self, statement: Statement) -> bool:
        words = statement.words
        is_transactional = (
            words[0] in _TRANSACTIONAL_KEYWORDS or is_session_statement(statement) or _is_temporary(words)
        )
        return super().may_commit(statement) or not is_transactional

    def roll_back(self) -> RollbackResult:
        if self.autocommit:
            # The server does not say whether a statement outside a transaction changed a MyISAM table before failing.
            return RollbackResult.INCOMPLETE
        try:
            self._execute_sql(f"ROLLBACK TO SAVEPOINT {_START_SAVEPOINT}")
            result = RollbackResult.COMPLETE
        except StatementError:  # A commit, in a procedure too, or a deadlock has removed the savepoint.
            self._execute_sql("ROLLBACK")
            result = RollbackResult.UNKNOWN
        warning_codes = {int(code) for _, code, _ in self._execute_sql("SHOW WARNINGS")}
        return RollbackResult.INCOMPLETE if ER.WARNING_NOT_COMPLETE_ROLLBACK in warning_codes else result

    def run_statement(
        self, statement: Statement, parameters: Sequence[str | None], consume_result: ResultConsumer
    ) -> str:
        statement = remove_instant_casts(statement, parameters)
        words = statement.words
        commits_implicitly = is_compound(words) or (words[0] in _IMPLICIT_COMMIT_KEYWORDS and not _is_temporary(words))
        if commits_implicitly and not (self.rollback_warning or self.autocommit):
            self.rollback_warning = _ROLLBACK_WARNING
            self._write_log(_ROLLBACK_WARNING)
        if sets_zone := "TIME_ZONE" in words and "SET" in words:
            self._utc_offset = None
        sql = statement.render_sql(lambda index: _render_parameter(parameters[index]))
        columns = self._find_exact_expressions(sql) if self.captures_results and is_wrappable(statement) else []
        if any(expression for _, expression in columns):
            sql = build_exact_query(statement, sql, columns)
        conversions = {name: expression.conversion for name, expression in columns if expression}
        cursor: Any = self._driver.cursor(_StreamingCursor)
        cursor.execute(sql)
        summaries = []
        while True:
            if cursor.description:
                fields = [build_field(column, self._utc_offset) for column in _get_columns(cursor)]
                fields = [ResultField(name, conversions.get(name, conversion)) for name, conversion in fields]
                rows = iter(cursor.fetchone, None)
                if words[0] not in _TRANSACTIONAL_KEYWORDS and [field.name for field in fields] == _MAINTENANCE_COLUMNS:
                    rows = iter(self._check_maintenance_rows(list(rows)))
                consume_result(fields, map(encode_csv_line, rows))
            summaries.append(format_row_count(cursor.rownumber if cursor.description else cursor.rowcount))
            if not cursor.nextset():
                break
        if sets_zone:
            self._utc_offset = self._read_utc_offset()
        return ", then ".join(summaries)

    def cancel(self) -> None:
        # KILL QUERY is insufficient: SLEEP() then returns without an error, and a procedure may continue.
        if not self._is_killed:
            with suppress(MySQLError), closing(self._engine.raw_connection()) as kill_connection:
                kill_connection.cursor().execute(f"KILL CONNECTION {self._driver.thread_id():d}")
                self._is_killed = True

    def close(self) -> None:
        if (result := self._driver._result) is not None:
            # Otherwise the result would read its remaining rows when it is garbage collected.
            result.unbuffered_active = False
        super().close()

    def _read_utc_offset(self) -> str | None:
        [(zone, system_zone)] = self._execute_sql("SELECT @@time_zone, @@system_time_zone")
        return _parse_fixed_offset(system_zone if zone == "SYSTEM" else zone)

    def _find_exact_expressions(self, sql: str) -> list[tuple[str, ExactExpression | None]]:
        """Return the name and exact expression of each column of `sql`, or nothing if it cannot be a derived table."""
        try:
            columns = describe_columns(self._driver, sql)
        except MySQLError as error:
            if error.args[0] in (ER.LOCK_DEADLOCK, ER.LOCK_WAIT_TIMEOUT) or not self._driver.open:
                raise  # The transaction may have been rolled back.
            return []
        return [(column.name, get_exact_expression(column, self._utc_offset)) for column in columns]

    def _check_maintenance_rows(self, rows: list[Any]) -> list[Any]:
        """Log the result of OPTIMIZE, ANALYZE, CHECK or REPAIR TABLE, which report a failure only as a row."""
        for table, _, message_type, text in rows:
            self._write_log(f"{table}: {message_type}: {text}")
        # REPAIR lists the errors that it corrected, and then ends with the status OK.
        repaired_tables = {table for table, *message in rows if message == ["repair", "status", "OK"]}
        errors = [
            f"{table}: {text}"
            for table, _, message_type, text in rows
            if table not in repaired_tables and (message_type.lower() == "error" or text == "Operation failed")
        ]
        if errors:
            raise StatementError(collapse_whitespace("; ".join(errors)))
        return rows


def _get_columns(cursor: Any) -> list[Any]:
    # Only these private descriptors show whether a column is unsigned or binary.
    return list(cursor._result.fields)


def _is_temporary(words: list[str]) -> bool:
    return words[0] in ("CREATE", "DROP") and "TEMPORARY" in words[:4]


def _render_parameter(value: str | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, InstantText):
        # From a string, MariaDB would drop the offset and use the session's time zone. FROM_UNIXTIME may return NULL.
        utc_time = datetime.fromisoformat(value).astimezone(UTC)
        return f"CONVERT_TZ(TIMESTAMP '{utc_time:%Y-%m-%d %H:%M:%S}', '+00:00', @@session.time_zone)"
    # PyMySQL has no prepared statements, and its escaping is unsafe if a script changes the SQL mode. A hex literal is
    # always safe.
    return f"_utf8mb4 X'{value.encode().hex()}'"


def _parse_fixed_offset(zone: str) -> str | None:
    # "GMT" is not fixed, because a server in London also reports it in winter.
    if zone in ("UTC", "Etc/UTC"):
        return "+00:00"
    return zone if re.fullmatch(r"[+-]\d\d:\d\d", zone) else None
