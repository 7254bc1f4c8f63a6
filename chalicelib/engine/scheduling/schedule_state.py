"""Loads a job's cursor and schedule in a race-free order, and validates claimed runs against them."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs import stale_runs
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.start_rules import DiscardRun, SkipRun, check_job_state
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_AUDIT_LOOKBACK_PERIOD = timedelta(days=1)
"""The period of audit items to read before a slot.

An edit that a claim did not see is dated at most two minutes before the slot, apart from its own latency and clock
skew.
"""


class ScheduleState(NamedTuple):
    job: Job
    calculator: SlotCalculator
    cursor: Cursor
    has_zone_changed: bool
    """Whether a time zone change made `cursor` differ from the stored cursor."""


def load_schedule_states(repository: Repository, job_ids: Sequence[str]) -> list[ScheduleState]:
    # Cursors are read first. An edit rewrites the job and its cursor together, so a write that is based on a stale job
    # is also conditional on a stale cursor, and conflicts.
    cursors = repository.get_many(keys.build_cursor_key, job_ids)
    jobs = repository.get_many(keys.build_job_key, cursors)
    installation = repository.get_installation()
    states = []
    for job_id, stored_cursor in cursors.items():
        calculator = jobs[job_id].build_slot_calculator(installation)
        cursor = stored_cursor.apply_zone_changes(calculator)
        states.append(ScheduleState(jobs[job_id], calculator, cursor, has_zone_changed=cursor is not stored_cursor))
    return states


def find_schedule_blocker(
    repository: Repository, run: Run, job: Job, calculator: SlotCalculator
) -> DiscardRun | SkipRun | None:
    """Return the decision to discard or skip the stored `run` because of its job's schedule, or None.

    The audit log is read only for a stale claim that would otherwise be skipped.
    """
    blocker = check_job_state(run, job, calculator)
    if isinstance(blocker, SkipRun) and stale_runs.is_outdated(run, job.revision):
        key_range = KeyRange(ids.format_timestamp(run.scheduled_time - _AUDIT_LOOKBACK_PERIOD), keys.MAX_KEY_SUFFIX)
        audit_items = [item for _, item in repository.query_if_readable([keys.get_audit_collection(job.id)], key_range)]
        # If an audit item is unreadable, the run is skipped: recording an extra slot is better than losing one.
        if all(audit_items) and stale_runs.is_claim_obsolete(
            run, job, filter(None, audit_items), repository.get_installation().zone_periods
        ):
            return DiscardRun()
    return blocker
