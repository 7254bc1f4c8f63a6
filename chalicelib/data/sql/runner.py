"""Runs a SQL import or a SQL script."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chalicelib.data.errors import AutocommitRequiredError, DataTaskError, NonRetryableDataError, StatementError
from chalicelib.data.execution_context import STOPPED_MESSAGE, ExecutionContext
from chalicelib.data.sql.column_conversion import CsvBlock, ResultConsumer, ResultField
from chalicelib.data.sql.session import DatabaseSession, RollbackResult, is_session_statement
from chalicelib.data.sql.session_factory import open_session
from chalicelib.data.sql.statement_splitter import Statement, is_compound, split_statements
from chalicelib.data.sql.validation import validate_column_names, validate_import, validate_script
from chalicelib.domain.data.task_specs import SqlTaskSpec, TableMetadata
from chalicelib.ports.databases import DatabaseCredentials
lazy from chalicelib.data.duckdb.connection import open_duckdb, translate_duckdb_errors
lazy from chalicelib.data.sql.spool import ResultSpool

_NON_ATOMIC_KEYWORDS = {"CALL", "DO", "EXECUTE", "DROP", "SET"}
"""A statement that begins with one of these keywords may commit part of its changes and then fail."""


def run_sql(spec: SqlTaskSpec, context: ExecutionContext, forbidden_directory: Path | None) -> dict[str, TableMetadata]:
    is_import, credentials = spec.kind == "import", DatabaseCredentials(spec.url, spec.password)
    with (
        open_session(
            credentials,
            forbidden_directory,
            read_only=is_import,
            write_log=context.write_log,
            transaction=spec.transaction,
        ) as session,
        context.interrupt_on_stop(session.cancel),
        _annotate_errors(session, context),
    ):
        statements = split_statements(spec.sql, session.syntax)
        if is_import:
            validate_import(statements)
        else:
            validate_script(statements, transaction=spec.transaction)
        try:
            tables = _run_statements(spec, statements, session, context)
        except AutocommitRequiredError as error:
            if session.autocommit or is_import:
                raise
            if len(statements) > 1:
                raise NonRetryableDataError(
                    f"{error}. Set `transaction` to false, to commit each statement separately"
                ) from None
            context.write_log("The statement cannot run in a transaction, so it runs without one")
            session.enable_autocommit()
            tables = _run_statements(spec, statements, session, context)
        if not session.autocommit:
            context.raise_if_stopped()
            if not is_import:
                _commit_script(session, context)
        elif session.is_in_transaction():
            raise NonRetryableDataError(
                "The script ended in an open transaction, which was rolled back; end it with COMMIT"
            )
        return tables


def _run_statements(
    spec: SqlTaskSpec, statements: list[Statement], session: DatabaseSession, context: ExecutionContext
) -> dict[str, TableMetadata]:
    if spec.output:
        # Store the result before the commit, so that a failure to store it rolls the script back.
        return {spec.output: _capture_result(spec, statements, session, context, context.files[spec.output])}
    _execute_statements(spec, statements, session, context, lambda _, blocks: deque(blocks, 0).clear())
    return {}


def _commit_script(session: DatabaseSession, context: ExecutionContext) -> None:
    context.committed.set()
    try:
        session.commit()
    except StatementError:
        _roll_back(session, context, is_only_change=False)
        raise
    context.write_log("Committed")


def _roll_back(session: DatabaseSession, context: ExecutionContext, *, is_only_change: bool) -> None:
    """Roll back after an error, and correct `context.committed` with what the database confirms.

    `is_only_change` says that the failed statement is atomic, and that none before it changed anything.
    """
    if context.stop.is_set() and session.syntax.dialect == "mysql":
        return  # The connection is being killed.
    with suppress(StatementError):
        result = session.roll_back()
        if result is RollbackResult.INCOMPLETE:
            context.committed.set()
        elif result is RollbackResult.COMPLETE or is_only_change:
            context.committed.clear()


def _is_atomic(statement: Statement) -> bool:
    message = statement.words
    # A failed CREATE INDEX CONCURRENTLY leaves an invalid index, which IF NOT EXISTS would accept in a retry.
    return not (
        message[0] in _NON_ATOMIC_KEYWORDS
        or "CONCURRENTLY" in message
        or message[1:3] == ["OR", "FAIL"]
        or is_compound(message)
    )


def _capture_result(
    spec: SqlTaskSpec, statements: list[Statement], session: DatabaseSession, context: ExecutionContext, file: Path
) -> TableMetadata:
    with (
        open_duckdb(context.scratch_directory / "spill", threads=1) as connection,
        context.interrupt_on_stop(connection.interrupt),
        translate_duckdb_errors(),
    ):
        spool = ResultSpool(connection, context)
        session.captures_results = True

        def consume_result(fields: list[ResultField], blocks: Iterator[CsvBlock]) -> None:
            if spec.kind == "import":
                validate_column_names(fields)
            spool.consume_result(fields, blocks)

        _execute_statements(spec, statements, session, context, consume_result)
        if not spool.fields:
            raise NonRetryableDataError("No statement gave a result to publish; end the SQL with a query")
        validate_column_names(spool.fields)
        return spool.merge_parts(file)


def _execute_statements(
    spec: SqlTaskSpec,
    statements: list[Statement],
    session: DatabaseSession,
    context: ExecutionContext,
    consume_result: ResultConsumer,
) -> None:
    is_script, has_changes = spec.kind == "script", False
    for statement in statements:
        context.raise_if_stopped()
        location = "The query" if spec.kind == "import" else f"The statement at line {statement.line_number}"
        if session.syntax.dialect == "mysql" and ";" in statement.words and is_compound(statement.words):
            location = f"The statements from line {statement.line_number} on"
        if is_script and session.may_commit(statement):
            context.committed.set()
        try:
            with session.translate_errors():
                context.write_log(
                    f"{location}: {session.run_statement(statement, spec.typed_parameters, consume_result)}"
                )
        except DataTaskError as failure:
            if is_script and isinstance(failure, StatementError):
                _roll_back(session, context, is_only_change=not has_changes and _is_atomic(statement))
            raise type(failure)(f"{location} failed: {failure}") from None
        has_changes = has_changes or not is_session_statement(statement)


@contextmanager
def _annotate_errors(session: DatabaseSession, context: ExecutionContext) -> Iterator[None]:
    try:
        yield
    except DataTaskError as failure:
        message = STOPPED_MESSAGE if context.stop.is_set() else str(failure)
        raise type(failure)(
            f"{message.rstrip('.')}. {session.rollback_warning}" if session.rollback_warning else message
        ) from None
