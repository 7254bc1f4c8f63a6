"""Wakes the runs that wait for a lock or permit when it is released, without waiting for the next tick."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import batched, chain, islice

from chalicelib.domain.common import ids
from chalicelib.domain.runs.concurrency import Waiter
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.engine.concurrency.permits import PermitSnapshot
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.clock import Clock
from chalicelib.ports.queue import QueueMessage
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_delete, build_put
from chalicelib.store.repository import FULL_RANGE, Repository

_EXTRA_WAITER_COUNT = 10
"""The number of additional waiters to read.

Concurrent releases wake the same first waiters, and some entries are obsolete.
"""

_WAITER_TTL = timedelta(days=2)


def enqueue_waiters(repository: Repository, clock: Clock, run_scope_pairs: Iterable[tuple[Run, str]]) -> None:
    expire_time = clock.now() + _WAITER_TTL
    waiters = (
        Waiter(scope=scope, run_id=run.id, wait_start_time=run.scheduled_time, expire_time=expire_time)
        for run, scope in run_scope_pairs
    )
    repository.write([[build_put(waiter)] for waiter in waiters])


def list_pool_waiters(repository: Repository, pool: TaskPool, max_count: int) -> list[Run]:
    """Return the `max_count` oldest runs that await `pool`, and delete the obsolete entries that were read."""
    waiting_runs: list[Run] = []
    batches = batched(
        repository.query_collection(
            keys.get_waiter_collection(pool), FULL_RANGE._replace(page_size=max_count + _EXTRA_WAITER_COUNT)
        ),
        max_count + _EXTRA_WAITER_COUNT,
    )
    while len(waiting_runs) < max_count and (batch := next(batches, None)):
        runs = repository.get_many(keys.build_run_key, (waiter.run_id for waiter in batch), strict=False)
        current_runs = {run.id: run for run in runs.values() if run.awaited_pool is pool}
        repository.write([[build_delete(waiter)] for waiter in batch if waiter.run_id not in current_runs])
        waiting_runs += current_runs.values()
    return waiting_runs[:max_count]


def wake_waiters(runtime: Runtime, release_counts: Counter[str]) -> list[QueueMessage]:
    """Return the messages that wake the waiters of the scopes in `release_counts`."""
    pool_limits = {pool: limit for pool, limit in runtime.limits.max_concurrent_tasks.items() if pool in release_counts}
    other_counts = Counter({scope: count for scope, count in release_counts.items() if scope not in pool_limits})
    return _wake_first_waiters(runtime.repository, runtime.clock, other_counts) + [
        *_wake_pool(runtime.repository, runtime.clock, pool, limit) for pool, limit in pool_limits.items()
    ]


def _wake_pool(repository: Repository, clock: Clock, pool: TaskPool, limit: int) -> list[QueueMessage]:
    """Wake one waiter for each free permit, not for each release: simultaneous releases see the same first waiter."""
    if not list_pool_waiters(repository, pool, 1):
        return []
    now = clock.now()
    runs = list_pool_waiters(repository, pool, len(PermitSnapshot(repository, pool, now).list_free_permits(limit)))
    return [QueueMessage(ids.build_advance_message_id(run.id) if run.is_running_steps else run.id, now) for run in runs]


def _wake_first_waiters(repository: Repository, clock: Clock, release_counts: Counter[str]) -> list[QueueMessage]:
    waiter_iterators = repository.query_collections(
        [keys.get_waiter_collection(scope) for scope in release_counts],
        FULL_RANGE._replace(page_size=2 * _EXTRA_WAITER_COUNT),
    )
    queues = list(zip(waiter_iterators, release_counts.values(), strict=True))
    now, messages = clock.now(), []
    while queues:
        heads = [list(islice(waiters, 2 * release_count + _EXTRA_WAITER_COUNT)) for waiters, release_count in queues]
        runs = repository.get_many(keys.build_run_key, (waiter.run_id for waiter in chain(*heads))).values()
        due_times = {run.id: run.due_time for run in runs if _is_still_waiting(run, now)}
        repository.write([[build_delete(waiter)] for waiter in chain(*heads) if waiter.run_id not in due_times])
        messages += [QueueMessage(*id_and_due_time) for id_and_due_time in due_times.items()]
        queues = [
            queue
            for queue, head in zip(queues, heads, strict=True)
            if head and not any(waiter.run_id in due_times for waiter in head)
        ]
    return messages


def _is_still_waiting(run: Run, now: datetime) -> bool:
    """Return whether `run` can start now. A run that waits for a retry must not block the head of the queue."""
    return run.state is RunState.QUEUED or (run.state is RunState.RETRYING and run.due_time <= now)
