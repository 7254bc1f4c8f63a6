"""Reads the history of runs."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, ForbiddenError, NotFoundError
from chalicelib.domain.common.model import Model
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.attempts import Attempt
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.run import MissedSlots, Run
from chalicelib.domain.runs.states import RunState, Trigger
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.run_visibility import can_read_log, get_visible_reason
from chalicelib.domain.security.users import User
from chalicelib.engine.execution.output_redaction import WITHHELD_OUTPUT, OutputMasks
from chalicelib.engine.steps import task_logs
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.lookup import filter_viewable_job_ids, find_job, find_readable_jobs
from chalicelib.services.jobs.search import list_viewable_job_ids
from chalicelib.store import history_queries, keys
from chalicelib.store.repository import CorruptRecordError, UnsupportedFormatError

_MAX_LOG_PAGE_LENGTH = 400_000
"""The most characters in one page of a log, which must fit in a Lambda response under worst-case escaping."""


class RunQuery(PageQuery):
    state: list[RunState] = Field(default=[], max_length=len(RunState), description="May be repeated.")


class CellRunView(Model):
    label: str = Field(description="The job's name, or the kind of a target that is written out in the group.")
    run_id: str | None = Field(description="Null until its step begins.")
    state: RunState | None


class RunView(Model):
    id: str
    job: str
    job_id: str
    job_revision: int
    trigger: Trigger
    run_as: str
    state: RunState
    scheduled_time: datetime
    start_time: datetime | None
    end_time: datetime | None
    next_attempt_time: datetime | None
    attempts: list[Attempt]
    reason: Reason | None
    missed: MissedSlots | None = Field(description="The slots that a `MISSED` run stands for.")
    rerun_of: str | None
    resumed_by: str | None = Field(description="The run that continued this one from its failed step.")
    parent: str | None
    backfill: str | None
    development: bool
    steps: list[list[CellRunView]] | None = Field(description="The cells of a group, or the jobs that a flow has run.")

    @classmethod
    def from_run(cls, run: Run, reader: User | None = None) -> RunView:
        """Return the view of `run`. Without a `reader`, the view holds only what every viewer of the job may read."""
        derived_fields = {
            "attempts": [
                attempt.copy_with(reason=get_visible_reason(reader, run, attempt.reason)) for attempt in run.attempts
            ],
            "run_as": run.run_as.name,
            "reason": get_visible_reason(reader, run, run.stop_reason or run.reason),
            "next_attempt_time": run.due_time if run.is_startable else None,
            "development": bool(run.development),
            "steps": _build_step_views(run) or None,
        }
        return cls(
            **{name: getattr(run, name) for name in cls.model_fields if name not in derived_fields} | derived_fields
        )


class LogQuery(Model):
    offset: int = Field(default=0, ge=0, le=2**40, description="The `nextOffset` of the answer before.")


class RunLog(Model):
    state: RunState
    text: str
    next_offset: int
    complete: bool = Field(description="Whether this is the end, and no more will come.")


def find_run(context: RequestContext, run_id: str, permission: Permission = Permission.VIEW) -> tuple[Run, Job]:
    repository = context.repository
    job = repository.get(keys.build_job_key(run_id.partition("-")[0])) if ids.is_run_id(run_id) else None
    if job and context.user.has_permission(Permission.VIEW, job.folder):
        run = read_run(context, run_id)
        if run and run.is_in_history(context.runtime.clock.now(), repository.get_installation().history_retention):
            context.require_permission(permission, job.folder)
            return run, job
    raise NotFoundError(
        f"There is no run {run_id[:128]!r}, or it has expired; GET /v1/runs lists those that you may view."
    )


def read_run(context: RequestContext, run_id: str) -> Run | None:
    """Return the run `run_id`, or None.

    The caller must be allowed to view its job, because an error reveals that the run exists.
    """
    try:
        return context.repository.get(keys.build_run_key(run_id))
    except UnsupportedFormatError:
        raise ConflictError(f"The run {run_id} was stored by a later release of Slotwise; upgrade this one.") from None
    except CorruptRecordError:
        raise ConflictError(
            f"The stored record of run {run_id} is damaged, so it cannot be shown, cancelled or repeated; "
            "you can run the job again."
        ) from None


def get_run(context: RequestContext, run_id: str) -> RunView:
    run, job = find_run(context, run_id)
    if run.progress and (current_cells := run.progress.cells.get(run.progress.step)):
        # A run stores the states of its cells only when their step ends.
        cell_runs = context.repository.get_many(
            keys.build_run_key, (cell.run_id for cell in current_cells), strict=False
        )
        live_cells = [
            cell.copy_with(state=cell_runs[cell.run_id].state) if cell.run_id in cell_runs else cell
            for cell in current_cells
        ]
        run = run.copy_with(progress=run.progress.copy_with(cells=run.progress.cells | {run.progress.step: live_cells}))
    return build_views(context, [run], {job.id: job})[0]


def get_run_log(context: RequestContext, run_id: str, query: LogQuery) -> RunLog:
    run, job = find_run(context, run_id)
    if not can_read_log(context.user, run):
        raise ForbiddenError(
            "A development run's log shows rows of its sources, so it is for whoever ran it; run your own."
        )
    mask = OutputMasks(context.repository, is_admin=context.user.is_admin).build_mask(
        run.apply_snapshot(job), run.start_time
    )
    if mask.is_withheld:
        text = "" if query.offset else f"{WITHHELD_OUTPUT}\n"
        return RunLog(state=run.state, text=text, next_offset=query.offset + len(text), complete=run.has_ended)
    page = task_logs.read_page(context.runtime, run, query.offset, _MAX_LOG_PAGE_LENGTH, mask.values)
    is_complete = run.has_ended and not page.has_more
    return RunLog(state=run.state, text=page.text, next_offset=page.next_offset, complete=is_complete)


def list_runs(context: RequestContext, query: RunQuery) -> Page[RunView]:
    def match_batch(runs: Sequence[Run]) -> Iterator[bool]:
        viewable_ids = filter_viewable_job_ids(context, {run.job_id for run in runs})
        return (
            run.job_id in viewable_ids and is_match
            for run, is_match in zip(runs, _match_runs(context, query, runs), strict=True)
        )

    def read_range(key_range: KeyRange) -> Iterator[tuple[str, Run]]:
        # A state's index partition is the fastest way to find the few runs in that state.
        if query.state or (job_ids := list_viewable_job_ids(context)) is None:
            return history_queries.query_runs(context.repository, set(query.state or RunState), key_range)
        return history_queries.query_job_runs(context.repository, job_ids, key_range) if job_ids else iter(())

    key_range = KeyRange("", ids.format_timestamp(context.runtime.clock.now()) + keys.MAX_KEY_SUFFIX, descending=True)
    page = find_page(context, query, read_range, match_batch, key_range)
    return page.render_batch(lambda runs: build_views(context, runs, _read_jobs_with_output(context, runs)))


def list_job_runs(context: RequestContext, name: str, query: RunQuery) -> Page[RunView]:
    job = find_job(context, name)
    collection = keys.get_run_collection(job.id)
    page = find_page(
        context,
        query,
        lambda key_range: context.repository.query_merged([collection], key_range),
        lambda runs: _match_runs(context, query, runs),
        KeyRange("", keys.MAX_KEY_SUFFIX, descending=True),
    )
    return page.render_batch(lambda runs: build_views(context, runs, {job.id: job}))


def build_views(context: RequestContext, runs: Sequence[Run], jobs: Mapping[str, Job]) -> list[RunView]:
    """Return the views of `runs`, with their output and reasons masked for the user of `session`."""
    masks, views = OutputMasks(context.repository, is_admin=context.user.is_admin), []
    for run in runs:
        job = jobs.get(run.job_id)
        mask = masks.build_mask(job and run.apply_snapshot(job), run.start_time if _has_text(run) else None)
        attempts = [
            attempt.copy_with(output=mask.mask_output(attempt.output), reason=mask.mask_reason(attempt.reason))
            for attempt in run.attempts
        ]
        views.append(
            RunView.from_run(run.copy_with(attempts=attempts, reason=mask.mask_reason(run.reason)), context.user)
        )
    return views


def _has_text(run: Run) -> bool:
    return any(attempt.output or attempt.reason for attempt in run.attempts)


def _read_jobs_with_output(context: RequestContext, runs: Sequence[Run]) -> dict[str, Job]:
    return find_readable_jobs(context.repository, {run.job_id for run in runs if _has_text(run)})


def _match_runs(context: RequestContext, query: RunQuery, runs: Sequence[Run]) -> list[bool]:
    now, retention = context.runtime.clock.now(), context.repository.get_installation().history_retention
    return [run.is_in_history(now, retention) and (not query.state or run.state in query.state) for run in runs]


def _build_step_views(run: Run) -> list[list[CellRunView]]:
    started_steps = [cells for _, cells in sorted(run.progress.cells.items())] if run.progress else []
    group = run.snapshot.definition.flow_group_target if run.snapshot else None
    return [
        *(
            [CellRunView(label=cell.label, run_id=cell.run_id, state=cell.state) for cell in cells]
            for cells in started_steps
        ),
        *(
            [CellRunView(label=cell.label, run_id=None, state=None) for cell in cells]
            for cells in (group.steps if group else [])[len(started_steps) :]
        ),
    ]
