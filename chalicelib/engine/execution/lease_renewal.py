"""Renews the leases of the attempts that a worker is executing."""

from collections.abc import Sequence

from chalicelib.domain.runs.run import Run
from chalicelib.engine.run_transitions import update_runs_with_retry
from chalicelib.engine.runtime import Runtime
from chalicelib.store import keys


def renew_leases(runtime: Runtime, leased_runs: Sequence[Run]) -> list[Run]:
    """Extend each lease of which over a third has elapsed, and return the stored state of `leased_runs`."""
    now = runtime.clock.now()
    attempt_counts = {run.id: len(run.attempts) for run in leased_runs}

    def extend_lease(run: Run) -> Run | None:
        is_renewal_due = run.lease and run.lease - now < runtime.limits.lease_duration * 2 / 3
        return (
            run.renew_lease(now + runtime.limits.lease_duration)
            if is_renewal_due and run.is_on_attempt(attempt_counts[run.id])
            else None
        )

    stored_runs = runtime.repository.get_many(keys.build_run_key, attempt_counts)
    if renewable_runs := [run for run in stored_runs.values() if extend_lease(run)]:
        update_runs_with_retry(runtime, renewable_runs, extend_lease)
        stored_runs |= runtime.repository.get_many(keys.build_run_key, (run.id for run in renewable_runs))
    return list(stored_runs.values())
