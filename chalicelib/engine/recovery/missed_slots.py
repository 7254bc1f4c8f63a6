"""Reconciles the slots that became due during an outage."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.common.time_types import ONE_MICROSECOND
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.run import MISFIRE_THRESHOLD, MissedSlots, Run
from chalicelib.domain.runs.stale_runs import can_roll_back_to_unobserved, is_outdated, is_possibly_missed, renew_claim
from chalicelib.domain.runs.start_rules import DiscardRun, SkipRun
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.missed_slots import (
    CatchUpPlan,
    create_excluded_reason,
    create_missed_reason,
    find_missed_slots,
    plan_catch_ups,
)
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.engine.job_calendars import load_job_calendars
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.schedule_state import ScheduleState, find_schedule_blocker, load_schedule_states
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import KeyRange, WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import copy_version_from

_LOOKBACK_PERIOD = timedelta(minutes=10)
"""The period of history to read before the cursor. It covers, with a margin, the runs claimed before an outage."""

_MAX_CLAIMED_RUN_COUNT = 15
"""The limit on claimed runs in one transaction, which also holds 50 catch-ups, the late slots and the alerts."""


class _ReconciliationPlan(NamedTuple):
    unit: UnitOfWork
    ended_runs: list[Run]
    """The runs that the plan ends. Their writes are not yet in `unit`."""
    is_partial: bool


class _RunGroups(NamedTuple):
    claimed_runs: list[Run]
    """The runs that are missed, or whose slots an earlier reconciliation counted."""
    counted_ids: set[str]
    """The ids of the `claimed_runs` whose slots an earlier reconciliation counted."""
    other_runs: list[Run]


class _TransactionScope(NamedTuple):
    """The part of an outage that one transaction reconciles."""

    claimed_runs: list[Run]
    schedule: Schedule
    """The job's schedule, with `max_missed_runs` reduced by the catch-ups that later transactions need."""
    missed_through: datetime
    """Slots through this time are missed."""
    late_through: datetime
    """Slots after `missed_through` and through this time are late, but still start normally."""
    is_partial: bool


class _StepResult(NamedTuple):
    unit: UnitOfWork
    ended_runs: list[Run]
    """The runs that the step ends. Their writes are not yet in `unit`."""
    unobserved_runs: dict[datetime, Run]
    """The claimed runs that the step neither writes nor ends, by slot."""


def reconcile_missed_slots(runtime: Runtime, outage_times: Mapping[str, datetime]) -> None:
    """Reconcile the missed slots of each job in `outage_times`, which maps its id to a time when the outage had begun.

    The slots that the cursor has not reached and the slots claimed before the outage share one transaction, so they
    produce one set of catch-ups regardless of which process finds them. After a conflict, the cursor or run that
    triggered the call remains in the index.
    """
    while outage_times:
        outage_times = {job_id: outage_times[job_id] for job_id in _reconcile_batch(runtime, outage_times)}


def _reconcile_batch(runtime: Runtime, outage_times: Mapping[str, datetime]) -> list[str]:
    """Commit one transaction for each job, and return the ids of the jobs whose claimed runs did not all fit.

    A long jitter causes that many claimed runs.
    """
    states = load_schedule_states(runtime.repository, list(outage_times))
    now = runtime.clock.now()
    history_range = KeyRange("", ids.format_timestamp(now), descending=True, page_size=10)
    histories = runtime.repository.query_collections(
        [keys.get_run_collection(state.job.id) for state in states], history_range, strict=True
    )
    installation = runtime.repository.get_installation()
    calendars = load_job_calendars(runtime.repository, (state.job for state in states))
    plans = []
    for state, history in zip(states, histories, strict=True):
        exclusions = calendars.get_exclusions(state.job, installation)
        start_time = min(state.cursor.after - state.job.jitter_delay, outage_times[state.job.id]) - _LOOKBACK_PERIOD
        plans.append(_plan_reconciliation(runtime, state, _list_scheduled_runs(history, start_time), exclusions, now))
    ending_units = iter(build_transition_units(runtime, [*plan.ended_runs for plan in plans], now))
    for plan in plans:
        for _ in plan.ended_runs:
            plan.unit.merge(next(ending_units))
    outcomes = commit_units(runtime, [plan.unit for plan in plans])
    return [
        state.job.id
        for state, plan, outcome in zip(states, plans, outcomes, strict=True)
        if plan.is_partial and outcome is WriteOutcome.COMMITTED
    ]


