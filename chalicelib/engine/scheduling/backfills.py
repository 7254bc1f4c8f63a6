"""Advances a backfill by creating a new run whenever one of its runs ends."""

from collections import Counter
from datetime import datetime, timedelta

from chalicelib.domain.common import ids
from chalicelib.domain.runs.reasons import AUTHORIZATION_CODES, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import Trigger
from chalicelib.domain.schedules.backfills import Backfill, BackfillState
from chalicelib.engine.conflict_retries import retry_on_conflict
from chalicelib.engine.run_transitions import update_runs_with_retry
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import WriteOutcome
from chalicelib.store import keys

_POLL_INTERVAL = timedelta(seconds=30)
"""The interval at which a backfill is advanced if no message arrives."""


def advance_backfill(runtime: Runtime, backfill_id: str) -> None:
    def commit_advance() -> WriteOutcome | None:
        backfill = runtime.repository.get(keys.build_backfill_key(backfill_id))
        if backfill is None or backfill.state is not BackfillState.RUNNING:
            return None
        return commit_units(runtime, [_build_advance_unit(runtime, backfill, runtime.clock.now())])[0]

    retry_on_conflict(commit_advance)


def _build_advance_unit(runtime: Runtime, backfill: Backfill, now: datetime) -> UnitOfWork:
    """Return the backfill's next runs and updated count in one transaction, so that a crash cannot run a slot twice."""
    runs = list(runtime.repository.get_many(keys.build_run_key, backfill.open_run_ids).values())
    open_runs = [run for run in runs if not run.has_ended]
    ended_runs = [run for run in runs if run.has_ended]
    # A missing permission or a deletion that blocked one run would also block all remaining runs.
    denial_reasons = (
        run.reason for run in ended_runs if run.reason and run.reason.code in {*AUTHORIZATION_CODES, ReasonCode.DELETED}
    )
    reason = backfill.reason or next(denial_reasons, None)
    if reason:
        update_runs_with_retry(runtime, open_runs, lambda run: run.request_cancellation(reason, now))

    job = runtime.repository.get_required(keys.build_job_key(backfill.job_id))
    slots = [] if reason else backfill.slot_times[backfill.started_count :][: backfill.concurrency - len(open_runs)]
    new_runs = [
        Run(
            id=ids.generate_run_id(job.id, now),
            job=job.name,
            job_revision=backfill.job_revision,
            approved_revisions=backfill.approved_revisions,
            trigger=Trigger.BACKFILL,
            run_as=backfill.run_as,
            scheduled_time=slot,
            postponed_to=now,
            backfill=backfill.id,
        )
        for slot in slots
    ]
    updated_backfill = backfill.copy_with(
        reason=reason,
        started_count=backfill.started_count + len(new_runs),
        open_run_ids=[run.id for run in open_runs + new_runs],
        ended=dict(Counter(backfill.ended) + Counter(run.state for run in ended_runs)),
        next_check_time=now + _POLL_INTERVAL,
    )
    if not updated_backfill.open_run_ids:
        state = BackfillState.CANCELLED if reason else BackfillState.DONE
        updated_backfill = updated_backfill.copy_with(
            state=state, next_check_time=None, expire_time=now + runtime.repository.get_installation().history_retention
        )
    return UnitOfWork(messages=[QueueMessage(run.id, now) for run in new_runs]).save(updated_backfill, *new_runs)
