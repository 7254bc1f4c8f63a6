"""Creates a run for each upcoming slot."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD, Run
from chalicelib.domain.runs.stale_runs import renew_claim
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.engine.recovery.missed_slots import reconcile_missed_slots
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.schedule_state import ScheduleState, load_schedule_states
from chalicelib.engine.unit_of_work import send_messages
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put, copy_written_version
from chalicelib.store.repository import Repository


class _SlotClaim(NamedTuple):
    runs: list[Run]
    cursor: Cursor


def claim_slots(runtime: Runtime, job_ids: Sequence[str], lookahead: timedelta = CLAIM_LOOKAHEAD) -> list[str]:
    """Claim the slots of `job_ids` within `lookahead`, and return the ids of the jobs whose cursor was not advanced.

    The cursor is advanced only after the runs are created and their messages sent, so the claim is repeated after a
    crash at any point.
    """
    now = runtime.clock.now()
    states = load_schedule_states(runtime.repository, job_ids)
    if outage_times := {state.job.id: now for state in states if _is_cursor_overdue(state, now)}:
        reconcile_missed_slots(runtime, outage_times)
        states = [state for state in states if state.job.id not in outage_times]
        states += load_schedule_states(runtime.repository, list(outage_times))
    overdue_job_ids = [state.job.id for state in states if _is_cursor_overdue(state, now)]

    claims = [
        claim
        for state in states
        if not _is_cursor_overdue(state, now) and (claim := _plan_claim(state, now + lookahead))
    ]
    runs_to_send, unconfirmed_job_ids = _create_runs(runtime.repository, [*claim.runs for claim in claims])
    if not send_messages(runtime.queue, runtime.clock, [QueueMessage(run.id, run.due_time) for run in runs_to_send]):
        unconfirmed_job_ids |= {run.job_id for run in runs_to_send}
    cursors = [claim.cursor for claim in claims if claim.cursor.job_id not in unconfirmed_job_ids]
    outcomes = runtime.repository.write([[build_put(cursor)] for cursor in cursors])
    unadvanced_job_ids = [
        cursor.job_id
        for cursor, outcome in zip(cursors, outcomes, strict=True)
        if outcome is not WriteOutcome.COMMITTED
    ]
    return [*overdue_job_ids, *unconfirmed_job_ids, *unadvanced_job_ids]


def _is_cursor_overdue(state: ScheduleState, now: datetime) -> bool:
    return state.cursor.next_slot is not None and state.cursor.next_slot + state.job.jitter_delay <= now


def _plan_claim(state: ScheduleState, end_time: datetime) -> _SlotClaim | None:
    job, calculator, cursor, has_zone_changed = state
    if cursor.next_slot is None or cursor.next_slot > end_time:
        return _SlotClaim([], cursor) if has_zone_changed else None
    slots = list(calculator.iterate_slots(cursor.after, end_time))
    advanced_cursor = cursor.move_to(slots[-1] if slots else cursor.after, calculator)
    return _SlotClaim([Run.from_slot(job, slot) for slot in slots], advanced_cursor)


def _create_runs(repository: Repository, runs: list[Run]) -> tuple[list[Run], set[str]]:
    """Return the runs that were created or were already queued, and the ids of the jobs with a slot that may lack a
    run.
    """
    created_runs, conflicting_runs = _write_runs(repository, runs)
    existing_runs = repository.get_many(keys.build_run_key, (run.id for run in conflicting_runs))
    # A worker that read the job before its last edit may be about to discard one of these runs. Writing a new version
    # makes that deletion conflict, so the worker reads the run again.
    renewed_runs = [renew_claim(existing_runs[run.id], run) for run in conflicting_runs if run.id in existing_runs]
    queued_runs, unconfirmed_runs = _write_runs(
        repository, [run for run in renewed_runs if run.state is RunState.QUEUED]
    )
    missing_runs = [run for run in conflicting_runs if run.id not in existing_runs]
    return created_runs + queued_runs, {run.job_id for run in unconfirmed_runs + missing_runs}


def _write_runs(repository: Repository, runs: list[Run]) -> tuple[list[Run], list[Run]]:
    puts = [build_put(run) for run in runs]
    outcomes = list(zip(runs, puts, repository.write([[put] for put in puts]), strict=True))
    return (
        [copy_written_version(run, put) for run, put, outcome in outcomes if outcome is WriteOutcome.COMMITTED],
        [run for run, _, outcome in outcomes if outcome is not WriteOutcome.COMMITTED],
    )
