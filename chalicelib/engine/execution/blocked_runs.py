"""Skips, fails, discards or defers due runs that are blocked from starting."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.runs.reasons import AUTHORIZATION_CODES, ReasonCode
from chalicelib.domain.runs.run import RESEND_TIMEOUT, Run
from chalicelib.domain.runs.start_rules import (
    AutoPauseJob,
    DeferRun,
    DiscardRun,
    FailRun,
    ReconcileSlots,
    SkipRun,
    StartBlocker,
)
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.alerts.routing import AlertRouter
from chalicelib.engine.concurrency.wait_queue import enqueue_waiters
from chalicelib.engine.conflict_retries import ConcurrentUpdateError
from chalicelib.engine.execution.prefetch import StartCandidate, find_start_blocker, prefetch_candidates
from chalicelib.engine.recovery.missed_slots import reconcile_missed_slots
from chalicelib.engine.run_transitions import build_transition_units, update_runs_with_retry
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.job_updates import build_auto_pause_unit
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units, send_messages
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import WriteOutcome


class RevalidationResult(NamedTuple):
    startable: list[StartCandidate]
    retry_ids: list[str]


def revalidate_runs(runtime: Runtime, run_ids: Sequence[str], *, prepare_calls: bool = True) -> RevalidationResult:
    """Read `run_ids` again, handle the blocked runs, and return the startable candidates and the ids to retry.

    Prefetched data may start a run, because the start is verified afterwards, but it must never end a run.
    """
    candidates = prefetch_candidates(runtime, run_ids, prepare_calls=prepare_calls)
    now = runtime.clock.now()
    send_messages(
        runtime.queue,
        runtime.clock,
        [
            QueueMessage(candidate.run.id, candidate.run.due_time)
            for candidate in candidates
            if candidate.run.due_time > now
        ],
    )
    decisions = [
        (candidate, find_start_blocker(runtime.limits, candidate, now))
        for candidate in candidates
        if candidate.run.due_time <= now
    ]

    missed_runs = [candidate.run for candidate, blocker in decisions if isinstance(blocker, ReconcileSlots)]
    if missed_runs:
        reconcile_missed_slots(runtime, {run.job_id: run.scheduled_time for run in reversed(missed_runs)})
    deferrals = [(candidate, blocker) for candidate, blocker in decisions if isinstance(blocker, DeferRun)]
    rejections = [
        (candidate, blocker)
        for candidate, blocker in decisions
        if blocker and not isinstance(blocker, ReconcileSlots | DeferRun)
    ]
    retry_ids = (_reject_runs(runtime, rejections, now) if rejections else []) + _defer_runs(runtime, deferrals, now)
    retry_ids += [run.id for run in missed_runs if not run.is_missed(now)]
    return RevalidationResult([candidate for candidate, blocker in decisions if not blocker], retry_ids)


def _defer_runs(runtime: Runtime, deferrals: Sequence[tuple[StartCandidate, DeferRun]], now: datetime) -> list[str]:
    """Defer the runs, and return the ids of the newly deferred ones, whose blocker may have cleared in the meantime."""
    new_deferrals = [
        (candidate, deferral)
        for candidate, deferral in deferrals
        if candidate.run.reason != deferral.reason or (deferral.is_queued_slot and candidate.concurrency.lock)
    ]
    new_ids = {candidate.run.id for candidate, _ in new_deferrals}
    # A deferral does not count towards the queue timeout, so the run's due time is advanced periodically.
    stale_deferrals = [
        (candidate, deferral)
        for candidate, deferral in deferrals
        if candidate.run.id not in new_ids and now - candidate.run.due_time >= RESEND_TIMEOUT / 2
    ]
    commit_units(
        runtime, [_build_deferral(candidate, deferral, now) for candidate, deferral in new_deferrals + stale_deferrals]
    )
    # Waiters are enqueued after the write, because a release deletes a pool's waiters whose runs do not await that
    # pool. They are enqueued again on every renewal, in case a crash or that deletion lost one.
    enqueued_deferrals = new_deferrals + [
        (candidate, deferral) for candidate, deferral in stale_deferrals if deferral.pool
    ]
    enqueue_waiters(
        runtime.repository,
        runtime.clock,
        [(candidate.run, deferral.scope) for candidate, deferral in enqueued_deferrals if deferral.scope],
    )
    for candidate, deferral in deferrals:
        if deferral.preceding_runs:
            update_runs_with_retry(runtime, deferral.preceding_runs, lambda run: run.add_held_lock(run.job_id))
        if deferral.replaced_runs:
            reason = ReasonCode.REPLACED.create_reason(f"The job's next slot, run {candidate.run.id}, replaced it.")
            update_runs_with_retry(
                runtime, deferral.replaced_runs, partial(Run.request_cancellation, reason=reason, now=now)
            )
    return [candidate.run.id for candidate, deferral in new_deferrals if deferral.scope]


def _build_deferral(candidate: StartCandidate, deferral: DeferRun, now: datetime) -> UnitOfWork:
    run = candidate.run
    unit = UnitOfWork().save(run.mark_postponed(now, deferral.reason, deferral.pool), *candidate.concurrency.records)
    if run.awaited_pool and run.awaited_pool is not deferral.pool:
        unit.released_scopes.append(run.awaited_pool)  # A free permit that was reserved for this run goes to the next.
    if deferral.pool and run.parent and not run.awaited_pool:
        unit.messages.append(
            QueueMessage(ids.build_advance_message_id(run.parent), now)
        )  # The parent suspends its timeout.
    return unit


def _reject_runs(
    runtime: Runtime, rejections: Sequence[tuple[StartCandidate, StartBlocker]], now: datetime
) -> list[str]:
    ended_runs = [run for candidate, blocker in rejections if (run := _apply_blocker(candidate.run, blocker, now))]
    ending_units = dict(
        zip((run.id for run in ended_runs), build_transition_units(runtime, ended_runs, now), strict=True)
    )
    router = AlertRouter(runtime, rejections[0][0].installation, now)
    units: dict[str, UnitOfWork] = {}
    for candidate, blocker in rejections:
        unit = UnitOfWork().delete(candidate.run) if isinstance(blocker, DiscardRun) else ending_units[candidate.run.id]
        if isinstance(blocker, SkipRun | FailRun) and blocker.reason.code in AUTHORIZATION_CODES:
            unit.save(
                create_audit_item(
                    SYSTEM_ACTOR, "run.refused", now, job=candidate.job, subject=candidate.run.id, reason=blocker.reason
                )
            )
        with suppress(ConcurrentUpdateError):
            if isinstance(blocker, AutoPauseJob):
                unit.merge(
                    build_auto_pause_unit(
                        runtime, candidate.installation, candidate.job, blocker.reason, SYSTEM_ACTOR, router
                    )
                )
            units[candidate.run.id] = unit
    outcomes = dict(zip(units, commit_units(runtime, list(units.values())), strict=True))
    return [
        candidate.run.id for candidate, _ in rejections if outcomes.get(candidate.run.id) is not WriteOutcome.COMMITTED
    ]


def _apply_blocker(run: Run, blocker: StartBlocker, now: datetime) -> Run | None:
    match blocker:
        case SkipRun(reason) | AutoPauseJob(reason):
            return run.mark_skipped(reason, now)
        case FailRun(reason):
            return run.mark_failed(reason, now)
        case _:
            return None
