"""Maps each kind of target to the function that builds its attempt."""

from collections.abc import Callable

from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.runs.run import Run
from chalicelib.targets import aws, email, flow, group, http, script, sql
from chalicelib.targets.call_context import CallContext, PreparedCall
from chalicelib.targets.task_context import Step

CALL_BUILDERS: dict[str, Callable[[CallContext], PreparedCall]] = {
    "http": http.prepare_http_call,
    "aws": aws.prepare_aws_call,
}
"""The builders for kinds whose attempt a worker prepares before the slot and executes under a lease."""

STEP_BUILDERS: dict[str, Callable[[Definition, Run], list[Step]]] = {
    "script": script.build_steps,
    "datasource": sql.build_steps,
    "sql_script": sql.build_steps,
    "flow": flow.build_steps,
    "email": email.build_steps,
    "flow_group": group.build_steps,
}
"""The builders for kinds whose attempt consists of tasks and child runs, for which no worker blocks."""


def prepare_call(context: CallContext) -> PreparedCall:
    """Build the call for the job's kind, or a call that only reports `context.setup_failure`."""
    if failure := context.setup_failure:
        return PreparedCall.from_failure(failure.code, failure.message)
    return CALL_BUILDERS[context.job.kind](context)
