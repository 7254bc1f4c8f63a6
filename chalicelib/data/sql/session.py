"""The base class for a connection to a user's database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import Enum, auto
from typing import Any

from sqlalchemy import URL, NullPool, create_engine

from chalicelib.data.errors import StatementError, collapse_whitespace
from chalicelib.data.sql.column_conversion import ResultConsumer
from chalicelib.data.sql.statement_splitter import Statement, is_compound
from chalicelib.domain.data.sql_lexer import SqlSyntax

CONNECT_TIMEOUT = 10
"""The timeout in seconds, short enough for a connection test to finish within one API request."""


_SESSION_KEYWORDS = {"SET", "USE", "SHOW", "PRAGMA", "BEGIN", "START"}


class RollbackResult(Enum):
    COMPLETE = auto()
    """No change remains."""
    INCOMPLETE = auto()
    """A non-transactional table has kept changes."""
    UNKNOWN = auto()
    """The changes before the last commit remain, if there were any."""


class DatabaseSession(ABC):
    """A connection to a user's database. Closing it without a commit rolls back the transaction."""

    syntax: SqlSyntax
    rollback_warning: str | None = None
    """A message for users that describes the changes that a rollback cannot undo."""
    autocommit = False
    captures_results = False
    """Whether the rows of results are stored, so that their values must be exact."""

    def __init__(self, url: URL, write_log: Callable[[str], None], **connect_args: Any) -> None:
        self._write_log = write_log
        # Disable the rollback on close, which would first read the remaining rows of a result.
        self._engine = create_engine(url, connect_args=connect_args, poolclass=NullPool, pool_reset_on_return=None)
        with self.translate_errors("Could not connect to the database: "):
            self._connection = self._engine.raw_connection()
        self._driver: Any = self._connection.driver_connection

    @abstractmethod
    def begin(self, *, read_only: bool) -> None: ...

    @abstractmethod
    def is_in_transaction(self) -> bool: ...

    @abstractmethod
    def run_statement(
        self, statement: Statement, parameters: Sequence[str | None], consume_result: ResultConsumer
    ) -> str:
        """Run `statement`, pass each result to `consume_result`, and return a summary for the log."""

    @abstractmethod
    def cancel(self) -> None:
        """Cancel the running statement. Another thread calls this, possibly more than once, and it must not raise."""

    def enable_autocommit(self) -> None:
        """Roll back the open transaction, if any, and commit each later statement separately."""
        if self.is_in_transaction():
            self._execute_sql("ROLLBACK")
        self.autocommit = True

    def may_commit(self, statement: Statement) -> bool:
        """Return whether running `statement` may make a change permanent."""
        return self.autocommit and not is_session_statement(statement)

    def roll_back(self) -> RollbackResult:
        """Roll back after a `StatementError`, and return what is known about the earlier statements."""
        self.check_connection()  # This raises if the connection was lost, when the statement's outcome is unknown.
        return RollbackResult.UNKNOWN if self.autocommit else RollbackResult.COMPLETE

    def check_connection(self) -> None:
        self._execute_sql("SELECT 1")

    def commit(self) -> None:
        self._execute_sql("COMMIT", "The commit failed: ")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def translate_errors(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except (self._engine.dialect.loaded_dbapi.Error, UnicodeError) as error:
            raise StatementError(prefix + _format_error(error)) from None

    def _execute_sql(self, sql: str, prefix: str = "") -> list[Any]:
        with self.translate_errors(prefix), closing(self._driver.cursor()) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []


def is_session_statement(statement: Statement) -> bool:
    """Return whether `statement` only reads or changes the state of the session."""
    words = statement.words
    return words[0] in _SESSION_KEYWORDS and words[:2] != ["SET", "STATEMENT"] and not is_compound(words)


def _format_error(error: Exception) -> str:
    match error:
        case Exception(args=(int(code), str(message))):
            return f"{collapse_whitespace(message)} (error {code})"
    return collapse_whitespace(str(error))


def format_row_count(row_count: int) -> str:
    return "1 row" if row_count == 1 else f"{row_count:,} rows"
