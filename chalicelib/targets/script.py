"""Builds the single task step of a script job."""

from chalicelib.domain.common.time_types import format_instant
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.placeholders import substitute_placeholders
from chalicelib.domain.runs.run import Run
from chalicelib.ports.tasks import Script
from chalicelib.targets.task_context import Step, TaskContext, TaskSpec


def build_steps(definition: Definition, run: Run) -> list[Step]:
    return [_build_task_spec]


def _build_task_spec(context: TaskContext) -> TaskSpec:
    target, run = context.job.definition.script_target, context.run
    assert target
    last_success_time = context.placeholder_values.times["lastSuccess"]
    variables = {
        name: substitute_placeholders(value, context.placeholder_values) for name, value in target.env.items()
    } | {
        "SLOTWISE_JOB": run.job,
        "SLOTWISE_RUN_ID": run.id,
        "SLOTWISE_ATTEMPT": str(len(run.attempts)),
        "SLOTWISE_SCHEDULED_TIME": format_instant(run.scheduled_time),
        "SLOTWISE_LAST_SUCCESS_TIME": format_instant(last_success_time) if last_success_time else "",
    }
    if not target.command:
        script = Script(target.language or "shell", target.code or "")
    elif isinstance(target.command, str):
        script = Script("shell", target.command)
    else:
        script = Script(command=target.command)
    script = script._replace(use_account_home=target.use_account_home, wait_for_background=target.wait_for_background)
    return TaskSpec(target.environment, script, variables)
