"""Polls the task of a step, records its exit and publishes its outputs."""

from datetime import datetime
from functools import partial
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.common.time_types import format_instant
from chalicelib.domain.data.datasources import REPLACED_VERSION_RETENTION, CleanupRecord, DatasourceVersion
from chalicelib.domain.data.task_specs import DataTaskResult
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.placeholders import PLACEHOLDER_START_PATTERN
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import Trigger
from chalicelib.domain.runs.step_progress import StepProgress, TaskRun
from chalicelib.domain.security.redaction import build_output_excerpt, redact_secrets
from chalicelib.engine.execution.secret_resolution import list_task_secrets
from chalicelib.engine.steps import task_logs
from chalicelib.engine.steps.ancestor_runs import list_ancestor_runs
from chalicelib.engine.steps.context import StepContext, StepTransition
from chalicelib.engine.steps.task_launch import clean_up_task
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.tasks import ExitReason, TaskExit
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_FAILURES_BY_EXIT_REASON = {
    ExitReason.TIMED_OUT: (ReasonCode.TIMEOUT, "It ran out of time and was stopped."),
    ExitReason.OUT_OF_MEMORY: (ReasonCode.OUT_OF_MEMORY, "It ran out of memory; give it an environment with more."),
    ExitReason.NEVER_STARTED: (ReasonCode.START_FAILED, "It could not be started."),
    ExitReason.LOST: (ReasonCode.LOST, "It was lost, and may or may not have done its work."),
}


class PublishResult(NamedTuple):
    unit: UnitOfWork
    cleanup: CleanupRecord
    """The cleanup record, with the blobs of the replaced versions added and those of the new versions removed."""
    progress: StepProgress
    failure: Reason | None = None


def publish_outputs(
    context: StepContext, task: TaskRun, result: DataTaskResult, cleanup: CleanupRecord
) -> PublishResult:
    datasources = context.runtime.repository.get_many(keys.DATASOURCES.build_name_key, task.datasource_names.values())
    unit, blob_keys, progress = UnitOfWork(), set(cleanup.blob_keys), context.progress
    for key, name in task.datasource_names.items():
        datasource = datasources.get(name)
        if (
            datasource is None
            or not datasource.can_publish_from(context.job.id, context.run.job_revision)
            or key not in result.tables
        ):
            failure_message = f"The job's output {name!r} was changed during the run, so nothing was published."
            return PublishResult(
                UnitOfWork(), cleanup, context.progress, ReasonCode.DATA_ERROR.create_reason(failure_message)
            )
        slot = context.run.scheduled_time
        if datasource.current:
            current_slot = get_version_slot(context.runtime.repository, datasource.current)
            if _is_superseded(context, task, datasource.current, current_slot):
                message = (
                    f"The output {name!r} was not published, because the datasource has newer data, of the slot "
                    f"{format_instant(current_slot)}. To refresh it, run the job now."
                )
                progress = progress.add_unpublished_outputs({name: key}).copy_with(
                    notice=ReasonCode.SUPERSEDED.create_reason(message)
                )
                cleanup = cleanup.copy_with(run_id=_get_outermost_run(context).id)  # Its later steps read the file.
                continue
            slot = max(slot, current_slot)
        table = result.tables[key]
        version = DatasourceVersion(
            key=key,
            table=table,
            run_id=context.run.id,
            read_time=task.request_time,
            publish_time=context.now,
            scheduled_time=slot,
        )
        item = create_audit_item(
            context.run.run_as,
            "datasource.publish",
            context.now,
            job=context.job,
            subject=name,
            after={"rows": table.row_count, "run": context.run.id},
        )
        unit.save(datasource.copy_with(current=version), item)
        blob_keys.remove(key)
        if datasource.current:
            blob_keys |= {datasource.current.key, datasource.current.csv_key}
    return PublishResult(unit, cleanup.copy_with(blob_keys=sorted(blob_keys)), progress)


def get_version_slot(repository: Repository, version: DatasourceVersion) -> datetime:
    """Return the slot of the data in `version`.

    A version of format 1 does not store it, but its run does. Once that has expired, the time in the run's id is the
    slot of a scheduled run, and an upper bound for any other.
    """
    if version.scheduled_time:
        return version.scheduled_time
    _, run = repository.get_if_readable(keys.build_run_key(version.run_id))
    return run.scheduled_time if run else ids.parse_timestamp(version.run_id.partition("-")[2])


def _is_superseded(
    context: StepContext, task: TaskRun, current_version: DatasourceVersion, current_slot: datetime
) -> bool:
    slot = context.run.scheduled_time
    if slot > current_slot:
        return False
    return current_version.read_time > task.request_time or (slot < current_slot and _depends_on_slot(context))


def _depends_on_slot(context: StepContext) -> bool:
    """Return whether the output may be the data of the run's slot, as opposed to the data at the time of reading.

    The distinction lets a late step of a long group publish an import that has also run, for a newer slot, meanwhile.
    """
    outermost_run = _get_outermost_run(context)
    # An earlier step of such a run may have loaded the old slot's rows into a table that this one reads.
    is_for_past_slot = outermost_run.rerun_of or outermost_run.trigger in {Trigger.BACKFILL, Trigger.CATCH_UP}
    has_placeholder = PLACEHOLDER_START_PATTERN.search(context.job.definition.target.model_dump_json())
    return bool(is_for_past_slot or has_placeholder or context.progress.unpublished_outputs)


