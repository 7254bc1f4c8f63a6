"""Executes one data task. Each kind of task imports its libraries on first use."""

import errno
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path

from chalicelib.data.errors import DataTaskError
from chalicelib.data.execution_context import STOP_POLL_INTERVAL, STOPPED_MESSAGE, ExecutionContext
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec, FlowTaskSpec, MailTaskSpec, SqlTaskSpec
from chalicelib.domain.security.redaction import redact_password
from chalicelib.ports.mail import Mailer, MailError, SmtpSender
lazy from chalicelib.data.flows.runner import run_flow
lazy from chalicelib.data.mail import send_mail
lazy from chalicelib.data.sql.runner import run_sql

_STOP_TIMEOUT = 3
"""The seconds that a database server has to confirm a stop.

An unreachable server rolls back when it loses the connection.
"""

_MAX_FAILURE_LENGTH = 2000


def execute_data_task(
    spec: DataTaskSpec,
    files: Mapping[str, Path],
    *,
    scratch_directory: Path,
    stop: threading.Event,
    write_log: Callable[[str], None],
    forbidden_directory: Path | None,
    smtp: SmtpSender,
    mailer: Mailer | None,
) -> DataTaskResult:
    password = None if isinstance(spec, FlowTaskSpec) else spec.password

    committed = threading.Event()

    def run_task() -> DataTaskResult:
        with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
            context = ExecutionContext(
                files, Path(directory), stop, lambda line: write_log(redact_password(line, password)), committed
            )
            context.raise_if_stopped()
            return _dispatch_task(spec, context, forbidden_directory, smtp, mailer)

    try:
        result = _run_until_stopped(run_task, stop)
    except (DataTaskError, MailError) as failure:
        result = DataTaskResult(failure=str(failure), is_retryable=failure.retryable)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        result = DataTaskResult(
            failure="The worker's disk is full; select less data, or use an engine with more disk space"
        )
    message = result.failure and redact_password(result.failure, password)[:_MAX_FAILURE_LENGTH]
    return result.copy_with(failure=message, has_committed=committed.is_set())


def _dispatch_task(
    spec: DataTaskSpec,
    context: ExecutionContext,
    forbidden_directory: Path | None,
    smtp: SmtpSender,
    mailer: Mailer | None,
) -> DataTaskResult:
    match spec:
        case SqlTaskSpec():
            return DataTaskResult(tables=run_sql(spec, context, forbidden_directory))
        case FlowTaskSpec():
            return DataTaskResult(tables=run_flow(spec, context))
        case MailTaskSpec():
            return send_mail(spec, context, smtp, mailer)


def _run_until_stopped(run_task: Callable[[], DataTaskResult], stop: threading.Event) -> DataTaskResult:
    future: Future[DataTaskResult] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(run_task())
        except BaseException as error:
            future.set_exception(error)

    # A daemon thread can be abandoned in an uninterruptible call, such as a connect.
    threading.Thread(target=resolve_future, daemon=True).start()
    while not (future.done() or stop.is_set()):
        wait([future], STOP_POLL_INTERVAL)
    if not wait([future], _STOP_TIMEOUT).done:
        raise DataTaskError(f"{STOPPED_MESSAGE}, and the stop was not confirmed within {_STOP_TIMEOUT} seconds")
    return future.result()
