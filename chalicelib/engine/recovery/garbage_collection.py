"""Deletes the blobs and task files that are no longer needed."""

from collections.abc import Sequence
from datetime import datetime

from chalicelib.domain.data.datasources import REPLACED_VERSION_RETENTION, CleanupRecord
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.store import keys


def collect_garbage(runtime: Runtime, cleanup_ids: Sequence[str]) -> list[str]:
    now = runtime.clock.now()
    due_cleanups = [
        cleanup
        for cleanup in runtime.repository.get_many(keys.build_cleanup_key, cleanup_ids).values()
        if cleanup.due_time <= now
    ]
    runs = runtime.repository.get_many(
        keys.build_run_key, (cleanup.run_id for cleanup in due_cleanups if cleanup.run_id)
    )
    open_run_ids = {run.id for run in runs.values() if not run.has_ended}
    resume_deadlines = {
        cleanup.id: deadline
        for cleanup in due_cleanups
        if (run := runs.get(cleanup.run_id or ""))
        and (deadline := _get_resume_deadline(run, cleanup))
        and deadline > now
    }
    retained = [
        cleanup.copy_with(due_time=resume_deadlines[cleanup.id])
        for cleanup in due_cleanups
        if cleanup.id in resume_deadlines
    ]
    due_cleanups = [cleanup for cleanup in due_cleanups if cleanup.id not in resume_deadlines]
    # Read the records again: a run that ended after the first read may have published a blob that they listed then.
    unused_cleanups = runtime.repository.get_many(
        keys.build_cleanup_key, (cleanup.id for cleanup in due_cleanups if cleanup.run_id not in open_run_ids)
    ).values()
    completed_cleanups = [cleanup for cleanup in unused_cleanups if cleanup.due_time <= now]
    runtime.blobs.delete([*cleanup.blob_keys for cleanup in completed_cleanups])
    for cleanup in completed_cleanups:
        if cleanup.task_id:
            runtime.tasks.clean_up_task(cleanup.task_id)
    postponed_cleanups = [
        cleanup.copy_with(due_time=now + REPLACED_VERSION_RETENTION)
        for cleanup in due_cleanups
        if cleanup.run_id in open_run_ids
    ]
    commit_units(
        runtime,
        [UnitOfWork().delete(cleanup) for cleanup in completed_cleanups]
        + [UnitOfWork().save(cleanup) for cleanup in postponed_cleanups + retained],
    )
    return [cleanup.id for cleanup in completed_cleanups]


def _get_resume_deadline(run: Run, cleanup: CleanupRecord) -> datetime | None:
    """Return when `run` expires, if resuming it from its failed step could read a file of `litter`."""
    if run.state is RunState.SUCCEEDED or run.progress is None or not run.progress.cells:
        return None
    return (
        None
        if set(cleanup.blob_keys).isdisjoint((run.progress.unpublished_outputs or {}).values())
        else run.expire_time
    )
