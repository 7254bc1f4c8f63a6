"""Writes a backup while the installation is running."""

from collections.abc import Callable
from contextlib import closing
from typing import IO

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.data.datasources import CleanupRecord, Datasource
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.blobs import BlobStore
from chalicelib.ports.store import ScanItems
from chalicelib.ports.vault import Vault
from chalicelib.services.backups import archive
from chalicelib.services.backups.archive import BackupHeader, BackupLine, ChunkLine, ItemLine, SecretLine
from chalicelib.services.backups.references import (
    BackupSummary,
    ReferencingRecord,
    decode_referencing_record,
    list_blob_keys,
    list_secret_ids,
)
from chalicelib.store import keys
from chalicelib.store.record_mapping import FORMAT_VERSION, build_version_check
from chalicelib.store.repository import Repository

_MAX_ATTEMPTS = 3


class _StaleReferenceError(Exception):
    """A secret or table was replaced after the item that references it was read."""


def create_backup(
    runtime: Runtime, scan_items: ScanItems, file: IO[bytes], report_progress: Callable[[BackupSummary], None]
) -> BackupSummary:
    if runtime.repository.get_if_readable(keys.UNFINISHED_RESTORE)[0]:
        raise ConflictError("A restore into this installation has not finished; run it again first.")
    for _ in range(_MAX_ATTEMPTS):
        file.seek(0)
        file.truncate()
        try:
            return _write_archive(runtime, scan_items, file, report_progress)
        except _StaleReferenceError:
            continue
    raise ConflictError("Secrets or datasources kept being replaced while they were read; try again.")


def _write_archive(
    runtime: Runtime, scan_items: ScanItems, file: IO[bytes], report_progress: Callable[[BackupSummary], None]
) -> BackupSummary:
    now, summary = runtime.clock.now(), BackupSummary()
    header = BackupHeader(
        version=archive.ARCHIVE_VERSION,
        format=FORMAT_VERSION,
        id=ids.generate_id(),
        time=now,
        one_machine=runtime.capabilities.runs_local_tasks,
    )
    with archive.open_writer(file, header) as write_line, closing(scan_items()) as puts:
        for put in puts:
            write_line(ItemLine.from_put(put))
            summary.item_count += 1
            if (record := decode_referencing_record(put.item)) and not _write_references(
                runtime.vault, runtime.blobs, record, write_line, summary
            ):
                _report_missing_reference(runtime.repository, record, summary)
            report_progress(summary)
    return summary


def _write_references(
    vault: Vault,
    blobs: BlobStore,
    record: ReferencingRecord,
    write_line: Callable[[BackupLine], None],
    summary: BackupSummary,
) -> bool:
    """Write the secrets and blobs that `record` references. Return True if all of them exist."""
    is_complete = True
    for secret_id in list_secret_ids(record):
        if (value := vault.get(secret_id)) is None:
            is_complete = False
            continue
        write_line(SecretLine(id=secret_id, value=value))
        summary.secret_count += 1
    for key in list_blob_keys(record):
        if not blobs.exists(key):
            is_complete = False
            continue
        with blobs.open(key) as content:
            while data := content.read(archive.CHUNK_BYTES):
                write_line(ChunkLine(key=key, data=data, last=False))
        write_line(ChunkLine(key=key, data=b"", last=True))
        summary.file_count += 1
    return is_complete


def _report_missing_reference(repository: Repository, record: ReferencingRecord, summary: BackupSummary) -> None:
    if isinstance(record, CleanupRecord):
        return  # A cleanup record is written before its blobs, and outlives them.
    if repository.find_failed_checks([build_version_check(record)]):
        raise _StaleReferenceError
    if isinstance(record, Datasource):
        summary.notes.append(f"The table of the datasource {record.name!r} is missing; run its job again.")
    else:
        summary.notes.append(f"A secret of {record.spec.name!r} is missing; set it again.")
