"""Masks and stores the log of an ended task, and reads the log of a running task from the task runner."""

from collections.abc import Sequence
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.data.datasources import CleanupRecord
from chalicelib.domain.runs.run import Run
from chalicelib.domain.security.log_redaction import LogRedactor
from chalicelib.engine.execution.secret_resolution import list_task_secrets
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.steps.context import StepContext
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.blobs import BlobStore
from chalicelib.ports.support.task_commands import LOG_TRUNCATION_NOTICE
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES

_WITHHELD_NOTICE = "[The log is withheld: a secret was changed while the task ran, so the old one cannot be masked.]\n"

_OFFSET_STRIDE = 10**10
"""The offset range reserved for each attempt. It exceeds the length of any run's log."""


def mask_log(log: bytes, secrets: Sequence[str | None]) -> str:
    if log and None in secrets:
        return _WITHHELD_NOTICE
    redactor = LogRedactor(list(filter(None, secrets)))
    if len(log) > LOG_HEAD_BYTES + LOG_TAIL_BYTES:
        return (
            redactor.redact_head(log[:LOG_HEAD_BYTES])
            + LOG_TRUNCATION_NOTICE.decode()
            + redactor.redact_tail(log[-LOG_TAIL_BYTES:])
        )
    return redactor.redact_head(log) if len(log) == LOG_HEAD_BYTES else redactor.redact_log(log)


def _build_log_key(task_id: str) -> str:
    return f"logs/{task_id}.log"


def store_log(context: StepContext, task_id: str, log_bytes: bytes) -> UnitOfWork:
    if not log_bytes:
        return UnitOfWork()
    # A slower worker may have read the log after the task was cleaned up, and must not overwrite the complete log.
    if not context.runtime.blobs.exists(_build_log_key(task_id)):
        context.runtime.blobs.put(_build_log_key(task_id), log_bytes)
    expire_time = context.now + context.installation.history_retention
    return UnitOfWork().save(
        CleanupRecord(
            id=f"{task_id}-log", due_time=expire_time, blob_keys=[_build_log_key(task_id)], run_id=context.run.id
        )
    )


class LogPage(NamedTuple):
    text: str
    next_offset: int
    has_more: bool


def read_page(runtime: Runtime, run: Run, offset: int, max_length: int, secrets: Sequence[str]) -> LogPage:
    """Return up to `max_length` characters of the log of `run` from `offset`, with `secrets` masked.

    An offset is an attempt's index times `_OFFSET_STRIDE`, plus a count of characters from that attempt's start.
    A full page ends with the offset of its last attempt, so that the next page reads no earlier attempt again.
    """
    first_index, skip_count = divmod(offset, _OFFSET_STRIDE)
    redactor, text = LogRedactor(secrets), ""
    for index in range(first_index, len(run.attempts)):
        part = redactor.redact_log(_read_attempt_log(runtime, run, index + 1).encode())
        end = skip_count + max_length - len(text)
        text += part[skip_count:end]
        if end < len(part):
            return LogPage(text, index * _OFFSET_STRIDE + end, has_more=True)
        skip_count = max(skip_count - len(part), 0)
    return LogPage(text, offset + len(text), has_more=False)


def _read_attempt_log(runtime: Runtime, run: Run, attempt_number: int) -> str:
    """Return one attempt's part of the log. While the attempt is open, each result begins with the previous one."""
    text = (f"--- attempt {attempt_number} ---\n" if attempt_number > 1 else "") + _read_stored_log(
        runtime.blobs, run, attempt_number
    )
    task = run.progress.task if run.is_running_steps and run.progress and attempt_number == len(run.attempts) else None
    if task and task.handle:
        secrets = list_task_secrets(runtime, task)
        live_text = "" if None in secrets else mask_log(runtime.tasks.read_log(task.handle), secrets)
        # An incomplete line may end in part of a secret, which cannot be masked.
        text += live_text[: live_text.rfind("\n") + 1]
    return text


def _read_stored_log(blobs: BlobStore, run: Run, attempt_number: int) -> str:
    stored_logs = [
        blobs.get(_build_log_key(task_id)) or b""
        for task_id in run.log_task_ids or ()
        if ids.parse_attempt_number(task_id) == attempt_number
    ]
    texts = [text.decode() for text in stored_logs] or [run.attempts[attempt_number - 1].output or ""]
    return "".join(text.removesuffix("\n") + "\n" for text in texts if text)
