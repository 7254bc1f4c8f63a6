"""Computes the values of a run's placeholders and environment variables."""

from datetime import datetime, timedelta
from itertools import islice

from chalicelib.domain.alerts.health import JobHealth
from chalicelib.domain.common.time_types import MAX_TIMESTAMP, ONE_MICROSECOND
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.placeholders import PlaceholderValues
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.run import Run
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.steps.ancestor_runs import list_ancestor_runs
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_RECENT_RUN_COUNT = 50

_MAX_SLOT_INTERVAL = timedelta(days=366 * 40)
"""The longest possible interval between two slots, that of February 29 on a given weekday."""


def get_job_health(runtime: Runtime, job: Job) -> JobHealth:
    return runtime.repository.get(keys.build_health_key(job.id)) or JobHealth(job_id=job.id)


def build_placeholder_values(
    runtime: Runtime, run: Run, job: Job, health: JobHealth, installation: InstallationSettings
) -> PlaceholderValues:
    calculator = SlotCalculator.from_unbounded_timing(job.definition, installation.zone_periods)
    previous_slots = calculator.get_latest_slots(
        run.scheduled_time - _MAX_SLOT_INTERVAL, run.scheduled_time - ONE_MICROSECOND, 1
    )
    times = {
        "scheduledTime": run.scheduled_time,
        "previousSlot": previous_slots[0] if previous_slots else None,
        "lastSuccess": _get_earliest_last_success(runtime, run, health),
    }
    return PlaceholderValues(run.id, time_zones.load_zone(job.get_time_zone(installation)), times)


def _get_earliest_last_success(runtime: Runtime, run: Run, health: JobHealth) -> datetime | None:
    """Return the earliest last success of the run's job and its ancestors' jobs, or None if one has never succeeded.

    A cell's success does not mean that the later steps have consumed its output. Only the parent's success does.
    """
    ancestors = list_ancestor_runs(runtime, run)
    job_ids = {ancestor.job_id for ancestor in ancestors} - {health.job_id}
    stored_healths = runtime.repository.get_many(keys.build_health_key, job_ids) if job_ids else {}
    healths = [health, *(stored_healths.get(job_id) or JobHealth(job_id=job_id) for job_id in job_ids)]
    repeats_slot = any(job_health.rerun_of or job_health.backfill for job_health in (run, *ancestors))
    times = []
    for job_health in healths:
        time = _get_last_success(runtime, job_health)
        if repeats_slot and time == run.scheduled_time:  # The interval would be empty, and so would the output.
            time = _find_success_time(runtime.repository, job_health.job_id, before=run.scheduled_time)
        times.append(time)
    return None if None in times else min(filter(None, times))


def _get_last_success(runtime: Runtime, health: JobHealth) -> datetime | None:
    """Return the scheduled time of the job's last successful run, or None.

    The run history supplies it if `health` has only just begun to track it, and `health` once that history has expired.
    """
    return max(
        filter(None, [_find_success_time(runtime.repository, health.job_id), health.last_success_time]), default=None
    )


def _find_success_time(repository: Repository, job_id: str, before: datetime = MAX_TIMESTAMP) -> datetime | None:
    """Return the slot of the job's most recent success with a slot earlier than `before`, if history has one."""
    history = islice(
        repository.query_collection(
            keys.get_run_collection(job_id), KeyRange("", keys.MAX_KEY_SUFFIX, descending=True, page_size=8)
        ),
        _RECENT_RUN_COUNT,
    )
    return next((run.scheduled_time for run in history if run.is_watermark and run.scheduled_time < before), None)
