"""The storage key of each record type.

All records of one job share a partition, so writes are distributed across as many partitions as there are jobs.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from chalicelib.domain.alerts.deliveries import Delivery, Webhook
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
from chalicelib.domain.schedules.backfills import BACKFILL_ID_PREFIX as BACKFILL
from chalicelib.domain.schedules.backfills import Backfill
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.security.users import Administrators, Token, User, UserName
from chalicelib.ports.store import Key
from chalicelib.store.case_folding import fold_case

MAX_KEY_SUFFIX = "\U0010ffff"
"""The highest code point. Appended to a prefix, it gives the upper bound of the keys with that prefix."""


@dataclass(frozen=True, slots=True)
class RecordKey[R: Record]:
    model: type[R]
    key: Key


@dataclass(frozen=True, slots=True)
class RecordCollection[R: Record]:
    """The records of one type under one key prefix in one partition, ordered by sort key."""

    model: type[R]
    partition: str
    prefix: str = ""

    def build_key(self, sort_key: str) -> RecordKey[R]:
        return RecordKey(self.model, Key(self.partition, self.prefix + sort_key))

    def build_name_key(self, name: str) -> RecordKey[R]:
        return self.build_key(build_name_sort_key(name))


@lru_cache(maxsize=1024)
def build_name_sort_key(name: str) -> str:
    """Return a sort key that orders names case-insensitively and fits DynamoDB's limit of 1,024 bytes.

    The digest distinguishes names that differ only in case.
    """
    return f"{fold_case(name)[:128]}\t{ids.compute_digest(name)}"


INSTALLATION = RecordKey(InstallationSettings, Key("installation", "settings"))
ZONE_CHANGE = RecordKey(TimeZoneMigration, Key("installation", "zone-change"))
ADMINISTRATORS = RecordKey(Administrators, Key("installation", "administrators"))
UNFINISHED_RESTORE = RecordKey(UnfinishedRestore, Key("installation", "restore"))
FORMER_ADDRESS_MIGRATION = RecordKey(FormerAddressMigration, Key("installation", "former-address-migration"))
HEARTBEAT = RecordKey(Heartbeat, Key("tick", "heartbeat"))

JOB_SEARCH_INDEX = [RecordCollection(JobSummary, f"jobs#{shard}") for shard in range(8)]
JOB_TOMBSTONES = [RecordCollection(JobTombstone, f"former-jobs#{shard}") for shard in range(8)]
FOLDERS = RecordCollection(KnownFolder, "folders")
USER_NAMES = RecordCollection(UserName, "users")
CONNECTIONS = RecordCollection(Connection, "connections")
ENVIRONMENTS = RecordCollection(Environment, "environments")
CALENDARS = RecordCollection(Calendar, "calendars")
DATASOURCES = RecordCollection(Datasource, "datasources")
FORMER_ADDRESSES = RecordCollection(FormerAddress, "former-addresses")
WEBHOOKS = RecordCollection(Webhook, "webhooks")


def build_job_summary_key(name: str) -> RecordKey[JobSummary]:
    return JOB_SEARCH_INDEX[zlib.crc32(name.encode()) % len(JOB_SEARCH_INDEX)].build_name_key(name)


def build_job_tombstone_key(job_id: str) -> RecordKey[JobTombstone]:
    return JOB_TOMBSTONES[zlib.crc32(job_id.encode()) % len(JOB_TOMBSTONES)].build_key(job_id)


def build_name_tombstone_key(name: str) -> RecordKey[NameTombstone]:
    return RecordKey(NameTombstone, Key(f"former#{ids.compute_digest(name)}", "name"))


def build_job_key(job_id: str) -> RecordKey[Job]:
    return RecordKey(Job, Key(f"job#{job_id}", "job"))


def build_cursor_key(job_id: str) -> RecordKey[Cursor]:
    return RecordKey(Cursor, Key(f"job#{job_id}", "cursor"))


def build_lock_key(job_id: str) -> RecordKey[Lock]:
    return RecordKey(Lock, Key(f"job#{job_id}", "lock"))


def build_health_key(job_id: str) -> RecordKey[JobHealth]:
    return RecordKey(JobHealth, Key(f"job#{job_id}", "health"))


def parse_job_id(key: Key) -> str:
    return key.partition.removeprefix("job#")


def get_run_collection(job_id: str) -> RecordCollection[Run]:
    return RecordCollection(Run, f"job#{job_id}", "run#")


def get_cell_collection(job_id: str) -> RecordCollection[Run]:
    return RecordCollection(Run, f"job#{job_id}", "cell#")


def build_run_key(run_id: str) -> RecordKey[Run]:
    """Return the key of `run_id`. Inline cells have their own prefix, which excludes them from the group's history."""
    job_id, _, stamp = run_id.partition("-")
    return RecordKey(Run, Key(f"job#{job_id}", f"cell#{stamp}" if ids.is_cell_id(run_id) else f"run#{stamp}"))


