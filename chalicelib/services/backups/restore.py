"""Restores a backup into an empty installation.

A stack's tick runs concurrently, so the order of the writes matters.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.resources.settings import InstallationSettings, Settings, UnfinishedRestore
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.steps.context import StepContext
from chalicelib.engine.steps.step_results import finish_attempt
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.blobs import BlobStore
from chalicelib.ports.store import Put, ScanItems, StoreUnavailableError, WriteOutcome
from chalicelib.ports.vault import Vault
from chalicelib.services.backups import archive
from chalicelib.services.backups.archive import BackupHeader, ChunkLine, ItemLine, SecretLine
from chalicelib.services.backups.references import BackupSummary, decode_referencing_record
from chalicelib.services.backups.restore_warnings import list_restore_warnings
from chalicelib.services.common.request_context import run_transaction
from chalicelib.store import index_partitions, keys
from chalicelib.store.record_mapping import build_put, copy_version_from
from chalicelib.store.repository import Repository, decode_if_readable

_BATCH_SIZE = 200
_MAX_WRITE_ATTEMPTS = 6
_SCRIPTS_OS_USER = "slotwise-scripts"

_OPEN_RUN_PARTITIONS = {index_partitions.STARTING, index_partitions.WAITING}
_PENDING_WORK_PARTITIONS = {
    index_partitions.CURSORS,
    index_partitions.MAINTENANCE_TASKS,
    index_partitions.PENDING_DELIVERIES,
}

_NEW_STACK_KEYS = {keys.HEARTBEAT.key, keys.INSTALLATION.key}
"""The keys that a new stack's tick writes in its first minute."""

_INTERRUPTED_RESULT = AttemptResult.from_failure(
    ReasonCode.LOST,
    "It was in progress when the backup was made, and may or may not have done its work.",
    is_retryable=True,
)


def restore_backup(
    runtime: Runtime,
    scan_items: ScanItems,
    file: IO[bytes],
    header: BackupHeader,
    report_progress: Callable[[BackupSummary], None],
) -> BackupSummary:
    """Restore `file`, which the caller has verified.

    Every step is idempotent, so an interrupted restore can be run again.
    """
    _begin_restore(runtime, scan_items, header)
    summary, waiting_count, lost_count = BackupSummary(), 0, 0
    needs_os_users = runtime.capabilities.exposes_store_to_tasks and not header.one_machine
    # The items that the tick acts on are written last. A job that ran before its author was restored would be
    # auto-paused, and a cursor restored before its runs would have their slots counted as missed.
    with TemporaryFile() as run_spool, TemporaryFile() as work_spool:
        for item_lines in batched(_extract_archive(runtime.vault, runtime.blobs, file, summary), _BATCH_SIZE):
            puts = _partition_items(runtime, item_lines, run_spool, work_spool)
            _write_items(runtime.repository, list(map(_assign_os_user, puts)) if needs_os_users else puts)
            report_progress(summary)
        for batch in batched(_read_spool(run_spool), _BATCH_SIZE):
            interrupted_runs = {
                put.key: run
                for put in batch
                if (run := decode_if_readable(Run, put.item)) and _has_active_executor(run)
            }
            _write_items(runtime.repository, [put for put in batch if put.key not in interrupted_runs])
            for run in interrupted_runs.values():
                _fail_interrupted_attempt(runtime, run)
            waiting_count, lost_count = (
                waiting_count + len(batch) - len(interrupted_runs),
                lost_count + len(interrupted_runs),
            )
        for batch in batched(_read_spool(work_spool), _BATCH_SIZE):
            _write_items(runtime.repository, batch)
    run_transaction(
        runtime, lambda: (UnitOfWork().delete(runtime.repository.get_required(keys.UNFINISHED_RESTORE)), None)
    )
    summary.notes += list_restore_warnings(runtime, header, waiting_count=waiting_count, lost_count=lost_count)
    return summary


def _begin_restore(runtime: Runtime, scan_items: ScanItems, header: BackupHeader) -> None:
    if unfinished_restore := runtime.repository.get(keys.UNFINISHED_RESTORE):
        if unfinished_restore.backup_id != header.id:
            raise ConflictError("The target holds part of another backup; finish that restore, or use a new target.")
        return
    with closing(scan_items()) as puts:
        has_items = any(put.key not in _NEW_STACK_KEYS for put in puts)
    if has_items or runtime.repository.get_installation().settings != Settings():
        raise ConflictError(
            "The target is not empty, and nothing was written. Restore into a new data directory, or into a new stack"
            " before its first `admin-token`."
        )
    run_transaction(runtime, lambda: (UnitOfWork().save(UnfinishedRestore(backup_id=header.id)), None))


