"""Prepares and executes one attempt of an AWS job."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from chalicelib.domain.common.json_documents import map_strings
from chalicelib.domain.jobs.placeholders import substitute_placeholders
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.redaction import DROPPED, build_output_excerpt, get_encoded_forms, mask_encoded_forms
from chalicelib.domain.targets.aws import AwsTarget
from chalicelib.ports.aws_client import AwsCall, AwsCallError, AwsRole
from chalicelib.targets.call_context import CallContext, PreparedCall


@cache
def _get_executor(role_arn: str) -> ThreadPoolExecutor:
    """Return the thread pool for the blocking SDK calls of `role_arn`, so that its slow calls delay no other role."""
    return ThreadPoolExecutor(256, "aws-call")


def build_aws_call(target: AwsTarget) -> AwsCall:
    return AwsCall(target.service, target.action, target.parameters, target.region)


def prepare_aws_call(context: CallContext) -> PreparedCall:
    target, timeout = context.job.definition.aws_target, context.job.definition.response_time_out
    assert target
    assert timeout
    resolved = context.connections.get(target.connection)
    if resolved is None or resolved.connection.spec.kind != "aws":
        return PreparedCall.from_failure(
            ReasonCode.CONNECTION_UNUSABLE, f"The aws connection {target.connection!r} no longer exists."
        )

    if DROPPED in (credentials := context.job.get_secret_values()):
        return PreparedCall.from_failure(ReasonCode.START_FAILED, context.job.get_dropped_credentials_reason().message)

    call = build_aws_call(target)
    if context.placeholder_values:
        call = call._replace(
            parameters=map_strings(call.parameters, partial(substitute_placeholders, values=context.placeholder_values))
        )
        credentials = [substitute_placeholders(value, context.placeholder_values) for value in credentials]
    role, secrets = AwsRole(resolved.connection.spec.address, resolved.secret), [resolved.secret or "", *credentials]
    send = partial(
        context.aws_client.send_call, role, call, session_name=context.run.id, timeout_seconds=timeout.total_seconds()
    )
    return PreparedCall(partial(_execute_call, _get_executor(role.arn), send, get_encoded_forms(secrets)))


async def _execute_call(
    executor: ThreadPoolExecutor, send: Callable[[], bytes], secret_forms: list[str]
) -> AttemptResult:
    try:
        response = await asyncio.get_running_loop().run_in_executor(executor, send)
    except AwsCallError as error:
        failure = AttemptResult.from_failure(
            ReasonCode.AWS_ERROR, mask_encoded_forms(str(error), secret_forms)[:1000], is_retryable=error.retryable
        )
        return failure._replace(
            status=error.status, output=build_output_excerpt(error.output, secret_forms, is_success=False)
        )
    return AttemptResult(AttemptOutcome.SUCCEEDED, output=build_output_excerpt(response, secret_forms, is_success=True))
