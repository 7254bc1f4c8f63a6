"""Creates and polls the child runs of a step that consists of cells."""

from collections.abc import Callable
from dataclasses import replace

from chalicelib.access.dependency_graph import DependencyGraph
from chalicelib.access.run_authorization import AuthorizationResult
from chalicelib.domain.common import ids
from chalicelib.domain.common.json_documents import to_canonical_json
from chalicelib.domain.data.task_specs import RecipientResults
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import OPEN_STATES, RunState, Trigger
from chalicelib.domain.runs.step_progress import CellRun, DefinitionSnapshot, StepProgress
from chalicelib.domain.targets.group import Cell
from chalicelib.engine.run_transitions import build_transition_units, update_runs_with_retry
from chalicelib.engine.steps.context import StepContext, StepTransition
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage
from chalicelib.store import keys
from chalicelib.store.repository import Repository


def start_step(context: StepContext, cells: list[Cell], authorization: AuthorizationResult) -> StepTransition:
    """Create the runs of `cells` in the transaction that records them in the parent, so a crash cannot run a cell
    twice.
    """
    progress, refreshes_data = context.progress, context.job.definition.target.refreshes_data_on_retry
    resumable_cells = dict(progress.resumable_cells or {})
    previous_runs = list(resumable_cells.pop(progress.step, []))
    if refreshes_data and not any(_is_script(context, cell, authorization.graph) for cell in cells):
        # The retry of a flow reads fresh data. It keeps only the scripts that succeeded, whose effects would repeat.
        previous_runs += progress.succeeded_cells.get(progress.step, [])
        progress = progress.copy_with(succeeded_cells=progress.succeeded_cells | {progress.step: []})

    def create_run(cell: Cell) -> Run:
        run = _build_cell_run(context, cell, authorization.graph)
        if cell.job and not authorization.graph.descendants[run.job_id].definition.target.has_steps:
            return run
        return run.copy_with(
            progress=_build_cell_progress(context, _pop_run_id(previous_runs, _compute_cell_digest(cell)))
        )

    progress, runs = _assign_cell_runs(replace(context, progress=progress), cells, create_run)
    progress = progress.copy_with(resumable_cells=resumable_cells or None)
    if runs and not refreshes_data:  # Every step after a cell that runs again must also run again.
        progress = progress.copy_with(succeeded_cells={}, resumable_cells=None)
    unit = UnitOfWork(messages=[QueueMessage(run.id, context.now) for run in runs])
    return StepTransition(
        unit.save(_update_parent_run(context, progress).copy_with(next_check_time=context.get_next_poll_time()), *runs),
        should_yield=bool(runs),
    )


def get_pending_runs(repository: Repository, progress: StepProgress) -> dict[str, Run]:
    """Return the runs of the cells that the current step waits for, by run id."""
    cell_runs = progress.cells.get(progress.step, [])
    return repository.get_many(
        keys.build_run_key, (cell_run.run_id for cell_run in cell_runs if cell_run.state in OPEN_STATES)
    )


def poll_step(context: StepContext) -> StepTransition | None:
    progress, cell_runs = context.progress, context.progress.cells[context.progress.step]
    runs = get_pending_runs(context.runtime.repository, progress)
    if active_runs := [run for run in runs.values() if run.is_active(context.now)]:
        if context.run.stop_reason:
            reason = ReasonCode.CANCELLED.create_reason(
                f"The run that it is part of was stopped. {context.run.stop_reason.message}"
            )
            update_runs_with_retry(
                context.runtime, active_runs, lambda run: run.request_cancellation(reason, context.now)
            )
        return None

    ended_cells = [
        cell_run.copy_with(state=runs[cell_run.run_id].state) if cell_run.run_id in runs else cell_run
        for cell_run in cell_runs
    ]
    failure = None
    if failed_cell := next((cell_run for cell_run in ended_cells if cell_run.state is not RunState.SUCCEEDED), None):
        cell_reason = runs[failed_cell.run_id].reason if failed_cell.run_id in runs else None
        failure = ReasonCode.CELL_FAILED.create_reason(
            f"In step {progress.step + 1}, {failed_cell.label!r} ended as {failed_cell.state}"
            + (f" ({cell_reason.code})." if cell_reason else ".")
        )
    # A retry would override the user who cancelled a cell, and would not fix a cell that was denied.
    is_retryable = all(cell_run.state in {RunState.SUCCEEDED, RunState.FAILED} for cell_run in ended_cells)
    progress = progress.copy_with(cells=progress.cells | {progress.step: ended_cells}).advance_step(
        failure, is_retryable=is_retryable
    )
    for run in runs.values():
        progress = _merge_cell_progress(progress, run)
    end_time = max((run.end_time for run in runs.values() if run.end_time), default=None)
    return context.build_transition(context.complete_step(context.run, progress, end_time))


