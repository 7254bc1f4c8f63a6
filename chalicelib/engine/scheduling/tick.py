"""The tick: one pass over all due work. Any number of ticks may run concurrently.

A shard message produces only job messages, and a job message only run messages, so workers cannot cause a message loop.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import batched, chain, islice

from chalicelib.domain.alerts.health import DeadlineCheck
from chalicelib.domain.data.datasources import CleanupRecord
from chalicelib.domain.resources.settings import Heartbeat
from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD, RESEND_TIMEOUT
from chalicelib.domain.schedules.backfills import Backfill
from chalicelib.engine.alerts.deadline_checks import check_deadlines
from chalicelib.engine.messages import build_shard_message_id
from chalicelib.engine.recovery.corrupt_runs import run_with_repair
from chalicelib.engine.recovery.garbage_collection import collect_garbage
from chalicelib.engine.recovery.job_erasure import erase_expired_jobs
from chalicelib.engine.recovery.overdue_runs import recover_overdue_runs
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.engine.scheduling.time_zone_migration import migrate_time_zone
from chalicelib.engine.unit_of_work import run_with_bisection, send_messages
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import Key, KeyRange
from chalicelib.store import index_partitions, keys
from chalicelib.store.record_mapping import build_put
from chalicelib.store.repository import Repository

log = logging.getLogger(__name__)

_BATCH_SIZE = 500
_HEARTBEAT_INTERVAL = timedelta(seconds=10)

_MAX_CLAIM_DURATION = timedelta(seconds=8)
_MAX_CLAIM_BATCH_COUNT = 4
"""The limits on what a tick claims itself.

A larger load is dispatched immediately, because Lambda takes most of a minute to scale up the workers.
"""

_PURGE_SECONDS_OF_MINUTE = range(10, 50)
"""The seconds of each minute in which a tick may purge.

