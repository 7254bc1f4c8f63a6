"""The database session for SQLite. A connection can access only its own file."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL

from chalicelib.data.errors import AutocommitRequiredError, DataTaskError, NonRetryableDataError
from chalicelib.data.sql.column_conversion import CsvBlock, ResultConsumer, ResultField, encode_csv_line
from chalicelib.data.sql.path_validation import require_outside_directory
from chalicelib.data.sql.session import DatabaseSession, format_row_count
from chalicelib.data.sql.sqlite_instants import INSTANT_FUNCTION, convert_to_microseconds, rewrite_time_comparisons
from chalicelib.data.sql.sqlite_types import DynamicColumn
from chalicelib.data.sql.statement_splitter import Statement
from chalicelib.domain.data.sql_lexer import SqlSyntax
from chalicelib.ports.support.file_system import is_file

_FILE_PRAGMAS = {"temp_store_directory", "data_store_directory"}
_BUSY_TIMEOUT = 20
"""The seconds to wait for another writer. A connection test must still finish within one API request."""


class SqliteSession(DatabaseSession):
    syntax = SqlSyntax("sqlite")

    def __init__(
        self,
        url: URL,
        filename: str | None,
        write_log: Callable[[str], None],
        forbidden_directory: Path | None,
        *,
        read_only: bool,
    ) -> None:
        mode = "ro" if read_only or url.query.get("mode") == "ro" else "rw"
        file = _resolve_file(filename, forbidden_directory) if filename else None
        # Build a new URI, so that SQLite opens exactly the validated file and does not create a missing file.
        safe_url = URL.create("sqlite", database=file.as_uri() if file else "file::memory:", query={"mode": mode})
        super().__init__(
            safe_url.update_query_dict({"uri": "true"}), write_log, isolation_level=None, timeout=_BUSY_TIMEOUT
        )
        self._driver.set_authorizer(_authorize_action)
        self._driver.create_function(INSTANT_FUNCTION, 1, self._convert_instant, deterministic=True)
        self._conversion_error: NonRetryableDataError | None = None
        self._is_writable = mode == "rw"
        self._row_count = 0
        self._is_first_statement = True

    def begin(self, *, read_only: bool) -> None:
        # A deferred transaction that upgrades from reading to writing fails immediately if another writer is active.
        self._execute_sql("BEGIN IMMEDIATE" if self._is_writable else "BEGIN")

    def is_in_transaction(self) -> bool:
        return bool(self._driver.in_transaction)

    def check_connection(self) -> None:
        self._execute_sql("SELECT count(*) FROM sqlite_master")

    def run_statement(
        self, statement: Statement, parameters: Sequence[str | None], consume_result: ResultConsumer
    ) -> str:
        if statement.words[0] == "ATTACH":
            raise NonRetryableDataError("ATTACH is not allowed: a connection reaches only its own file")
        if statement.words[0] == "VACUUM" and "INTO" in statement.words:
            raise NonRetryableDataError("VACUUM INTO is not allowed: a connection reaches only its own file")
        if statement.words[:2] == ["PRAGMA", "FOREIGN_KEYS"] and statement.words[2:] and not self.autocommit:
            return self._set_foreign_keys(statement)
        if statement.words[0] == "PRAGMA" and "WAL_CHECKPOINT" in statement.words and self.is_in_transaction():
            raise AutocommitRequiredError("wal_checkpoint cannot run in a transaction")
        self._is_first_statement = False
        statement = rewrite_time_comparisons(statement, parameters)
        declared_types = self._get_declared_types(statement)
        values = {f"slotwise_{index}": parameters[index] for index in statement.parameter_indexes}
        with self._translate_errors():
            cursor = self._driver.execute(statement.render_sql(":slotwise_{}".format), values)
            if not cursor.description:
                return "done" if cursor.rowcount < 0 else format_row_count(cursor.rowcount)
            columns = [
                DynamicColumn(column_name, declared_types.get(index, ""))
                for index, (column_name, *_) in enumerate(cursor.description)
            ]
            consume_result(
                [ResultField(column.name, column.infer_conversion) for column in columns],
                self._encode_rows(cursor, columns),
            )
        return format_row_count(self._row_count)

    def cancel(self) -> None:
        self._driver.interrupt()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if self._conversion_error:
                raise self._conversion_error from None
            if str(error).endswith(("within a transaction", "inside a transaction")):
                raise AutocommitRequiredError(str(error)) from None
            raise

    def _convert_instant(self, value: float | str | bytes | None) -> int | None:
        try:
            return convert_to_microseconds(value)
        except NonRetryableDataError as error:
            self._conversion_error = error  # The driver replaces the message of an exception from a function.
            raise

    def _set_foreign_keys(self, statement: Statement) -> str:
        """Run the `foreign_keys` pragma outside the transaction, because SQLite silently ignores it inside one."""
        if not self._is_first_statement:
            return "no effect, as only the script's first statement can set foreign_keys"
        self._execute_sql("ROLLBACK")
        self._execute_sql(statement.render_sql(lambda _: "NULL"))
        self.begin(read_only=False)
        return "done"

    def _encode_rows(self, cursor: sqlite3.Cursor, columns: list[DynamicColumn]) -> Iterator[CsvBlock]:
        self._row_count = 0
        for row in cursor:
            self._row_count += 1
            yield encode_csv_line(map(DynamicColumn.record_value, columns, row, strict=True))

    def _get_declared_types(self, statement: Statement) -> dict[int, str]:
        """Return the declared type of each column by index.

        The driver does not expose them, so they are read from a temporary view.
        """
        if statement.words[0] in ("SELECT", "WITH"):
            with suppress(DataTaskError):
                self._execute_sql(f"CREATE TEMP VIEW slotwise_result AS {statement.render_sql(lambda _: 'NULL')}")
                try:
                    return dict(self._execute_sql("SELECT cid, type FROM pragma_table_info('slotwise_result')"))
                finally:
                    self._execute_sql("DROP VIEW temp.slotwise_result")
        return {}


def _resolve_file(filename: str, forbidden_directory: Path | None) -> Path:
    file = require_outside_directory(Path(filename), forbidden_directory, "The connection's URL")
    try:
        if is_file(file):
            return file
    except OSError as error:
        raise DataTaskError(f"The SQLite file at {filename} cannot be opened: {error.strerror}") from None
    raise DataTaskError(f"There is no SQLite file at {filename}; create it, or correct the connection's URL")


def _authorize_action(action: int, first_argument: str | None, second_argument: str | None, *_: str | None) -> int:
    # VACUUM INTO attaches its target, so this covers it too. A plain VACUUM attaches "", a temporary database.
    opens_file = (
        (action == sqlite3.SQLITE_ATTACH and first_argument != "")
        or (action == sqlite3.SQLITE_PRAGMA and str(first_argument).lower() in _FILE_PRAGMAS)
        or (action == sqlite3.SQLITE_FUNCTION and second_argument == "load_extension")
    )
    return sqlite3.SQLITE_DENY if opens_file else sqlite3.SQLITE_OK
