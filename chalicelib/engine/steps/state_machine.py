"""Advances a multi-step attempt as far as it can currently proceed.

Messages and task events only trigger a poll. Every transition is one write that is conditional on the run's version, so
any number of workers may poll concurrently, and a crash between two transitions loses nothing.
"""

from chalicelib.access.run_authorization import AuthorizationResult, authorize_runs
from chalicelib.domain.common.time_types import format_duration
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.runs.reasons import AUTHORIZATION_CODES, Reason, ReasonCode
from chalicelib.domain.runs.start_rules import SkipRun, check_job_state
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.runs.step_progress import StepProgress
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.concurrency.task_permits import get_task_pool
from chalicelib.engine.run_transitions import build_transition_units
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.steps import child_runs, task_completion, task_launch
from chalicelib.engine.steps.capacity_waits import acquire_step_permit, update_wait_state
from chalicelib.engine.steps.context import StepContext, StepTransition
from chalicelib.engine.steps.step_results import finish_attempt
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.store import WriteOutcome
from chalicelib.store import keys
from chalicelib.targets.task_context import Step

_CANCELLATION_CODES = {
    ReasonCode.CANCELLED,
    ReasonCode.REPLACED,
    ReasonCode.PAUSED,
    ReasonCode.DELETED,
    ReasonCode.SCHEDULE_CHANGED,
}

_MAX_TRANSITION_COUNT = 500
"""More transitions than a group of 50 steps can make without waiting, including conflicts.

The tick resumes after that.
"""


def advance_run(runtime: Runtime, run_id: str, *, can_start_steps: bool = True) -> None:
    for _ in range(_MAX_TRANSITION_COUNT):
        run = runtime.repository.get(keys.build_run_key(run_id))
        if run is None or run.state is not RunState.RUNNING or run.progress is None:
            return
        job = run.apply_snapshot(runtime.repository.get_required(keys.build_job_key(run.job_id)))
        transition = _get_next_transition(
            StepContext(runtime, run, job, run.progress, runtime.clock.now()), can_start_steps
        )
        if transition is None:
            return
        [outcome] = commit_units(runtime, [transition.unit])
        if outcome is WriteOutcome.COMMITTED and transition.on_commit:
            transition.on_commit()
        if outcome is WriteOutcome.UNKNOWN or (outcome is WriteOutcome.COMMITTED and transition.should_yield):
            return


def _get_next_transition(context: StepContext, can_start_steps: bool) -> StepTransition | None:
    if transition := update_wait_state(context):
        return transition
    progress, steps = context.progress, context.steps
    step = steps[progress.step] if progress.step < len(steps) else None
    if progress.task and progress.task.handle:
        transition = task_completion.poll_step(context, progress.task, progress.task.handle)
        if transition and steps[progress.step + 1 :] and (pool := get_task_pool(context.runtime.limits, context.job)):
            # After the last step, the end of the attempt releases the permit.
            transition.unit.released_scopes.append(pool)
        return transition or _schedule_next_poll(context)
    if progress.step in progress.cells:
        is_poll_overdue = (
            context.now - (context.run.next_check_time or context.now) > context.runtime.limits.poll_interval
        )
        if not context.run.is_stopping and (is_poll_overdue or _get_timeout_reason(context)):
            _advance_child_runs(context.runtime, progress)
        return child_runs.poll_step(context) or _schedule_next_poll(context)
    if context.run.is_launch_leased(context.now):
        return None
    if progress.task and (transition := task_launch.resolve_unconfirmed_launch(context, progress.task)):
        return transition

    if progress.failure or context.run.is_stopping or step is None:
        return (
            child_runs.skip_step(context, step)
            if isinstance(step, list) and context.job.definition.target.records_skipped_cells
            else _end_attempt(context, is_finished=step is None)
        )
    if reason := _get_timeout_reason(context):
        return context.build_transition(context.run.request_stop(reason))
    return _start_step(context, step) if can_start_steps else None


def _start_step(context: StepContext, step: Step) -> StepTransition:
    [authorization] = authorize_runs(context.runtime.repository, [(context.run, context.job)], context.installation)
    if denial_reason := _get_denial_reason(context, authorization):
        unit = UnitOfWork().save(context.run.request_stop(denial_reason))
        if denial_reason.code in AUTHORIZATION_CODES:
            unit.save(
                create_audit_item(
                    SYSTEM_ACTOR,
                    "run.refused",
                    context.now,
                    job=context.job,
                    subject=context.run.id,
                    reason=denial_reason,
                )
            )
        return StepTransition(unit)
    if isinstance(step, list):
        return child_runs.start_step(context, step, authorization)
    return acquire_step_permit(context) or task_launch.start_step(context, step, authorization)


def _advance_child_runs(runtime: Runtime, progress: StepProgress) -> None:
    """Advance the child runs depth-first, because during an outage they may have ended in time without being observed.

    No new steps are started, because the group may be about to stop these runs.
    """
    for child_run in child_runs.get_pending_runs(runtime.repository, progress).values():
        if child_run.is_running_steps and child_run.progress:
            _advance_child_runs(runtime, child_run.progress)
            advance_run(runtime, child_run.id, can_start_steps=False)


def _schedule_next_poll(context: StepContext) -> StepTransition | None:
    if not context.run.is_stopping and (reason := _get_timeout_reason(context)):
        return context.build_transition(context.run.request_stop(reason))
    if context.run.is_poll_scheduled(context.now):
        return None
    return context.build_transition(context.run.schedule_poll(context.get_next_poll_time()))._replace(should_yield=True)


def _get_timeout_reason(context: StepContext) -> Reason | None:
    timeout = context.job.definition.response_time_out
    if timeout and context.deadline and (context.run.attempts[-1].end_time or context.now) >= context.deadline:
        return ReasonCode.TIMEOUT.create_reason(
            f"It was stopped after {format_duration(timeout)}, its `responseTimeOut`."
        )
    return None


def _get_denial_reason(context: StepContext, authorization: AuthorizationResult) -> Reason | None:
    """Return the reason why the next step must not start, or None. Permissions are checked before every step.

    The first step also repeats the schedule check of the run's start, which a crash may have interrupted.
    """
    unstarted_run = context.run.copy_with(attempts=context.run.attempts[:-1])
    if context.progress.is_initial or context.job.is_deleted:
        blocker = check_job_state(unstarted_run, context.job, context.job.build_slot_calculator(context.installation))
        if blocker:
            schedule_changed_reason = ReasonCode.SCHEDULE_CHANGED.create_reason(
                "The schedule changed just as this started."
            )
            return blocker.reason if isinstance(blocker, SkipRun) else schedule_changed_reason
    return authorization.blocker.reason if authorization.blocker else None


def _end_attempt(context: StepContext, *, is_finished: bool) -> StepTransition:
    """End the attempt. A stop request is ignored if the last step had already succeeded."""
    run, progress = context.run, context.progress
    reason = None if is_finished and not progress.failure else run.stop_reason or progress.failure
    ended_run = (
        run.mark_cancelled(reason, context.now)
        if reason and reason.code in _CANCELLATION_CODES
        else finish_attempt(context, reason)
    )
    return StepTransition(build_transition_units(context.runtime, [ended_run], context.now)[0], should_yield=True)
