"""Launches the task of a step idempotently."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from functools import partial

from chalicelib.access.mail_recipients import resolve_recipients
from chalicelib.access.run_authorization import AuthorizationResult
from chalicelib.domain.common import ids
from chalicelib.domain.data.datasources import REPLACED_VERSION_RETENTION, CleanupRecord
from chalicelib.domain.data.task_specs import MailTaskSpec
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.step_progress import StepProgress, TaskRun
from chalicelib.domain.security.redaction import DROPPED
from chalicelib.domain.targets.fields import WORKER_ENGINE
from chalicelib.engine.execution.placeholder_values import build_placeholder_values, get_job_health
from chalicelib.engine.execution.secret_resolution import (
    MissingSecretError,
    resolve_connection,
    resolve_environment_secrets,
)
from chalicelib.engine.run_transitions import update_runs_with_retry
from chalicelib.engine.steps.context import StepContext, StepTransition
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.tasks import Script, Task, TaskCapacityError, TaskLaunchError, TaskRunnerUnavailableError
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_version_check
from chalicelib.targets.call_context import ResolvedConnection
from chalicelib.targets.task_context import TaskContext, TaskSetupError, TaskSpec

log = logging.getLogger(__name__)

_RELAUNCH_WINDOW = timedelta(minutes=15)
"""A launch may be repeated only while the backend is certain to deduplicate it. ECS does so for one hour."""

_MAX_CAPACITY_WAIT = timedelta(hours=6)
"""A task that never fits the account's quota must fail eventually, so that someone is alerted."""

_LAUNCH_RETRY_DELAY = timedelta(seconds=10)


def build_task_context(context: StepContext, task_id: str, resources: ResourceSet) -> TaskContext:
    runtime, mail_connection = context.runtime, context.installation.settings.mail_connection

    def resolve_named_connection(name: str) -> ResolvedConnection | None:
        # Any user may send through the installation's mail connection. Any other connection must be the authorized one.
        default_connection = (
            runtime.repository.get(keys.CONNECTIONS.build_name_key(name)) if name == mail_connection else None
        )
        connection = resources.connections.get(name) or default_connection
        return resolve_connection(runtime, connection) if connection else None

    def resolve_addresses(addresses: Collection[str]) -> dict[str, str]:
        return {
            address: recipient.address
            for address, recipient in resolve_recipients(runtime.repository, addresses).items()
        }

    return TaskContext(
        run=context.run,
        job=context.job,
        task_id=task_id,
        resources=resources,
        resolve_connection=resolve_named_connection,
        placeholder_values=build_placeholder_values(
            runtime, context.run, context.job, get_job_health(runtime, context.job), context.installation
        ),
        intermediate_keys=context.progress.intermediate_keys,
        mail_connection=mail_connection,
        mail_from=runtime.mail_sender.address if runtime.mail_sender else None,
        resolve_addresses=resolve_addresses,
    )


def collect_secret_ids(context: StepContext, resources: ResourceSet) -> set[str]:
    """Return the ids of all secrets that the job's tasks may receive, and therefore might print."""
    permissions = context.job.definition.get_requirements().permissions
    used_resources = [resources.find_resource(permission) for permission in permissions]
    if context.job.definition.target.sends_mail and (connection_name := context.installation.settings.mail_connection):
        used_resources.append(context.runtime.repository.get(keys.CONNECTIONS.build_name_key(connection_name)))
    return {
        *(resource.secret_id for resource in used_resources if isinstance(resource, Connection) and resource.secret_id),
        *(*resource.secret_ids.values() for resource in used_resources if isinstance(resource, Environment)),
    }


def build_task(context: StepContext, task_id: str, spec: TaskSpec, resources: ResourceSet) -> Task:
    max_duration = context.runtime.limits.max_attempt_duration
    remaining_time = context.deadline - context.now if context.deadline else max_duration
    if spec.engine == WORKER_ENGINE:
        return Task(task_id, None, spec.workload, {}, min(remaining_time, max_duration))
    if (environment := resources.environments.get(spec.engine)) is None:
        raise TaskSetupError(ReasonCode.START_FAILED, f"The environment {spec.engine!r} no longer exists.")
    return Task(
        task_id,
        environment.spec,
        spec.workload,
        {**spec.variables, **resolve_environment_secrets(context.runtime, environment)},
        remaining_time,
    )


