"""Decides whether a run can acquire its job's lock, a connection permit and a task pool permit."""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.runs import start_rules
from chalicelib.domain.runs.concurrency import ConnectionPermit, Lock
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.start_rules import DeferRun, SkipRun
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.engine.concurrency.backlog_ordering import find_blocked_run_ids
from chalicelib.engine.concurrency.permits import PermitSnapshot, pop_permit
from chalicelib.engine.concurrency.task_permits import TaskPermitAllocator, get_task_pool
from chalicelib.engine.runtime import Limits
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository
from chalicelib.targets.registry import STEP_BUILDERS

_RECENT_RUN_COUNT = 20


class ConcurrencyDecision(NamedTuple):
    blocker: SkipRun | DeferRun | None = None
    lock: Lock | None = None
    connection_permit: ConnectionPermit | None = None
    task_permit: ConnectionPermit | None = None

    @property
    def records(self) -> list[Lock | ConnectionPermit]:
        """The lock and permits to write in the same transaction as the start or the deferral."""
        return [record for record in (self.lock, self.connection_permit, self.task_permit) if record]


class ConcurrencyController:
    """Makes the concurrency decisions of one batch, so that no two of its runs get the same permit."""

    def __init__(
        self, repository: Repository, limits: Limits, run_job_pairs: Sequence[tuple[Run, Job]], now: datetime
    ) -> None:
        self._repository, self._limits, self._now = repository, limits, now
        self._locks = repository.get_many(
            keys.build_lock_key, (job.id for _, job in run_job_pairs if job.definition.only_one_instance)
        )
        delayed_runs = (
            run
            for run, job in run_job_pairs
            if start_rules.can_overtake_backlog(run, job, now)
            and not (job.id in self._locks and run.id in self._locks[job.id].run_ids)
        )
        self._blocked_run_ids = find_blocked_run_ids(repository, delayed_runs)
        referenced_run_ids = (*filter(None, [*lock.run_ids, lock.queued_run_id]) for lock in self._locks.values())
        self._runs = repository.get_many(keys.build_run_key, referenced_run_ids)
        self._free_permits: dict[str, list[ConnectionPermit]] = {}
        self._allocators: dict[TaskPool, TaskPermitAllocator] = {}

    def decide_start(self, run: Run, job: Job, connection: Connection | None) -> ConcurrencyDecision:
        decision = (
            self._decide_job_lock(run, job) if job.definition.only_one_instance else self._decide_member_start(run)
        )
        if decision.blocker:
            return decision
        # A run keeps its job's lock while it waits, so that later slots follow the overlap policy instead of
        # accumulating. It holds no permit while it waits for another permit, so two runs cannot deadlock.
        attempt, free_permits = len(run.attempts) + 1, None
        if connection and (limit := connection.spec.max_concurrency):
            if connection.id not in self._free_permits:
                self._free_permits[connection.id] = PermitSnapshot(
                    self._repository, connection.id, self._now
                ).list_free_permits(limit)
            if not (free_permits := self._free_permits[connection.id]):
                message = (
                    f"Waiting for a permit of the connection {connection.spec.name!r}, which takes {limit} at once."
                )
                return decision._replace(blocker=DeferRun(ReasonCode.WAITING.create_reason(message), connection.id))
        if (pool := get_task_pool(self._limits, job)) and _starts_with_task(run, job):
            if pool not in self._allocators:
                self._allocators[pool] = TaskPermitAllocator(self._repository, self._limits, pool, self._now)
            allocator = self._allocators[pool]
            if (task_permit := allocator.allocate_permit(run, attempt=attempt, step=0)) is None:
                return decision._replace(blocker=DeferRun(allocator.wait_reason, pool, pool=pool))
            decision = decision._replace(task_permit=task_permit)
        return (
            decision._replace(
                connection_permit=pop_permit(free_permits, run.id).copy_with(run_id=run.id, attempt=attempt)
            )
            if free_permits
            else decision
        )

    def _decide_job_lock(self, run: Run, job: Job) -> ConcurrencyDecision:
        lock = self._locks.get(job.id) or Lock(job_id=job.id)
        if run.attempts and run.id in lock.run_ids:
            return ConcurrencyDecision()
        holders = [self._runs[run_id] for run_id in lock.run_ids if run_id != run.id and run_id in self._runs]
        queued_run_id = lock.queued_run_id if lock.queued_run_id != run.id else None
        # A run that holds the lock must not yield to the slot that is waiting for that lock.
        queued_run = self._runs.get(queued_run_id) if queued_run_id and run.id not in lock.run_ids else None
        blocker = start_rules.decide_overlap(
            run, job, holders, queued_run, self._now, self._limits.queue_timeout, self._limits.poll_interval
        )
        if blocker is None and run.id in self._blocked_run_ids:
            return ConcurrencyDecision(DeferRun(start_rules.DEFER_FOR_BACKLOG.reason, job.id))
        if blocker is None:
            return ConcurrencyDecision(lock=lock.copy_with(run_ids=[run.id], queued_run_id=queued_run_id))
        should_enqueue = isinstance(blocker, DeferRun) and blocker.is_queued_slot and lock.queued_run_id != run.id
        return ConcurrencyDecision(blocker, lock.copy_with(queued_run_id=run.id) if should_enqueue else None)

    def _decide_member_start(self, run: Run) -> ConcurrencyDecision:
        """Defer a cell until the runs that its job had in progress when the step began have ended.

        This applies even if the job allows overlapping runs.
        """
        if run.parent is None or run.is_inline or run.attempts:
            return ConcurrencyDecision()
        earlier_runs = self._repository.query_collection(
            keys.get_run_collection(run.job_id),
            KeyRange("", run.history_sort_key, descending=True, page_size=_RECENT_RUN_COUNT),
        )
        active_runs = [
            earlier_run
            for earlier_run in islice(earlier_runs, _RECENT_RUN_COUNT)
            if earlier_run.attempts and earlier_run.parent != run.parent and earlier_run.is_active(self._now)
        ]
        if not active_runs:
            return ConcurrencyDecision()
        return ConcurrencyDecision(
            DeferRun(
                ReasonCode.WAITING.create_reason(f"Waiting for the job's run {active_runs[0].id}."),
                run.job_id,
                preceding_runs=active_runs,
            )
        )


def _starts_with_task(run: Run, job: Job) -> bool:
    return any(map(callable, STEP_BUILDERS[job.kind](job.definition, run)[:1]))
