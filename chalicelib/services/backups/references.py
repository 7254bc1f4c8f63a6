"""Finds the secrets and blobs that a stored item references, which a backup must include."""

from dataclasses import dataclass, field

from chalicelib.domain.data.datasources import CleanupRecord, Datasource
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.ports.store import Item
from chalicelib.store import keys
from chalicelib.store.repository import decode_if_readable

ReferencingRecord = Connection | Environment | Datasource | CleanupRecord


@dataclass
class BackupSummary:
    item_count: int = 0
    secret_count: int = 0
    file_count: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.item_count:,} items, {self.secret_count:,} secrets and {self.file_count:,} files"


def decode_referencing_record(item: Item) -> ReferencingRecord | None:
    if item.key == keys.build_cleanup_key(item.key.partition).key:
        return decode_if_readable(CleanupRecord, item)
    collections: list[keys.RecordCollection[ReferencingRecord]] = [
        keys.CONNECTIONS,
        keys.ENVIRONMENTS,
        keys.DATASOURCES,
    ]
    return next(
        (
            decode_if_readable(collection.model, item)
            for collection in collections
            if collection.partition == item.key.partition
        ),
        None,
    )


def list_secret_ids(record: ReferencingRecord) -> list[str]:
    if isinstance(record, Connection):
        return [record.secret_id] if record.secret_id else []
    return list(record.secret_ids.values()) if isinstance(record, Environment) else []


def list_blob_keys(record: ReferencingRecord) -> list[str]:
    """Return the keys of the blobs that `record` references.

    Logs are referenced by the cleanup record that will delete them.
    """
    if isinstance(record, Datasource):
        return [record.current.key] if record.current else []
    return record.blob_keys if isinstance(record, CleanupRecord) else []
