"""Converts records to conditional writes."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from chalicelib.domain.alerts.deliveries import Delivery, DeliveryState, Webhook
from chalicelib.domain.alerts.digests import DigestEntry, MailQuota
from chalicelib.domain.alerts.former_addresses import FormerAddress, FormerAddressMigration
from chalicelib.domain.alerts.health import DeadlineCheck, JobHealth
from chalicelib.domain.common import ids
from chalicelib.domain.common.model import Record
from chalicelib.domain.data.datasources import CleanupRecord, Datasource
from chalicelib.domain.jobs.audit import AuditItem
from chalicelib.domain.jobs.job import IdempotencyRecord, Job, KnownFolder, NameTombstone, ReverseDependency
from chalicelib.domain.jobs.search_index import JobSummary, JobTombstone
from chalicelib.domain.manifests.managed_resources import ManagedResource
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.resources.settings import Heartbeat, InstallationSettings, TimeZoneMigration, UnfinishedRestore
from chalicelib.domain.runs.concurrency import ConnectionPermit, Lock, Waiter
from chalicelib.domain.runs.run import Run
from chalicelib.domain.schedules.backfills import Backfill
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.security.users import Administrators, Token, User, UserName
from chalicelib.ports.store import Delete, IndexKey, Item, Key, Put, VersionCheck
from chalicelib.store import index_partitions, keys

FORMAT_VERSION = 2
"""The format version of item bodies. A change that older code would misread must increment it and add a migration."""


class _RecordLocation(NamedTuple):
    record_key: keys.RecordKey[Record]
    index_key: IndexKey | None = None
    expire_time: datetime | None = None
    search_text: str | None = None
    has_volatile_index_key: bool = False


def _locate_run(run: Run) -> _RecordLocation:
    if run.has_ended:
        return _RecordLocation(
            keys.build_run_key(run.id),
            IndexKey(index_partitions.get_ended_partition(run.state), index_partitions.build_run_sort_key(run.id)),
            run.expire_time,
        )
    index_key = (
        IndexKey(index_partitions.WAITING, index_partitions.build_time_sort_key(run.next_check_time))
        if run.next_check_time
        else IndexKey(index_partitions.STARTING, index_partitions.build_run_sort_key(run.id))
    )
    return _RecordLocation(keys.build_run_key(run.id), index_key)


def _locate_cursor(cursor: Cursor) -> _RecordLocation:
    if cursor.next_slot is None:
        return _RecordLocation(keys.build_cursor_key(cursor.job_id))
    is_due_at_next_tick = cursor.next_slot - cursor.after <= timedelta(minutes=1)
    return _RecordLocation(
        keys.build_cursor_key(cursor.job_id),
        IndexKey(index_partitions.CURSORS, index_partitions.build_time_sort_key(cursor.next_slot)),
        has_volatile_index_key=is_due_at_next_tick,
    )


def _locate_delivery(delivery: Delivery) -> _RecordLocation:
    if delivery.state is DeliveryState.PENDING:
        return _RecordLocation(
            keys.build_delivery_key(delivery.id),
            IndexKey(index_partitions.PENDING_DELIVERIES, index_partitions.build_time_sort_key(delivery.due_time)),
        )
    return _RecordLocation(
        keys.build_delivery_key(delivery.id),
        IndexKey(index_partitions.ENDED_DELIVERIES, delivery.id),
        delivery.expire_time,
    )


def _locate_health(health: JobHealth) -> _RecordLocation:
    return _RecordLocation(
        keys.build_health_key(health.job_id),
        IndexKey(index_partitions.FAILING, health.job_id) if health.is_failing else None,
    )


def _build_maintenance_index_key(due_time: datetime | None) -> IndexKey | None:
    return (
        IndexKey(index_partitions.MAINTENANCE_TASKS, index_partitions.build_time_sort_key(due_time))
        if due_time
        else None
    )


def _locate_waiter(waiter: Waiter) -> _RecordLocation:
    return _RecordLocation(
        keys.get_waiter_collection(waiter.scope).build_key(
            f"{index_partitions.build_time_sort_key(waiter.wait_start_time)} {waiter.run_id}"
        ),
        None,
        waiter.expire_time,
    )


_RECORD_LOCATORS: dict[type[Record], Callable[[Any], _RecordLocation]] = {
    Run: _locate_run,
    Cursor: _locate_cursor,
    Delivery: _locate_delivery,
    Job: lambda job: _RecordLocation(keys.build_job_key(job.id)),
    JobSummary: lambda summary: _RecordLocation(
        keys.build_job_summary_key(summary.name), search_text=summary.search_text
    ),
    JobTombstone: lambda tombstone: _RecordLocation(
        keys.build_job_tombstone_key(tombstone.id), search_text=tombstone.search_text
    ),
    NameTombstone: lambda tombstone: _RecordLocation(keys.build_name_tombstone_key(tombstone.name)),
    Lock: lambda lock: _RecordLocation(keys.build_lock_key(lock.job_id)),
    Waiter: _locate_waiter,
    ConnectionPermit: lambda permit: _RecordLocation(
        keys.get_permit_collection(permit.connection_id).build_key(f"{permit.number:03}")
    ),
    DeadlineCheck: lambda check: _RecordLocation(
        keys.build_deadline_check_key(check.job_id), _build_maintenance_index_key(check.due_time)
    ),
    Backfill: lambda backfill: _RecordLocation(
        keys.build_backfill_key(backfill.id),
        _build_maintenance_index_key(backfill.next_check_time),
        backfill.expire_time,
    ),
    CleanupRecord: lambda cleanup: _RecordLocation(
        keys.build_cleanup_key(cleanup.id), _build_maintenance_index_key(cleanup.due_time)
    ),
    Datasource: lambda datasource: _RecordLocation(keys.DATASOURCES.build_name_key(datasource.name)),
    Calendar: lambda calendar: _RecordLocation(keys.CALENDARS.build_name_key(calendar.spec.name)),
    JobHealth: _locate_health,
    ReverseDependency: lambda dependency: _RecordLocation(
        keys.get_dependent_collection(dependency.dependency_id).build_key(dependency.job_id)
    ),
    IdempotencyRecord: lambda record: _RecordLocation(
        keys.build_idempotency_key(record.scope, record.external_id), None, record.expire_time
    ),
    ManagedResource: lambda resource: _RecordLocation(
        keys.get_managed_collection(resource.file_id).build_key(resource.id)
    ),
    KnownFolder: lambda folder: _RecordLocation(keys.FOLDERS.build_name_key(folder.path)),
    AuditItem: lambda item: _RecordLocation(keys.build_audit_key(item), IndexKey(index_partitions.AUDIT, item.id)),
    User: lambda user: _RecordLocation(keys.build_user_key(user.id)),
    UserName: lambda entry: _RecordLocation(keys.USER_NAMES.build_name_key(entry.name)),
    Token: lambda token: _RecordLocation(
        keys.get_token_collection(token.user_id).build_key(token.id), None, token.expire_time
    ),
    Connection: lambda connection: _RecordLocation(keys.CONNECTIONS.build_name_key(connection.spec.name)),
    Environment: lambda environment: _RecordLocation(keys.ENVIRONMENTS.build_name_key(environment.spec.name)),
    Webhook: lambda webhook: _RecordLocation(keys.WEBHOOKS.build_name_key(webhook.spec.name)),
    MailQuota: lambda quota: _RecordLocation(keys.build_mail_quota_key(quota.id), None, quota.expire_time),
    DigestEntry: lambda entry: _RecordLocation(
        keys.get_digest_collection(entry.digest_id).build_key(entry.delivery_id), None, entry.expire_time
    ),
    FormerAddress: lambda former_address: _RecordLocation(keys.FORMER_ADDRESSES.build_name_key(former_address.address)),
    FormerAddressMigration: lambda _: _RecordLocation(keys.FORMER_ADDRESS_MIGRATION),
    Administrators: lambda _: _RecordLocation(keys.ADMINISTRATORS),
    InstallationSettings: lambda _: _RecordLocation(keys.INSTALLATION),
    TimeZoneMigration: lambda _: _RecordLocation(keys.ZONE_CHANGE),
    UnfinishedRestore: lambda _: _RecordLocation(keys.UNFINISHED_RESTORE),
    Heartbeat: lambda _: _RecordLocation(keys.HEARTBEAT),
}


def get_record_key(record: Record) -> Key:
    return _RECORD_LOCATORS[type(record)](record).record_key.key


def build_put(record: Record, *, excluded_fields: set[str] | None = None) -> Put:
    """Return a write that is conditional on `record.version`. A record without a version must not exist yet."""
    record_key, index_key, expire_time, search_text, has_volatile_index_key = _RECORD_LOCATORS[type(record)](record)
    item = Item(
        record_key.key,
        ids.generate_version(),
        FORMAT_VERSION,
        record.model_dump_json(exclude=excluded_fields, exclude_none=True),
    )
    return Put(
        item,
        record.version,
        index_key,
        int(expire_time.timestamp()) + 1 if expire_time else None,
        search_text,
        has_volatile_index_key,
    )


def copy_written_version[R: Record](record: R, put: Put) -> R:
    return record.copy_with(version=put.item.version)


def copy_version_from[R: Record](stored: Record | None, record: R) -> R:
    """Return `record` with the version of `stored`, so that writing it replaces `stored`."""
    return record.copy_with(version=stored.version if stored else None)


def build_delete(record: Record) -> Delete:
    assert record.version, "record.version is not set; read the record before deleting it"
    return Delete(get_record_key(record), record.version)


def build_version_check(record: Record) -> VersionCheck:
    return VersionCheck(get_record_key(record), record.version)
