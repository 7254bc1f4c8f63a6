"""Manages the permits of a connection that has a concurrency limit."""

from itertools import count

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.runs.states import RunState
from chalicelib.engine.concurrency.permits import PermitSnapshot
from chalicelib.engine.conflict_retries import CONFLICT, Conflict, retry_on_conflict
from chalicelib.engine.run_transitions import update_runs_with_retry
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.store import KeyRange, WriteOutcome
from chalicelib.store import history_queries, index_partitions, keys
from chalicelib.store.record_mapping import build_put


def assign_permits_to_running(runtime: Runtime, connection: Connection) -> None:
    """Assign a permit of `connection` to each running attempt that started before it had a limit.

    Call this after the limit is written: a start that is not seen here fails its version check and retries with a
    permit.
    """
    now = runtime.clock.now()
    key_range = KeyRange("", index_partitions.build_time_sort_key(now) + keys.MAX_KEY_SUFFIX, descending=True)
    running_runs = [
        run
        for _, run in history_queries.query_runs(runtime.repository, [RunState.RUNNING], key_range)
        if run.state is RunState.RUNNING
    ]
    jobs = runtime.repository.get_many(keys.build_job_key, (run.job_id for run in running_runs))
    connection_runs = [
        run for run in running_runs if get_connection_name(run.apply_snapshot(jobs[run.job_id])) == connection.spec.name
    ]
    # Mark the runs before they get permits, so that their completion wakes any run that waits for those permits.
    update_runs_with_retry(
        runtime,
        connection_runs,
        lambda run: run.add_held_lock(connection.id) if run.state is RunState.RUNNING else None,
    )

    def write_permits() -> Conflict | None:
        permits = PermitSnapshot(runtime.repository, connection.id, now)
        holder_ids = set(permits.holders.values())
        runs_without_permit = (run for run in connection_runs if run.id not in holder_ids)
        free_permits = (permits.get_permit(number) for number in count() if number not in permits.holders)
        transactions = [
            [build_put(permit.copy_with(run_id=run.id, attempt=len(run.attempts)))]
            for run, permit in zip(runs_without_permit, free_permits, strict=False)
        ]
        outcomes = runtime.repository.write(transactions)
        return None if all(outcome is WriteOutcome.COMMITTED for outcome in outcomes) else CONFLICT

    retry_on_conflict(write_permits)


def get_connection_name(job: Job) -> str:
    """Return the name of the connection that the target of `job` uses, or an empty string."""
    return getattr(job.definition.target, "connection", None) or ""
