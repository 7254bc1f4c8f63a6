"""Erases the definitions of deleted jobs, on request or when their history has expired."""

from collections.abc import Iterable
from datetime import datetime
from itertools import batched

from chalicelib.domain.common.model import Record
from chalicelib.domain.common.time_types import MIN_TIMESTAMP
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.search_index import JobTombstone
from chalicelib.domain.security.users import SYSTEM_ACTOR, Actor
from chalicelib.engine.execution.output_redaction import find_unmasked_values
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units, run_with_bisection
from chalicelib.ports.store import StoreUnavailableError, WriteOutcome
from chalicelib.store import index_partitions, keys
from chalicelib.store.repository import FULL_RANGE, Repository

_WRITE_BATCH_SIZE = 100
_TOMBSTONE_BATCH_SIZE = 20


def erase_expired_jobs(runtime: Runtime, *, deadline: datetime) -> None:
    """Erase each job that was deleted over `historyDays` ago. A later call continues what `deadline` interrupts."""
    cutoff = runtime.clock.now() - runtime.repository.get_installation().history_retention
    tombstones = (
        tombstone
        for _, tombstone in runtime.repository.query_if_readable(keys.JOB_TOMBSTONES, FULL_RANGE)
        if tombstone and not tombstone.is_erased and (tombstone.delete_time is None or tombstone.delete_time <= cutoff)
    )
    for batch in batched(tombstones, _TOMBSTONE_BATCH_SIZE):
        run_with_bisection(lambda part: _erase_if_expired(runtime, part, cutoff), list(batch))
        if runtime.clock.now() >= deadline:
            return


def find_open_runs(repository: Repository) -> dict[str, str]:
    """Return the id of one open run of each job that has any, by job id."""
    entries = repository.query_index([index_partitions.STARTING, index_partitions.WAITING])
    return {keys.parse_job_id(key): keys.parse_run_id(key) for _, key in entries}


def build_erasure(runtime: Runtime, job: Job, actor: Actor) -> UnitOfWork:
    """Erase the copies of the deleted job's definition, and return the unit of work that erases the job itself.

    The job is erased last, so that an interrupted erasure is repeated. `job` must have no open run.
    """
    job = job.copy_with(
        has_unmaskable_output=job.masked_since != MIN_TIMESTAMP and find_unmasked_values(runtime.repository, job) != []
    )
    audit_items = (
        item
        for _, item in runtime.repository.query_if_readable([keys.get_audit_collection(job.id)], FULL_RANGE)
        if item
    )
    # Schedule items stay: they hold only times and authors, and stale claims are checked against them.
    _write_records(
        runtime,
        (
            item.copy_with(before=None, after=None)
            for item in audit_items
            if (item.before or item.after) and not item.action.endswith(".schedule")
        ),
    )
    _write_records(
        runtime,
        (
            run.copy_with(snapshot=None)
            for run in runtime.repository.query_collection(keys.get_cell_collection(job.id))
            if run.snapshot
        ),
    )
    tombstone = runtime.repository.get(keys.build_job_tombstone_key(job.id)) or JobTombstone(
        id=job.id, folder=job.folder
    )
    item = create_audit_item(actor, f"{job.kind}.erase", runtime.clock.now(), job=job)
    return UnitOfWork().save(job.erase_definition(), tombstone.copy_with(is_erased=True), item)


def _erase_if_expired(runtime: Runtime, tombstones: list[JobTombstone], cutoff: datetime) -> list[WriteOutcome]:
    jobs = runtime.repository.get_many(keys.build_job_key, (tombstone.id for tombstone in tombstones))
    open_runs = find_open_runs(runtime.repository)
    units = []
    for tombstone in tombstones:
        job = jobs[tombstone.id]
        if job.update_time > cutoff:
            units.append(UnitOfWork().save(tombstone.copy_with(delete_time=job.update_time)))
        elif job.id not in open_runs:
            units.append(build_erasure(runtime, job, SYSTEM_ACTOR))
    return commit_units(runtime, units)


def _write_records(runtime: Runtime, records: Iterable[Record]) -> None:
    """Write `records` without retrying conflicts: only a concurrent erasure rewrites an audit item or an ended run."""
    for batch in batched(records, _WRITE_BATCH_SIZE):
        if WriteOutcome.UNKNOWN in commit_units(runtime, [UnitOfWork().save(record) for record in batch]):
            raise StoreUnavailableError("the store did not confirm an erasure")
