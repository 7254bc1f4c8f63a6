"""The database session for PostgreSQL. It uses psycopg's libpq binding, because psycopg's cursors cost more per row
than the server does.
"""

import re
import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult
from psycopg.sql import Literal
from sqlalchemy import URL

from chalicelib.data.errors import AutocommitRequiredError, NonRetryableDataError, StatementError, collapse_whitespace
from chalicelib.data.sql.column_conversion import CSV_NULL, CsvBlock, ResultConsumer, encode_csv_line
from chalicelib.data.sql.postgresql_types import build_fields
from chalicelib.data.sql.session import CONNECT_TIMEOUT, DatabaseSession, RollbackResult, format_row_count
from chalicelib.data.sql.statement_splitter import Statement
from chalicelib.domain.data.sql_lexer import SqlSyntax

_COPYABLE_KEYWORDS = {"SELECT", "WITH", "VALUES", "TABLE", "(", "INSERT", "UPDATE", "DELETE"}
_EXCERPT_PATTERN = re.compile(r"\nLINE (\d+): (.*)\n *\^")
_BLOCK_BYTES = 256 << 10
_POLL_TIMEOUT_MS = 100
"""The poll needs a timeout, because libpq may leave the end of a long TLS record in OpenSSL's buffer, which `poll`
cannot detect.
"""

# These set only the output format. The time zone and the day and month order keep the server's values, because they
# affect a query's meaning.
_OUTPUT_FORMAT_SQL = (
    "SET {scope} DateStyle = ISO; SET {scope} IntervalStyle = postgres; SET {scope} bytea_output = hex; "
    "SET {scope} extra_float_digits = 3; SET {scope} client_encoding = UTF8"
)
_AUTOCOMMIT_SQLSTATES = {b"25001", b"2D000"}
"""`active_sql_transaction`, as for VACUUM, and `invalid_transaction_termination`, for a procedure that commits."""


class PostgresqlSession(DatabaseSession):
    def __init__(self, url: URL, write_log: Callable[[str], None]) -> None:
        defaults = {"connect_timeout": str(CONNECT_TIMEOUT), "application_name": "slotwise"}
        url = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
        super().__init__(url, write_log, client_encoding="utf8")
        self._driver.autocommit = True
        self._driver.add_notice_handler(lambda notice: write_log(f"{notice.severity}: {notice.message_primary}"))
        self._libpq: PGconn = self._driver.pgconn
        self._libpq.nonblocking = 0
        self._poller = select.poll()
        self._poller.register(self._libpq.socket, select.POLLIN)
        self._row_count = 0
        self._line_offset = 0
        self.syntax = SqlSyntax("postgresql", self._libpq.parameter_status(b"standard_conforming_strings") == b"off")

    def begin(self, *, read_only: bool) -> None:
        self._execute_sql("BEGIN READ ONLY" if read_only else "BEGIN")

    def is_in_transaction(self) -> bool:
        return self._libpq.transaction_status != TransactionStatus.IDLE

    def enable_autocommit(self) -> None:
        self._discard_results()
        super().enable_autocommit()

    def roll_back(self) -> RollbackResult:
        self._discard_results()
        if self.is_in_transaction():
            self._execute_sql("ROLLBACK")
        return super().roll_back()

    def run_statement(
        self, statement: Statement, parameters: Sequence[str | None], consume_result: ResultConsumer
    ) -> str:
        self._line_offset = statement.line_number - 1
        # COPY and DDL take no parameters on the server, so the driver binds them.
        sql = statement.render_sql(lambda index: Literal(parameters[index]).as_string(self._driver)).encode()
        # Preparing also proves that `sql` is one complete statement, which cannot escape the parentheses of COPY.
        self._libpq.send_prepare(b"", sql)
        self._finish_command()
        self._libpq.send_describe_prepared(b"")
        fields = build_fields(self._finish_command())
        if not fields:
            self._libpq.send_query_prepared(b"", None)
            return (self._finish_command().command_status or b"done").decode()
        self._execute_sql(_OUTPUT_FORMAT_SQL.format(scope="SESSION" if self.autocommit else "LOCAL"))
        consume_result(
            fields, self._copy_rows(sql) if statement.words[0] in _COPYABLE_KEYWORDS else self._fetch_rows(sql)
        )
        return format_row_count(self._row_count)

    def cancel(self) -> None:
        with suppress(psycopg.Error):
            self._driver.cancel_safe(timeout=2)

    def _copy_rows(self, sql: bytes) -> Iterator[CsvBlock]:
        self._libpq.send_query(
            b"COPY (%b\n) TO STDOUT (FORMAT csv, NULL E'\\%b', FORCE_QUOTE *)" % (sql, CSV_NULL.encode())
        )
        self._read_result()
        block, read_row = bytearray(), self._libpq.get_copy_data
        while True:
            size_bytes, row = read_row(1)
            if size_bytes > 0:
                block += row
            elif size_bytes < 0:
                break
            elif len(block) < _BLOCK_BYTES:
                self._receive_input()
            else:
                yield block
                block = bytearray()
        self._row_count = self._finish_command().command_tuples or 0
        yield block

    def _fetch_rows(self, sql: bytes) -> Iterator[CsvBlock]:
        self._libpq.send_query_params(sql, None)
        self._libpq.set_single_row_mode()
        self._row_count = 0
        while result := self._read_result():
            for row_index in range(result.ntuples):
                cells = (result.get_value(row_index, column_index) for column_index in range(result.nfields))
                yield encode_csv_line(None if cell is None else cell.decode() for cell in cells)
                self._row_count += 1

    def _finish_command(self) -> PGresult:
        result = self._read_result()
        assert result
        if result.status in (ExecStatus.COPY_IN, ExecStatus.COPY_OUT):
            raise NonRetryableDataError("COPY has no STDIN or STDOUT here; use INSERT or SELECT")
        while self._read_result():
            pass
        return result

    def _discard_results(self) -> None:
        """Read to the end of a failed statement's response, since libpq accepts no command before that."""
        with self.translate_errors():
            while self._read_result():
                pass

    def _read_result(self) -> PGresult | None:
        while self._libpq.is_busy():
            self._receive_input()
        result = self._libpq.get_result()
        if result and result.status == ExecStatus.FATAL_ERROR:
            needs_autocommit = result.error_field(DiagnosticField.SQLSTATE) in _AUTOCOMMIT_SQLSTATES
            raise (AutocommitRequiredError if needs_autocommit else StatementError)(self._format_error(result))
        return result

    def _format_error(self, result: PGresult) -> str:
        def format_location(excerpt: re.Match[str]) -> str:
            if not result.error_field(DiagnosticField.STATEMENT_POSITION):
                return ""  # The excerpt is from a query inside a function, which the message quotes in full.
            return f" (line {self._line_offset + int(excerpt[1])}: {excerpt[2].strip()})"

        return collapse_whitespace(_EXCERPT_PATTERN.sub(format_location, result.get_error_message("utf-8")))

    def _receive_input(self) -> None:
        self._poller.poll(_POLL_TIMEOUT_MS)
        self._libpq.consume_input()
