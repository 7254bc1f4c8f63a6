"""The partitions and sort keys of the secondary index. A record is in at most one partition."""

from datetime import datetime

from chalicelib.domain.common import ids
from chalicelib.domain.runs.states import RunState

CURSORS = "cursors"
"""The partition of job cursors, sorted by next slot."""

STARTING = "runs.starting"
"""The partition of open runs in history order. Starting a run does not change its key, which saves two index writes."""

WAITING = "runs.waiting"
"""The partition of runs that wait for a retry or a callback, sorted by next check time."""

MAINTENANCE_TASKS = "chores"
"""The partition of deadline checks, backfills and cleanup records, sorted by due time."""

FAILING = "failing"
"""The partition of the health records of failing jobs."""

AUDIT = "audit"
PENDING_DELIVERIES = "deliveries.pending"
"""The partition of pending deliveries, sorted by due time."""

ENDED_DELIVERIES = "deliveries.ended"


def get_ended_partition(state: RunState) -> str:
    return f"runs.{state.lower()}"


def build_time_sort_key(instant: datetime) -> str:
    return ids.format_timestamp(instant)


def build_run_sort_key(run_id: str) -> str:
    job_id, _, stamp = run_id.partition("-")
    return f"{stamp} {job_id}"
