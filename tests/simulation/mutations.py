"""Mutations of the engine. Each returns a patch that disables one guard of the slot protocol (docs/design.md)."""

import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from chalicelib.access import run_authorization
from chalicelib.domain.common import ids
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.runs import stale_runs, start_rules
from chalicelib.domain.runs.run import Run
from chalicelib.engine.concurrency.job_locks import ConcurrencyDecision
from chalicelib.engine.execution import attempt_results, prefetch, run_start
from chalicelib.engine.execution.attempt_executor import AttemptExecutor
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.recovery import missed_slots
from chalicelib.engine.scheduling import job_updates, schedule_state, slot_claims
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.store import Put, WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put, copy_version_from
from chalicelib.store.repository import Repository


@contextmanager
def patch_everywhere(original, substitute):
    """Replace `original` in every product module that imports it, so that the patch still applies after code is
    moved.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("chalicelib.")]
    with ExitStack() as patches:
        for module in modules:
            if vars(module).get(original.__name__) is original:
                patches.enter_context(patch.object(module, original.__name__, substitute))
        yield


class _UniversalSet:
    def __contains__(self, _):
        return True


def patch_writes(intercept_write):
    write = Repository.write
    return patch.object(
        Repository,
        "write",
        lambda repository, transactions: intercept_write(lambda batch: write(repository, batch), transactions),
    )


def _contains_text(transaction, text):
    return any(isinstance(write, Put) and text in write.item.body for write in transaction)


def _split_transactions(text, is_deferred):
    """Split each transaction that contains `text` in two.

    The writes whose key satisfies `is_deferred` commit second.
    """

    def write_in_two_parts(write, transactions):
        deferred_writes = [
            [operation for operation in transaction if is_deferred(operation.key)]
            if _contains_text(transaction, text)
            else []
            for transaction in transactions
        ]
        outcomes = write(
            [
                [operation for operation in transaction if operation not in deferred]
                for transaction, deferred in zip(transactions, deferred_writes, strict=True)
            ]
        )
        write(
            [
                deferred
                for deferred, outcome in zip(deferred_writes, outcomes, strict=True)
                if deferred and outcome is WriteOutcome.COMMITTED
            ]
        )
        return outcomes

    return patch_writes(write_in_two_parts)


def disable_deterministic_run_ids():
    return patch_everywhere(ids.build_slot_run_id, ids.generate_run_id)


def disable_conditional_run_creation(create_runs=slot_claims._create_runs):
    def overwrite_runs(repository, runs):
        stored = repository.get_many(keys.build_run_key, (run.id for run in runs))
        return create_runs(repository, [copy_version_from(stored.get(run.id), run) for run in runs])

    return patch_everywhere(create_runs, overwrite_runs)


def disable_cursor_write_ordering(create_runs=slot_claims._create_runs):
    def write_cursor_first(repository, runs):
        last_slots = {run.job_id: run.scheduled_time for run in runs}
        states = schedule_state.load_schedule_states(repository, list(last_slots))
        repository.write(
            [[build_put(state.cursor.move_to(last_slots[state.job.id], state.calculator))] for state in states]
        )
        return create_runs(repository, runs)

    return patch_everywhere(create_runs, write_cursor_first)


def disable_cursor_read_ordering(load_states=schedule_state.load_schedule_states):
    def read_cursor_last(repository, job_ids):
        states = load_states(repository, job_ids)
        cursors = repository.get_many(keys.build_cursor_key, job_ids)
        return [state._replace(cursor=cursors[state.job.id].apply_zone_changes(state.calculator)) for state in states]

    return patch_everywhere(load_states, read_cursor_last)


def disable_atomic_job_edit():
    return _split_transactions('"signingKey"', lambda key: key.sort != "job")


def disable_reclaim_version_change(write=slot_claims._write_runs):
    return patch_everywhere(
        write, lambda repository, runs: (runs, []) if runs and runs[0].version else write(repository, runs)
    )


def disable_stale_claim_rewrite():
    return patch_everywhere(stale_runs.renew_claim, lambda stored, _: stored)


def disable_edit_time_lower_bound():
    return patch_everywhere(job_updates._get_last_started_slot, lambda job, *_: job.schedule_effective_time)


def disable_schedule_membership_check(find_blocker=start_rules.check_job_state):
    return patch_everywhere(find_blocker, lambda run, job, _: find_blocker(run, job, {run.scheduled_time}))


def disable_stale_jitter_check():
    return patch.object(start_rules, "is_unvalidated", lambda _: False)


def disable_replaced_schedule_skip(find_blocker=start_rules.check_job_state):
    def find_other_blocker(*arguments):
        blocker = find_blocker(*arguments)
        return (
            None if isinstance(blocker, start_rules.SkipRun) and blocker.reason.code == "schedule-changed" else blocker
        )

    return patch_everywhere(find_blocker, find_other_blocker)


def disable_historical_zone_check():
    return patch.object(stale_runs, "SlotCalculator", SimpleNamespace(from_unbounded_timing=lambda *_: _UniversalSet()))


def disable_historical_schedule_check():
    return patch_everywhere(stale_runs.is_claim_obsolete, lambda *_: False)


def disable_claim_on_edit():
    return patch.object(job_updates, "CLAIM_LOOKAHEAD", timedelta())


def disable_worker_claims():
    async def ignore_claim(*_):
        pass

    return patch.object(Worker, "_claim_slots", ignore_claim)


def disable_start_compare_and_set():
    def ignore_conflicts(write, transactions):
        outcomes = zip(transactions, write(transactions), strict=True)
        return [
            WriteOutcome.COMMITTED if _contains_text(transaction, '"state":"RUNNING"') else outcome
            for transaction, outcome in outcomes
        ]

    return patch_writes(ignore_conflicts)


def disable_start_revalidation():
    return patch_everywhere(run_start._find_unverified_checks, lambda *_: set())


def disable_unverified_start_rollback():
    def ignore_read_errors(repository, read_set):
        with suppress(UnavailableError):
            return repository.find_failed_checks(read_set)
        return set()

    return patch_everywhere(run_start._find_unverified_checks, ignore_read_errors)


def disable_reread_before_rejection(prefetch_candidates=prefetch.prefetch_candidates):
    prefetched = {}

    def prefetch_with_cache(runtime, run_ids, **options):
        fresh_candidates = prefetch_candidates(runtime, run_ids, **options)
        cached_candidates = [prefetched.pop((runtime.clock, candidate.run.id), None) for candidate in fresh_candidates]
        prefetched.update(
            {
                (runtime.clock, candidate.run.id): candidate
                for candidate in fresh_candidates
                if candidate.run.due_time > runtime.clock.now()
            }
        )
        return [old or new for old, new in zip(cached_candidates, fresh_candidates, strict=True)]

    return patch_everywhere(prefetch_candidates, prefetch_with_cache)


def disable_atomic_lock_write():
    return _split_transactions('"state":"RUNNING"', lambda key: key.sort == "lock")


def disable_job_lock():
    return patch.object(ConcurrencyDecision, "records", [])


def disable_lost_attempt_lock_release(is_occupying=Run.is_active):
    """Keep the lock held after a lost attempt, as if the lock named no run and only its worker could release it."""

    def is_occupying_or_lost(run, now):
        return is_occupying(run, now) or any(attempt.outcome == "lost" for attempt in run.attempts[-1:])

    return patch.object(Run, "is_active", is_occupying_or_lost)


def disable_lambda_deadline_check():
    return patch.object(Worker, "_has_time_for", lambda *_: True)


def disable_result_attempt_check():
    return patch.object(Run, "is_on_attempt", lambda run, _: run.state == "RUNNING")


def disable_atomic_health_write():
    return _split_transactions('"failures"', lambda key: key.sort.startswith(("health", "audit#")))


def disable_lease_expiry_stop():
    return patch.object(AttemptExecutor, "_is_lease_expiring", lambda *_: False)


def disable_result_write_retry(write_results=attempt_results.write_completions):
    def write_without_retry(runtime, completions):
        with suppress(UnavailableError):
            write_results(runtime, completions)
        return []

    return patch_everywhere(write_results, write_without_retry)


def disable_atomic_reconciliation():
    return _split_transactions('"missed"', lambda key: key.sort != "cursor")


def disable_late_slot_marking(mark_late_slots=missed_slots._mark_late_slots):
    def skip_marking(*arguments):
        with patch.object(Run, "record_resend", lambda run, _: run):
            return mark_late_slots(*arguments)

    return patch_everywhere(mark_late_slots, skip_marking)


def disable_counted_slot_check():
    return patch_everywhere(missed_slots._is_counted, lambda *_: False)


def disable_earlier_outage_check():
    return patch_everywhere(missed_slots._is_counted, lambda slot, cursor, _: cursor.has_counted(slot))


def disable_started_run_marking():
    return patch_everywhere(stale_runs.can_roll_back_to_unobserved, lambda _: False)


def disable_early_reconciliation():
    return patch_everywhere(stale_runs.is_possibly_missed, Run.is_missed)


def disable_clock_read_ordering(reconcile_batch=missed_slots._reconcile_batch):
    def read_clock_first(runtime, suspects):
        early_times = [runtime.clock.now()]
        clock = SimpleNamespace(now=lambda: early_times.pop() if early_times else runtime.clock.now())
        return reconcile_batch(replace(runtime, clock=clock), suspects)

    return patch_everywhere(reconcile_batch, read_clock_first)


def disable_reconciliation_on_edit():
    return patch_everywhere(
        job_updates._get_reconciled_cursor,
        lambda runtime, _, job, __: runtime.repository.get_required(keys.build_cursor_key(job.id)),
    )


def disable_run_authorization():
    return patch_everywhere(run_authorization._find_blocker, lambda *_: None)


def disable_scope_expansion_pause():
    return patch.object(Definition, "get_scope_expansions", lambda *_: [])