def _list_scheduled_runs(history: Iterator[Run], start_time: datetime) -> list[Run]:
    """Return the scheduled runs since `start_time`, oldest first, from a `history` that is ordered newest first.

    An unobserved run extends the range backwards, because a `MISSED` run that counts it would lie just before it.
    """
    runs, min_stamp = [], ids.format_timestamp(start_time)
    for run in history:
        if run.history_sort_key < min_stamp:
            break
        if run.is_unobserved:
            min_stamp = min(min_stamp, ids.format_timestamp(run.scheduled_time - _LOOKBACK_PERIOD))
        if run.is_scheduled:
            runs.append(run)
    return runs[::-1]


def _plan_reconciliation(
    runtime: Runtime, state: ScheduleState, runs: list[Run], exclusions: CalendarExclusions, now: datetime
) -> _ReconciliationPlan:
    """Plan one transaction for the job in `state`, whose recent scheduled runs are `runs`, oldest first."""
    job, calculator, cursor, _ = state
    renewed_runs = _renew_outdated_claims(state, runs)
    runs = [renewed_runs.get(run.id, run) for run in runs]
    groups = _group_runs(runs, cursor, now)
    scope = _select_scope(state, groups.claimed_runs, exclusions, now)

    blockers = [find_schedule_blocker(runtime.repository, run, job, calculator) for run in scope.claimed_runs]
    screening = _screen_claimed_runs(zip(scope.claimed_runs, blockers, strict=True), groups.counted_ids, now)
    missed_slot_sets = find_missed_slots(
        calculator,
        exclusions,
        (cursor.after, scope.missed_through),
        unobserved_slots=screening.unobserved_runs,
        claimed_slots=[run.scheduled_time for run in runs if run.scheduled_time not in screening.unobserved_runs],
    )
    catch_up_plan = plan_catch_ups(scope.schedule, *missed_slot_sets, now)
    outage = _build_outage_runs(job, catch_up_plan, screening.unobserved_runs, now)

    unit = screening.unit.merge(outage.unit)
    if catch_up_plan.slot_range:
        unit.save(*_mark_started_runs(runs, now))
    late_slots = calculator.iterate_slots(scope.missed_through, scope.late_through)
    late_unit = _mark_late_slots(state, groups.other_runs, late_slots, now)
    late_ids = {message.id for message in late_unit.messages}  # A transaction may write each run only once.
    unit.save(*(run for run in groups.other_runs if run.id in renewed_runs and run.id not in late_ids))
    unit.merge(late_unit).delete(*outage.unobserved_runs.values())
    unit.save(_advance_cursor(state, scope.late_through, catch_up_plan.slot_range))
    return _ReconciliationPlan(unit, screening.ended_runs + outage.ended_runs, scope.is_partial)


def _renew_outdated_claims(state: ScheduleState, runs: list[Run]) -> dict[str, Run]:
    """Return, by id, a renewed claim for each outdated run in `runs` whose slot is valid and after the cursor."""
    job, calculator, cursor, _ = state
    return {
        run.id: renew_claim(run, Run.from_slot(job, run.scheduled_time))
        for run in runs
        if is_outdated(run, job.revision) and run.scheduled_time > cursor.after and run.scheduled_time in calculator
    }


def _group_runs(runs: list[Run], cursor: Cursor, now: datetime) -> _RunGroups:
    counted_ids = {
        run.id for run in runs if is_possibly_missed(run, now) and _is_counted(run.scheduled_time, cursor, runs)
    }
    claimed_runs: list[Run] = []
    other_runs: list[Run] = []
    for run in runs:
        (claimed_runs if run.is_missed(now) or run.id in counted_ids else other_runs).append(run)
    return _RunGroups(claimed_runs, counted_ids, other_runs)


def _select_scope(
    state: ScheduleState, claimed_runs: list[Run], exclusions: CalendarExclusions, now: datetime
) -> _TransactionScope:
    """Return the whole outage, or its oldest part if `claimed_runs` do not fit in one transaction."""
    schedule = state.job.definition
    # A slot whose jitter has not elapsed is not late yet, and is left for a normal claim.
    late_through = now - state.job.jitter_delay
    missed_through = late_through - MISFIRE_THRESHOLD - ONE_MICROSECOND
    if len(claimed_runs) <= _MAX_CLAIMED_RUN_COUNT:
        return _TransactionScope(claimed_runs, schedule, missed_through, late_through, is_partial=False)

    # The latest slots have priority for catch-ups, so this transaction gets only the remaining allowance.
    selected_runs, remaining_runs = claimed_runs[:_MAX_CLAIMED_RUN_COUNT], claimed_runs[_MAX_CLAIMED_RUN_COUNT:]
    later_slots, _ = find_missed_slots(
        state.calculator,
        exclusions,
        (state.cursor.after, missed_through),
        unobserved_slots=[run.scheduled_time for run in remaining_runs],
        claimed_slots=(),
    )
    schedule = schedule.copy_with(max_missed_runs=max(schedule.max_missed_runs - later_slots.count_slots(), 0))
    last_slot = selected_runs[-1].scheduled_time
    return _TransactionScope(selected_runs, schedule, last_slot, last_slot, is_partial=True)