Slots are on the full minute, and a purge would hold the write lock that their starts need.
"""

_ERASURE_SECOND_OF_HOUR = 37 * 60 + 15
"""The first tick after this second of each hour erases expired jobs. Few schedules have a slot near it."""

_PAGE_SIZE = 1000


def dispatch_shards(runtime: Runtime, now: datetime) -> None:
    for shard in range(runtime.limits.shard_count):
        # Each message is sent separately, because ids that are sent together share an SQS message and thus a worker.
        if not send_messages(runtime.queue, runtime.clock, [QueueMessage(build_shard_message_id(shard), now)]):
            return


def dispatch_shard_jobs(runtime: Runtime, shard: int) -> None:
    now = runtime.clock.now()
    key_range = KeyRange(
        "",
        index_partitions.build_time_sort_key(now + CLAIM_LOOKAHEAD) + keys.MAX_KEY_SUFFIX,
        page_size=_PAGE_SIZE,
        shard=shard,
    )
    for entries in batched(runtime.repository.query_index([index_partitions.CURSORS], key_range), _PAGE_SIZE):
        if not send_messages(
            runtime.queue, runtime.clock, [QueueMessage(keys.parse_job_id(entry.key), now) for entry in entries]
        ):
            return


def execute_tick(
    runtime: Runtime, time_budget: timedelta, lookahead: timedelta = CLAIM_LOOKAHEAD, *, claim_locally: bool = False
) -> None:
    """Process the due work for up to `time_budget`. The remainder stays in the index for the next tick.

    Set `claim_locally` if the next tick follows immediately, because workers would only race with it for the same jobs.
    A failing phase does not prevent the others from running, and the first failure is raised at the end.
    """
    now, backlog_count = runtime.clock.now(), 0
    deadline = now + time_budget
    failures: list[Exception] = []
    heartbeat_age_seconds = 0.0

    # Recovery runs first, so that a dead worker's run is closed before the job's next slot sees it as running. It gets
    # only part of `time_budget`, so that a backlog cannot prevent slots from being claimed.
    recovery_delay = min(RESEND_TIMEOUT, runtime.limits.lease_duration, runtime.limits.queue_timeout)
    for partition, cutoff_time in (index_partitions.WAITING, now), (index_partitions.STARTING, now - recovery_delay):
        with _collect_failure(failures):
            for batch in _query_due_keys(
                runtime, partition, cutoff_time, deadline=runtime.clock.now() + time_budget / 6
            ):
                backlog_count += len(
                    run_with_repair(
                        runtime, partial(recover_overdue_runs, runtime), [keys.parse_run_id(key) for key in batch]
                    )
                )
    with _collect_failure(failures):
        (_claim_locally if claim_locally else _claim_or_dispatch)(
            runtime, now, lookahead, claim_deadline=now + min(_MAX_CLAIM_DURATION, time_budget * 2 / 3)
        )
        # A tick that fails to claim must not record a heartbeat.
        heartbeat_age_seconds = _record_heartbeat(runtime.repository, now)
        runtime.metrics.record_tick(heartbeat_age_seconds, backlog_count)
    with _collect_failure(failures):
        for batch in _query_due_keys(
            runtime, index_partitions.PENDING_DELIVERIES, now - RESEND_TIMEOUT, deadline=deadline
        ):
            send_messages(runtime.queue, runtime.clock, [QueueMessage(key.partition, now) for key in batch])
    with _collect_failure(failures):
        if runtime.clock.now().second in _PURGE_SECONDS_OF_MINUTE:
            runtime.repository.purge_expired(int(now.timestamp()))
    with _collect_failure(failures):
        migrate_time_zone(runtime, deadline=deadline)
    with _collect_failure(failures):
        for batch in _query_due_keys(runtime, index_partitions.MAINTENANCE_TASKS, now, deadline=deadline):
            _run_maintenance_tasks(runtime, batch, failures)
    with _collect_failure(failures):
        if (now.timestamp() - _ERASURE_SECOND_OF_HOUR) % 3600 < heartbeat_age_seconds:
            erase_expired_jobs(runtime, deadline=deadline)
    if failures:
        raise failures[0]


@contextmanager
def _collect_failure(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if all(type(error) is not type(earlier_error) for earlier_error in failures):
            if failures:
                log.exception("Another phase of the tick also failed")
            failures.append(error)


def _claim_locally(runtime: Runtime, now: datetime, lookahead: timedelta, *, claim_deadline: datetime) -> None:
    for batch in _query_due_keys(runtime, index_partitions.CURSORS, now + lookahead, deadline=claim_deadline):
        _claim_batch(runtime, batch, lookahead)


def _claim_or_dispatch(runtime: Runtime, now: datetime, lookahead: timedelta, *, claim_deadline: datetime) -> None:
    batches = _query_due_keys(runtime, index_partitions.CURSORS, now + lookahead)
    first_batches = list(islice(batches, _MAX_CLAIM_BATCH_COUNT + 1))
    if len(first_batches) > _MAX_CLAIM_BATCH_COUNT and runtime.limits.shard_count > 1:
        dispatch_shards(runtime, now)
        return
    for batch in chain(first_batches, batches):
        if runtime.clock.now() < claim_deadline:
            _claim_batch(runtime, batch, lookahead)
        elif len(batch) < _BATCH_SIZE:
            # Dispatching a batch to the workers takes one request, whereas claiming it takes a thousand.
            send_messages(runtime.queue, runtime.clock, [QueueMessage(keys.parse_job_id(key), now) for key in batch])
        else:  # There may be more due cursors than one tick can list.
            dispatch_shards(runtime, now)
            return


def _claim_batch(runtime: Runtime, cursor_keys: Sequence[Key], lookahead: timedelta) -> None:
    run_with_repair(
        runtime, partial(claim_slots, runtime, lookahead=lookahead), [keys.parse_job_id(key) for key in cursor_keys]
    )


def _run_maintenance_tasks(runtime: Runtime, batch: Sequence[Key], failures: list[Exception]) -> None:
    ids_by_type = keys.group_maintenance_ids(batch)
    send_messages(
        runtime.queue,
        runtime.clock,
        [QueueMessage(backfill_id, runtime.clock.now()) for backfill_id in ids_by_type[Backfill]],
    )
    for operation, due_ids in (
        (check_deadlines, ids_by_type[DeadlineCheck]),
        (collect_garbage, ids_by_type[CleanupRecord]),
    ):
        if due_ids:
            with _collect_failure(failures):
                run_with_bisection(partial(operation, runtime), due_ids)


def _query_due_keys(
    runtime: Runtime, partition: str, cutoff_time: datetime, *, deadline: datetime | None = None
) -> Iterator[Sequence[Key]]:
    # Each shard returns a full page, so with many shards a page of `_BATCH_SIZE` would delay the first batch.
    key_range = KeyRange(
        "",
        index_partitions.build_time_sort_key(cutoff_time) + keys.MAX_KEY_SUFFIX,
        page_size=min(_BATCH_SIZE, 4 * _BATCH_SIZE // runtime.limits.shard_count),
    )
    for batch in batched((entry.key for entry in runtime.repository.query_index([partition], key_range)), _BATCH_SIZE):
        yield batch
        if deadline and runtime.clock.now() >= deadline:
            return


def _record_heartbeat(repository: Repository, now: datetime) -> float:
    """Write the heartbeat if it is due, and return the seconds since the previous heartbeat."""
    version, last_heartbeat = repository.get_if_readable(keys.HEARTBEAT)
    if last_heartbeat is None or abs(now - last_heartbeat.time) >= _HEARTBEAT_INTERVAL:
        repository.write([[build_put(Heartbeat(time=now, version=version))]])
    return max((now - last_heartbeat.time).total_seconds(), 0) if last_heartbeat else 0