def _extract_archive(vault: Vault, blobs: BlobStore, file: IO[bytes], summary: BackupSummary) -> Iterator[ItemLine]:
    """Store the secrets and blobs in `file`, and yield its item lines."""
    with TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, "file")
        for line in archive.read_lines(file):
            match line:
                case ItemLine():
                    summary.item_count += 1
                    yield line
                case SecretLine():
                    vault.put(line.id, line.value)
                    summary.secret_count += 1
                case ChunkLine():
                    with temporary_path.open("ab") as content:
                        content.write(line.data)
                    if line.last:
                        blobs.put_file(line.key, temporary_path)
                        temporary_path.unlink(missing_ok=True)
                        summary.file_count += 1


def _partition_items(
    runtime: Runtime, item_lines: Iterable[ItemLine], run_spool: IO[bytes], work_spool: IO[bytes]
) -> list[Put]:
    puts = []
    for item_line in item_lines:
        index_partition = item_line.mark.partition if item_line.mark else None
        if (
            index_partition in _OPEN_RUN_PARTITIONS
            or index_partition in _PENDING_WORK_PARTITIONS
            or item_line.key == keys.ZONE_CHANGE.key
        ):
            (run_spool if index_partition in _OPEN_RUN_PARTITIONS else work_spool).write(
                item_line.model_dump_json().encode() + b"\n"
            )
        elif item_line.key == keys.INSTALLATION.key:
            _restore_settings(runtime, InstallationSettings.model_validate_json(item_line.body))
        elif item_line.key != keys.HEARTBEAT.key:
            puts.append(item_line.put)
    return puts


def _assign_os_user(put: Put) -> Put:
    """Return `put`, with a dedicated OS user if it stores an environment that has none.

    A user who could run containers on AWS must not gain local processes that can read this store.
    """
    record = decode_referencing_record(put.item)
    if not isinstance(record, Environment) or record.spec.os_user:
        return put
    return build_put(copy_version_from(None, record.copy_with(spec=record.spec.copy_with(os_user=_SCRIPTS_OS_USER))))


def _read_spool(spool: IO[bytes]) -> Iterator[Put]:
    spool.seek(0)
    return (ItemLine.model_validate_json(line).put for line in spool)


def _restore_settings(runtime: Runtime, restored: InstallationSettings) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        current = runtime.repository.get_installation()
        return UnitOfWork().save(copy_version_from(current, restored.copy_with(listen_url=current.listen_url))), None

    run_transaction(runtime, build_unit)


def _write_items(repository: Repository, puts: Sequence[Put]) -> None:
    """Write `puts`, retrying unconfirmed writes.

    A conflict is ignored: an earlier attempt wrote the item, and it has changed since.
    """
    for attempt_index in range(_MAX_WRITE_ATTEMPTS):
        outcomes = repository.write([[put] for put in puts])
        puts = [put for put, outcome in zip(puts, outcomes, strict=True) if outcome is WriteOutcome.UNKNOWN]
        if not puts:
            return
        time.sleep(0.05 * 2**attempt_index)  # A new table throttles at 4,000 write units a second.
    raise StoreUnavailableError("the store keeps refusing writes")


def _has_active_executor(run: Run) -> bool:
    """Return True if `run` is executing in a worker or task, which will never report to this installation.

    A group, or a run that waits for a callback, can continue.
    """
    return run.state is RunState.RUNNING and bool(run.progress.task if run.progress else run.lease)


def _fail_interrupted_attempt(runtime: Runtime, run: Run) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        if runtime.repository.get(keys.build_run_key(run.id)):
            return UnitOfWork(), None
        now, job = (
            runtime.clock.now(),
            run.apply_snapshot(runtime.repository.get_required(keys.build_job_key(run.job_id))),
        )
        if run.progress:  # A SQL script may have committed, and then it must not be retried.
            ended = finish_attempt(
                StepContext(runtime, run, job, run.progress.copy_with(is_retryable=True), now),
                _INTERRUPTED_RESULT.reason,
            )
        else:
            ended = run.finish_attempt(_INTERRUPTED_RESULT, job, now)
        return build_transition_units(runtime, [copy_version_from(None, ended)], now)[0], None

    run_transaction(runtime, build_unit)