def skip_step(context: StepContext, cells: list[Cell]) -> StepTransition:
    """Create a skipped run for each of `cells`, so that the history of its job shows why it did not run."""
    reason = ReasonCode.STEP_SKIPPED.create_reason("The group stopped before this step.")
    member_ids = (context.job.member_ids[cell.job] for cell in cells if cell.job)
    graph = DependencyGraph(context.job, context.runtime.repository.get_many(keys.build_job_key, member_ids))
    progress, runs = _assign_cell_runs(
        context, cells, lambda cell: _build_cell_run(context, cell, graph).mark_skipped(reason, context.now)
    )
    transition = context.build_transition(
        _update_parent_run(context, progress.advance_step(reason, is_retryable=False))
    )
    for unit in build_transition_units(context.runtime, runs, context.now):
        transition.unit.writes += unit.writes
        transition.unit.ended_runs += unit.ended_runs
    return transition


def _assign_cell_runs(
    context: StepContext, cells: list[Cell], create_run: Callable[[Cell], Run]
) -> tuple[StepProgress, list[Run]]:
    """Record a run for each of `cells`: its successful run from the previous attempt, or else a new run.

    Return the updated progress and the new runs.
    """
    progress, succeeded_by_step = context.progress, dict(context.progress.succeeded_cells)
    succeeded_runs = list(succeeded_by_step.pop(progress.step, []))
    cell_runs, runs = [], []
    for cell in cells:
        digest = _compute_cell_digest(cell)
        if run_id := _pop_run_id(succeeded_runs, digest):
            cell_runs.append(CellRun(label=cell.label, digest=digest, run_id=run_id, state=RunState.SUCCEEDED))
        else:
            runs.append(run := create_run(cell))
            cell_runs.append(CellRun(label=cell.label, digest=digest, run_id=run.id, state=run.state))
    return progress.copy_with(
        cells=progress.cells | {progress.step: cell_runs}, succeeded_cells=succeeded_by_step
    ), runs


def _pop_run_id(cell_runs: list[tuple[str, str]], digest: str) -> str | None:
    """Remove the first pair with `digest` from `cell_runs`, and return its run id."""
    index = next((index for index, pair in enumerate(cell_runs) if pair[0] == digest), None)
    return None if index is None else cell_runs.pop(index)[1]


def _is_script(context: StepContext, cell: Cell, graph: DependencyGraph) -> bool:
    return cell.job is not None and graph.descendants[context.job.member_ids[cell.job]].definition.target.is_script


def _build_cell_progress(context: StepContext, previous_run_id: str | None) -> StepProgress | None:
    """Return a new cell's initial progress: what its previous run completed, and the parent's unpublished outputs."""
    previous_run = (
        context.runtime.repository.get_if_readable(keys.build_run_key(previous_run_id))[1] if previous_run_id else None
    )
    progress = previous_run.progress.reset_for_retry() if previous_run and previous_run.progress else StepProgress()
    if progress.recipients:  # A new run tries every address that has not been reached.
        progress = progress.copy_with(recipients=RecipientResults(delivered=progress.recipients.delivered))
    progress = progress.add_unpublished_outputs(context.progress.unpublished_outputs)
    return None if progress == StepProgress() else progress


def _merge_cell_progress(progress: StepProgress, cell_run: Run) -> StepProgress:
    """Return the parent's `progress` with what its later steps and its retry must know about `cell_run`."""
    if cell_run.progress is None:
        return progress
    if cell_run.progress.has_committed:
        progress = progress.copy_with(has_committed=True)
    if cell_run.progress.notice:
        message = f"An output of the job {cell_run.job!r} was not published, because its datasource has newer data."
        progress = progress.copy_with(notice=ReasonCode.SUPERSEDED.create_reason(message))
    return progress.add_unpublished_outputs(cell_run.progress.unpublished_outputs)


def _update_parent_run(context: StepContext, progress: StepProgress) -> Run:
    return context.run.copy_with(
        progress=progress,
        snapshot=context.run.snapshot and context.run.snapshot.drop_started_steps(context.progress.step),
    )


def _build_cell_run(context: StepContext, cell: Cell, graph: DependencyGraph) -> Run:
    """Return a new run for `cell`.

    It is bound to the job revisions in `graph`, which were just authorized, so a later scope expansion blocks it.
    """
    parent, job = context.run, context.job
    run = Run(
        id=ids.generate_cell_id(job.id, context.now),
        job=job.name,
        job_revision=job.revision,
        trigger=Trigger.PARENT,
        run_as=parent.run_as,
        scheduled_time=parent.scheduled_time,
        postponed_to=context.now,
        parent=parent.id,
    )
    if cell.job is None:
        target_fields = {"script_target": cell.script_target, "email_target": cell.email_target}
        definition = Definition(name=job.name, folder=job.folder, only_one_instance=False).copy_with(
            **target_fields, **job.definition.get_repetition_fields()
        )
        return run.copy_with(
            snapshot=DefinitionSnapshot(
                definition=definition.validate_and_fill_defaults(context.runtime.limits.max_attempt_duration)
            )
        )
    member_id = job.member_ids[cell.job]
    subgraph = graph.get_subgraph(member_id)
    return run.copy_with(
        id=ids.generate_run_id(member_id, context.now),
        job=cell.job,
        job_revision=subgraph.root.revision,
        approved_revisions=subgraph.get_revisions() or None,
    )


def _compute_cell_digest(cell: Cell) -> str:
    return ids.compute_digest(to_canonical_json(cell.model_dump(mode="json", exclude_defaults=True)))[:12]