def _screen_claimed_runs(
    runs_with_blockers: Iterable[tuple[Run, DiscardRun | SkipRun | None]], counted_ids: Collection[str], now: datetime
) -> _StepResult:
    """Delete the runs that are already counted or discarded, and skip those that the job's schedule blocks."""
    result = _StepResult(UnitOfWork(), ended_runs=[], unobserved_runs={})
    for run, blocker in runs_with_blockers:
        if run.id in counted_ids or isinstance(blocker, DiscardRun):
            result.unit.delete(run)
        elif blocker:
            result.ended_runs.append(run.mark_skipped(blocker.reason, now))
        else:
            result.unobserved_runs[run.scheduled_time] = run
    return result


def _build_outage_runs(
    job: Job, plan: CatchUpPlan, unobserved_runs: Mapping[datetime, Run], now: datetime
) -> _StepResult:
    """Build the catch-up runs of `plan`, and one summary run each for its missed and its excluded slots.

    Each new run replaces the run of its slot in `unobserved_runs`, if there is one. Only the first catch-up gets a
    message.
    """
    remaining_runs = dict(unobserved_runs)

    def replace_claim(run: Run) -> Run:
        return copy_version_from(remaining_runs.pop(run.scheduled_time, None), run)

    def build_summary_run(slots: MissedSlots, reason: Reason) -> Run:
        return replace_claim(Run.from_slot(job, slots.first).record_missed_slots(slots, reason, now))

    catch_ups = [replace_claim(Run.from_slot(job, slot).to_catch_up(now)) for slot in plan.catch_ups]
    messages = [QueueMessage(ids.build_slot_run_id(job.id, slot), now) for slot in plan.catch_ups[:1]]
    summary_runs = []
    if plan.missed:
        summary_runs.append(build_summary_run(plan.missed, create_missed_reason(job.definition, plan.missed, now)))
    if plan.excluded:
        summary_runs.append(build_summary_run(plan.excluded, create_excluded_reason(plan.excluded)))
    return _StepResult(UnitOfWork(messages=messages).save(*catch_ups), summary_runs, remaining_runs)


def _mark_started_runs(runs: list[Run], now: datetime) -> list[Run]:
    """Return the `runs` whose start can still be rolled back, marked as observed.

    Without the mark, a start that is rolled back later would be treated as a counted slot or a second outage.
    """
    return [run.copy_with(last_resend_time=now) for run in runs if can_roll_back_to_unobserved(run)]


def _advance_cursor(state: ScheduleState, through: datetime, missed_range: tuple[datetime, datetime] | None) -> Cursor:
    """Return the cursor moved forward to `through`. Without a new `missed_range`, it keeps the previous one."""
    cursor = state.cursor.move_to(max(state.cursor.after, through), state.calculator)
    return cursor.copy_with(missed_range=missed_range or cursor.missed_range)


def _is_counted(slot: datetime, cursor: Cursor, runs: list[Run]) -> bool:
    """Return whether the latest outage in `cursor`, or a `MISSED` run in `runs`, already counts `slot`.

    A tick that was suspended during an outage may claim one of its slots, and more outages may occur before that is
    detected.
    """
    return cursor.has_counted(slot) or any(run.missed and run.missed.first <= slot <= run.missed.last for run in runs)


def _mark_late_slots(state: ScheduleState, runs: list[Run], slots: Iterator[datetime], now: datetime) -> UnitOfWork:
    """Mark the slots that are late but not missed as observed, so that they are not treated as a second outage."""
    runs_by_slot = {run.scheduled_time: run for run in runs}
    possibly_missed_slots = (run.scheduled_time for run in runs if is_possibly_missed(run, now))
    late_runs = (
        runs_by_slot.get(slot) or Run.from_slot(state.job, slot)
        for slot in sorted({*slots, *possibly_missed_slots})
        if slot in runs_by_slot or slot > state.cursor.after
    )
    resent_runs = [run.record_resend(now) for run in late_runs if run.state is RunState.QUEUED]
    return UnitOfWork(messages=[QueueMessage(run.id, now) for run in resent_runs]).save(*resent_runs)