def _get_outermost_run(context: StepContext) -> Run:
    return [context.run, *list_ancestor_runs(context.runtime, context.run)][-1]


def poll_step(context: StepContext, task: TaskRun, handle: str) -> StepTransition | None:
    runtime = context.runtime
    task_exit = runtime.tasks.poll_exit(handle)
    if task_exit is None:
        if context.run.stop_reason:
            runtime.tasks.stop_task(handle)
        return None

    secrets = list_task_secrets(runtime, task)
    log_bytes = task_logs.mask_log(runtime.tasks.read_log(handle), secrets).encode()
    unit = task_logs.store_log(context, task.id, log_bytes)
    cleanup = runtime.repository.get_required(keys.build_cleanup_key(task.id))
    failure = _get_failure_reason(task_exit, list(filter(None, secrets)))
    progress = context.progress
    if failure is None and task_exit.report:
        published = publish_outputs(context, task, task_exit.report, cleanup)
        failure, cleanup, progress = published.failure, published.cleanup, published.progress
        unit.merge(published.unit)
    if delivered_addresses := _list_new_deliveries(context, task, task_exit, failure):
        unit.save(
            create_audit_item(
                context.run.run_as,
                "email.sent",
                context.now,
                job=context.job,
                subject=context.run.id,
                after={"to": delivered_addresses},
            )
        )
    if task_exit.report and task_exit.report.recipients:
        progress = progress.copy_with(recipients=task_exit.report.recipients)
    if failure and context.job.definition.target.commits_changes:
        # Without a task result, there is no evidence that the script was rolled back.
        progress = progress.copy_with(
            has_committed=task_exit.report.has_committed
            if task_exit.report
            else task_exit.end is not ExitReason.NEVER_STARTED
        )

    log_task_ids = [*(context.run.log_task_ids or []), task.id] if log_bytes else context.run.log_task_ids
    last_attempt = context.run.attempts[-1]
    attempt = last_attempt.copy_with(
        exit_code=None if task_exit.report else task_exit.code,
        output=None if context.run.development else build_output_excerpt(log_bytes, (), is_success=failure is None),
    )
    progress = progress.copy_with(intermediate_keys=context.progress.intermediate_keys | task.intermediate_keys)
    progress = progress.advance_step(failure, is_retryable=not task_exit.report or task_exit.report.is_retryable)
    run = context.run.copy_with(
        attempts=[*context.run.attempts[:-1], attempt],
        log_task_ids=log_task_ids,
        stop_reason=_get_effective_stop_reason(context, task_exit),
    )
    run = context.complete_step(run, progress, task_exit.time)
    return StepTransition(
        unit.save(run, cleanup.copy_with(due_time=context.now + REPLACED_VERSION_RETENTION)),
        on_commit=partial(clean_up_task, context, task.id),
    )


def _list_new_deliveries(context: StepContext, task: TaskRun, task_exit: TaskExit, failure: Reason | None) -> list[str]:
    if not (task_exit.report and task_exit.report.recipients):
        return [] if failure else task.mail_recipients
    previous_addresses = context.progress.recipients.delivered if context.progress.recipients else []
    return [address for address in task_exit.report.recipients.delivered if address not in previous_addresses]


def _get_effective_stop_reason(context: StepContext, task_exit: TaskExit) -> Reason | None:
    """Return the run's stop reason, unless it is a timeout and the task exited before the deadline.

    Such an exit may become visible only after the deadline, when the task is already being stopped.
    """
    stop_reason = context.run.stop_reason
    has_exited_in_time = (
        task_exit.end is ExitReason.EXITED and task_exit.time and context.deadline and task_exit.time < context.deadline
    )
    return None if stop_reason and stop_reason.code is ReasonCode.TIMEOUT and has_exited_in_time else stop_reason


def _get_failure_reason(task_exit: TaskExit, secrets: list[str]) -> Reason | None:
    if task_exit.report and task_exit.report.failure is None:
        return None  # The work succeeded, regardless of how the process exited afterwards.
    if task_exit.end in _FAILURES_BY_EXIT_REASON:
        code, message = _FAILURES_BY_EXIT_REASON[task_exit.end]
        return code.create_reason(redact_secrets(f"{message} {task_exit.detail}".strip(), secrets)[:1000])
    if task_exit.report:
        code = ReasonCode.MAIL_FAILED if task_exit.report.recipients else ReasonCode.DATA_ERROR
        return code.create_reason(redact_secrets(task_exit.report.failure or "", secrets)[:2000])
    if task_exit.code == 0:
        return None
    return ReasonCode.EXIT_CODE.create_reason(
        redact_secrets(f"It exited with code {task_exit.code}. {task_exit.detail}".strip(), secrets)[:1000]
    )