def parse_run_id(key: Key) -> str:
    return f"{parse_job_id(key)}-{key.sort.partition('#')[2]}"


def build_deadline_check_key(job_id: str) -> RecordKey[DeadlineCheck]:
    return RecordKey(DeadlineCheck, Key(f"job#{job_id}", "watch"))


def get_backfill_collection(job_id: str) -> RecordCollection[Backfill]:
    return RecordCollection(Backfill, f"job#{job_id}", "backfill#")


def build_backfill_key(backfill_id: str) -> RecordKey[Backfill]:
    job_id, _, stamp = backfill_id.removeprefix(BACKFILL).partition("-")
    return get_backfill_collection(job_id).build_key(stamp)


def get_permit_collection(connection_id: str) -> RecordCollection[ConnectionPermit]:
    return RecordCollection(ConnectionPermit, f"places#{connection_id}")


def get_waiter_collection(scope: str) -> RecordCollection[Waiter]:
    return RecordCollection(Waiter, f"waiters#{scope}")


def build_cleanup_key(cleanup_id: str) -> RecordKey[CleanupRecord]:
    return RecordKey(CleanupRecord, Key(cleanup_id, "litter"))


def group_maintenance_ids(item_keys: Iterable[Key]) -> dict[type[Record], list[str]]:
    """Return the ids of the deadline checks, backfills and cleanup records in `item_keys`, by record type."""
    ids_by_type: dict[type[Record], list[str]] = {DeadlineCheck: [], Backfill: [], CleanupRecord: []}
    for key in item_keys:
        if key.sort == "watch":
            ids_by_type[DeadlineCheck].append(parse_job_id(key))
        elif key.sort == "litter":
            ids_by_type[CleanupRecord].append(key.partition)
        else:
            ids_by_type[Backfill].append(BACKFILL + parse_run_id(key))
    return ids_by_type


def get_audit_collection(job_id: str) -> RecordCollection[AuditItem]:
    return RecordCollection(AuditItem, f"job#{job_id}", "audit#")


def build_audit_key(item: AuditItem) -> RecordKey[AuditItem]:
    return (
        get_audit_collection(item.job_id).build_key(item.id)
        if item.job_id
        else RecordKey(AuditItem, Key(f"audit#{item.id}", "audit"))
    )


def build_idempotency_key(scope: str, external_id: str) -> RecordKey[IdempotencyRecord]:
    return RecordKey(IdempotencyRecord, Key(f"receipt#{ids.compute_digest(f'{scope}/{external_id}')}", "receipt"))


def get_dependent_collection(resource_id: str) -> RecordCollection[ReverseDependency]:
    return RecordCollection(ReverseDependency, f"uses#{resource_id}")


def get_managed_collection(file_id: str) -> RecordCollection[ManagedResource]:
    return RecordCollection(ManagedResource, f"file#{ids.compute_digest(file_id)}")


def build_user_key(user_id: str) -> RecordKey[User]:
    return RecordKey(User, Key(f"user#{user_id}", "user"))


def get_token_collection(user_id: str) -> RecordCollection[Token]:
    return RecordCollection(Token, f"user#{user_id}", "token#")


def build_delivery_key(delivery_id: str) -> RecordKey[Delivery]:
    return RecordKey(Delivery, Key(delivery_id, "delivery"))


def build_mail_quota_key(quota_id: str) -> RecordKey[MailQuota]:
    return RecordKey(MailQuota, Key(f"mail-quota#{quota_id}", "quota"))


def get_digest_collection(digest_id: str) -> RecordCollection[DigestEntry]:
    return RecordCollection(DigestEntry, f"digest#{digest_id}")
