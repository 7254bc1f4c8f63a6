"""Handles a running attempt's waits for capacity, during which its `responseTimeOut` is suspended."""

from datetime import timedelta
from functools import partial

from chalicelib.domain.common import ids
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.engine.concurrency.task_permits import TaskPermitAllocator, get_task_pool
from chalicelib.engine.concurrency.wait_queue import enqueue_waiters
from chalicelib.engine.steps import child_runs
from chalicelib.engine.steps.context import StepContext, StepTransition
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage

_WAITING_FOR_DATA_WORKER = ReasonCode.WAITING.create_reason(
    "Waiting for a data worker; the option DataConcurrency limits them."
)


def acquire_step_permit(context: StepContext) -> StepTransition | None:
    """Return the transition that acquires or awaits the current task step's permit, or None if the step may launch.

    Step 0 gets its permit with the run's start. A permit is released when its step ends, so that a flow's child runs
    can use it.
    """
    runtime, run, progress = context.runtime, context.run, context.progress
    if progress.step == 0 or progress.task or (pool := get_task_pool(runtime.limits, context.job)) is None:
        return None
    allocator = TaskPermitAllocator(runtime.repository, runtime.limits, pool, context.now)
    if run.id in allocator.holder_ids:
        return None
    if permit := allocator.allocate_permit(run, attempt=len(run.attempts), step=progress.step):
        return StepTransition(UnitOfWork().save(run.copy_with(awaited_pool=None), permit))
    if run.awaited_pool and run.is_poll_scheduled(context.now):
        return StepTransition(UnitOfWork(), should_yield=True)
    # The run is checked again after it is enqueued, so it cannot miss a release in between.
    waiting_run = run.copy_with(awaited_pool=pool, next_check_time=context.now + runtime.limits.poll_interval)
    return StepTransition(
        UnitOfWork().save(waiting_run),
        on_commit=partial(enqueue_waiters, runtime.repository, runtime.clock, [(run, pool)]),
    )


def update_wait_state(context: StepContext) -> StepTransition | None:
    """Return the transition that records the start or the end of a wait, or None if the stored state is current."""
    run, progress, now = context.run, context.progress, context.now
    if (reason := _get_wait_reason(context)) == run.reason:
        return None
    start_time = progress.wait_start_time or now
    if reason:
        progress = progress.copy_with(wait_start_time=start_time)
    else:
        duration = (progress.wait_duration or timedelta()) + max(now - start_time, timedelta())
        progress = progress.copy_with(wait_start_time=None, wait_duration=duration)
    parent_messages = [QueueMessage(ids.build_advance_message_id(run.parent), now)] if run.parent else []
    return StepTransition(UnitOfWork(messages=parent_messages).save(run.copy_with(reason=reason, progress=progress)))


def _get_wait_reason(context: StepContext) -> Reason | None:
    runtime, run, task = context.runtime, context.run, context.progress.task
    if run.is_stopping:
        return None
    if task and task.handle:
        return _WAITING_FOR_DATA_WORKER if runtime.tasks.is_queued(task.handle) else None
    if task:
        return ReasonCode.WAITING.create_reason(task.launch_error) if task.launch_error else None
    if (pool := run.awaited_pool) and pool in runtime.limits.max_concurrent_tasks:
        return pool.create_wait_reason(runtime.limits.max_concurrent_tasks[pool])
    children = child_runs.get_pending_runs(runtime.repository, context.progress).values()
    return next((child.reason for child in children if child.is_waiting_for_capacity), None)