def start_step(
    context: StepContext, build_spec: Callable[[TaskContext], TaskSpec], authorization: AuthorizationResult
) -> StepTransition:
    """Return the transition that records the task under a lease, and launches it after the commit.

    A repetition after a crash uses the same task id, so it starts no second task.
    """
    progress = context.progress
    task_id = ids.build_task_id(context.run.id, len(context.run.attempts), progress.step)
    credentials = context.job.get_secret_values()
    try:
        if DROPPED in credentials:
            raise TaskSetupError(ReasonCode.START_FAILED, context.job.get_dropped_credentials_reason().message)
        spec = build_spec(build_task_context(context, task_id, authorization.resources))
        task = build_task(context, task_id, spec, authorization.resources)
    except (TaskSetupError, MissingSecretError) as error:
        if isinstance(error, MissingSecretError) and context.runtime.repository.find_failed_checks(
            [build_version_check(error.resource)]
        ):
            return context.build_transition(
                context.run
            )  # The secret was replaced in the meantime. The next transition reads the new one.
        if progress.task:
            return _abandon_launch(context, progress.task, error.reason)
        return context.build_progress_transition(progress.advance_step(error.reason, is_retryable=False))

    mail_recipients = spec.workload.to + spec.workload.cc if isinstance(spec.workload, MailTaskSpec) else []
    task_run = progress.task or TaskRun(
        id=task_id,
        request_time=context.now,
        last_launch_time=context.now,
        datasource_names=dict(spec.published_names),
        intermediate_keys=dict(spec.intermediate_keys),
        mail_recipients=mail_recipients,
    )
    # Any of the launch attempts may have started the task, so the secrets of all of them are recorded.
    task_run = task_run.copy_with(
        last_launch_time=context.now,
        secret_ids=sorted(collect_secret_ids(context, authorization.resources).union(task_run.secret_ids)),
    )
    task_run = task_run.copy_with(credential_values=sorted({*credentials, *task_run.credential_values}))
    lease_expire_time = context.now + context.runtime.limits.lease_duration
    unit = UnitOfWork().save(context.run.lease_launch(progress.copy_with(task=task_run), lease_expire_time))
    if progress.task is None:
        blob_keys = [] if isinstance(spec.workload, Script) else spec.workload.output_keys
        unit.save(
            CleanupRecord(
                id=task_id,
                due_time=context.now + REPLACED_VERSION_RETENTION,
                blob_keys=blob_keys,
                task_id=task_id,
                run_id=context.run.id,
            )
        )
    return StepTransition(unit, on_commit=partial(_launch_task, context, task))


def resolve_unconfirmed_launch(context: StepContext, task: TaskRun) -> StepTransition | None:
    """Return the transition for a `task` whose launch was not confirmed in time, or None to launch it again."""
    if handle := context.runtime.tasks.find_handle(task.id):
        return context.build_progress_transition(context.progress.copy_with(task=task.copy_with(handle=handle)))
    if context.run.stop_reason:
        return _abandon_launch(context, task, context.run.stop_reason)
    if context.now - task.request_time <= _RELAUNCH_WINDOW:
        return None
    if task.launch_error:
        return _abandon_launch(context, task, ReasonCode.START_FAILED.create_reason(task.launch_error))
    return _abandon_launch(
        context,
        task,
        ReasonCode.LOST.create_reason("The worker died while launching it, so it may or may not have run."),
    )


def clean_up_task(context: StepContext, task_id: str) -> None:
    with suppress(TaskRunnerUnavailableError):  # Garbage collection cleans up the task later in any case.
        context.runtime.tasks.clean_up_task(task_id)


def _abandon_launch(context: StepContext, task: TaskRun, reason: Reason) -> StepTransition:
    """Fail the step with `reason`, once a lease duration has passed since the last launch attempt.

    That attempt may have started a task that the backend does not report yet.
    """
    if context.now < (visibility_deadline := task.last_launch_time + context.runtime.limits.lease_duration):
        return context.build_transition(context.run.lease_launch(context.progress, visibility_deadline))
    return context.build_progress_transition(context.progress.advance_step(reason))._replace(
        on_commit=partial(clean_up_task, context, task.id)
    )


def _launch_task(context: StepContext, task: Task) -> None:
    def record_outcome(update: Callable[[Run, StepProgress, TaskRun], Run]) -> bool:
        def update_run(run: Run) -> Run | None:
            progress = run.progress
            if progress and progress.task and progress.task.id == task.id and not progress.task.handle:
                return update(run, progress, progress.task)
            return None

        return not update_runs_with_retry(
            context.runtime, [context.runtime.repository.get_required(keys.build_run_key(context.run.id))], update_run
        )

    if context.runtime.clock.now() >= context.now + context.runtime.limits.lease_duration:
        return  # This process was suspended, and the attempt may have been closed in the meantime.
    try:
        handle = context.runtime.tasks.launch_task(task)
    except TaskLaunchError as error:
        failure = ReasonCode.START_FAILED.create_reason(str(error)[:1000])
        # Clean up only after the failure is stored, because the backend reports a cleaned-up task as lost.
        if record_outcome(lambda run, progress, _: run.record_progress(progress.advance_step(failure))):
            clean_up_task(context, task.id)
    except TaskRunnerUnavailableError as error:
        error_message, retry_time = str(error)[:1000], context.runtime.clock.now() + _LAUNCH_RETRY_DELAY
        log.warning("Task launch is deferred: %s", error_message, extra={"run": context.run.id, "job": context.job.id})
        # A capacity error proves that no earlier launch attempt started the task, so `_RELAUNCH_WINDOW` restarts.
        can_wait = context.now - (context.progress.wait_start_time or context.now) < _MAX_CAPACITY_WAIT
        renewal = {"request_time": context.now} if can_wait and isinstance(error, TaskCapacityError) else {}
        record_outcome(
            lambda run, progress, task_run: run.lease_launch(
                progress.copy_with(task=task_run.copy_with(launch_error=error_message, **renewal)), retry_time
            )
        )
    else:
        poll_time = context.get_next_poll_time()
        record_outcome(
            lambda run, progress, task_run: run.record_progress(
                progress.copy_with(task=task_run.copy_with(handle=handle))
            ).schedule_poll(poll_time)
        )
