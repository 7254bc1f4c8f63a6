"""Resends the messages of overdue runs, and ends attempts whose lease or callback timeout has expired."""

from collections.abc import Sequence

from chalicelib.domain.common import ids
from chalicelib.domain.common.time_types import format_duration
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import RESEND_TIMEOUT, Run
from chalicelib.domain.runs.stale_runs import is_possibly_missed
from chalicelib.engine.execution.blocked_runs import revalidate_runs
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units, send_messages
from chalicelib.ports.queue import QueueMessage
from chalicelib.store import keys


def recover_overdue_runs(runtime: Runtime, run_ids: Sequence[str]) -> list[str]:
    """Recover `run_ids`, and return the ids of the runs that are late to start.

    A conflict means that another process is handling the run, so no write is retried.
    """
    runs = runtime.repository.get_many(keys.build_run_key, run_ids).values()
    now = runtime.clock.now()
    abandoned_runs = {
        run.id: run
        for run in runs
        if run.is_abandoned(now, runtime.limits.queue_timeout) or is_possibly_missed(run, now)
    }

    unresponsive_runs = [run for run in abandoned_runs.values() if run.is_calling or run.is_awaiting_callback]
    jobs = runtime.repository.get_many(keys.build_job_key, (run.job_id for run in unresponsive_runs))
    closed_runs = [
        run.finish_attempt(_build_timeout_result(runtime, run, jobs[run.job_id]), jobs[run.job_id], now)
        for run in unresponsive_runs
    ]
    overdue_runs = [run for run in runs if run.id not in abandoned_runs and run.is_resend_due(now)]
    resend_units = [
        UnitOfWork(messages=[QueueMessage(run.id, run.due_time)]).save(run.record_resend(now)) for run in overdue_runs
    ]
    commit_units(runtime, build_transition_units(runtime, closed_runs, now) + resend_units)
    send_messages(
        runtime.queue,
        runtime.clock,
        [QueueMessage(ids.build_advance_message_id(run.id), now) for run in runs if run.is_poll_due(now)],
    )

    if unstarted_ids := [run.id for run in abandoned_runs.values() if run.is_startable]:
        revalidate_runs(runtime, unstarted_ids, prepare_calls=False)  # On AWS the tick's role cannot read secrets.
    return [run.id for run in runs if run.is_startable and now >= run.due_time + RESEND_TIMEOUT]


def _build_timeout_result(runtime: Runtime, run: Run, job: Job) -> AttemptResult:
    if run.is_calling:
        lease_duration = format_duration(runtime.limits.lease_duration)
        message = f"The worker was silent for {lease_duration}. The target may or may not have done the work."
        return AttemptResult.from_failure(ReasonCode.LOST, message, is_retryable=True)
    callback_timeout = format_duration(job.definition.async_time_out)
    return AttemptResult.from_failure(
        ReasonCode.ASYNC_TIMEOUT, f"The target did not call back within {callback_timeout}.", is_retryable=True
    )
