"""Replaces corrupt run records, which would otherwise prevent their job's later slots from starting."""

import logging
from collections.abc import Callable
from itertools import islice

from chalicelib.domain.common import ids
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import Trigger
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import commit_units, run_with_bisection
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import CorruptRecordError

log = logging.getLogger(__name__)


_RECENT_RUN_COUNT = 100
"""The number of recent runs to check. It exceeds what the reconciliation of missed slots reads."""

_CORRUPT_RUN_REASON = ReasonCode.INTERNAL_ERROR.create_reason(
    "The run's stored record was damaged. It may or may not have done its work."
)


def run_with_repair[T](runtime: Runtime, operation: Callable[[list[str]], list[T]], batch: list[str]) -> list[T]:
    """Apply `operation` to a `batch` of run or job ids with `run_with_bisection`.

    If a single id raises `CorruptRecordError`, replace its job's corrupt runs and retry that id once.
    """

    def repair_and_retry(batch_ids: list[str]) -> list[T]:
        try:
            return operation(batch_ids)
        except CorruptRecordError:
            if len(batch_ids) > 1:
                raise
        _repair_related_runs(runtime, batch_ids[0])
        return operation(batch_ids)

    return run_with_bisection(repair_and_retry, batch)


def _repair_related_runs(runtime: Runtime, run_or_job_id: str) -> None:
    job = runtime.repository.get_required(keys.build_job_key(run_or_job_id.partition("-")[0]))
    recent_runs = islice(
        runtime.repository.query_if_readable(
            [keys.get_run_collection(job.id)], KeyRange("", keys.MAX_KEY_SUFFIX, descending=True)
        ),
        _RECENT_RUN_COUNT,
    )
    run_ids = {f"{job.id}-{stamp}" for stamp, run in recent_runs if run is None}
    if lock := runtime.repository.get(keys.build_lock_key(job.id)):
        run_ids.update(filter(None, [*lock.run_ids, lock.queued_run_id]))
    if ids.is_run_id(run_or_job_id):
        run_ids.add(run_or_job_id)
    for run_id in sorted(run_ids):
        try:
            runtime.repository.get(
                keys.build_run_key(run_id)
            )  # A record from a later release raises `UnsupportedFormatError` and is not replaced.
        except CorruptRecordError:
            _replace_corrupt_run(runtime, job, run_id)


def _replace_corrupt_run(runtime: Runtime, job: Job, run_id: str) -> None:
    """Replace the corrupt run `run_id` with a failed run. It is not restarted, because it may already have executed."""
    version, decoded_run = runtime.repository.get_if_readable(keys.build_run_key(run_id))
    if version and not decoded_run:
        log.error("The record of run %s is corrupt; recording the run as failed", run_id)
        now = runtime.clock.now()
        commit_units(
            runtime,
            build_transition_units(
                runtime,
                [_build_replacement_run(job, run_id).mark_failed(_CORRUPT_RUN_REASON, now).copy_with(version=version)],
                now,
            ),
        )


def _build_replacement_run(job: Job, run_id: str) -> Run:
    """Return a run with only the fields that can be derived from `job` and `run_id`."""
    run = Run.from_slot(job, ids.parse_timestamp(run_id.partition("-")[2]))
    if run.id == run_id:
        return run
    return run.copy_with(
        id=run_id, run_as=SYSTEM_ACTOR, trigger=Trigger.PARENT if ids.is_cell_id(run_id) else Trigger.MANUAL
    )
