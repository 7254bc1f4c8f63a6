"""Grants the permits of a task pool, oldest run first."""

from datetime import datetime

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.concurrency import ConnectionPermit
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.engine.concurrency.permits import PermitSnapshot, pop_permit
from chalicelib.engine.concurrency.wait_queue import list_pool_waiters
from chalicelib.engine.runtime import Limits
from chalicelib.store.repository import Repository


def get_task_pool(limits: Limits, job: Job) -> TaskPool | None:
    """Return the pool that bounds the tasks of `job`, or None if this backend does not bound them."""
    pool = job.definition.target.task_pool
    return pool if pool in limits.max_concurrent_tasks else None


class TaskPermitAllocator:
    """Allocates permits to one batch of runs from one snapshot of `pool`, so that no two runs get the same permit."""

    def __init__(self, repository: Repository, limits: Limits, pool: TaskPool, now: datetime) -> None:
        limit, permits = limits.max_concurrent_tasks[pool], PermitSnapshot(repository, pool, now)
        self.holder_ids = set(permits.holders.values())
        self.wait_reason = pool.create_wait_reason(limit)
        self._free_permits = permits.list_free_permits(limit)
        waiters = list_pool_waiters(repository, pool, len(self._free_permits))
        self._waiters = {(run.scheduled_time, run.id) for run in waiters}

    def allocate_permit(self, run: Run, *, attempt: int, step: int) -> ConnectionPermit | None:
        """Return a permit to write along with `run`, or None if older waiters need all the free ones."""
        priority = run.scheduled_time, run.id
        if sum(waiter < priority for waiter in self._waiters) >= len(self._free_permits):
            return None
        self._waiters.discard(priority)
        return pop_permit(self._free_permits, run.id).copy_with(run_id=run.id, attempt=attempt, step=step)
