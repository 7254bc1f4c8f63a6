"""Prepares one attempt of an HTTP job."""

import string
from datetime import datetime, timedelta
from functools import partial
from urllib.parse import quote

from pydantic import JsonValue
from pydantic_core import to_json

from chalicelib.domain.common.json_documents import map_strings
from chalicelib.domain.common.names import get_origin_url
from chalicelib.domain.common.number_literals import get_literal, restore_literals
from chalicelib.domain.common.time_types import format_instant
from chalicelib.domain.jobs.placeholders import PlaceholderValues, substitute_placeholders
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.domain.security.redaction import DROPPED
from chalicelib.domain.targets.http import HttpTarget
from chalicelib.ports.http import HttpRequest
from chalicelib.targets import http_requests
from chalicelib.targets.call_context import CallContext, ExecuteCall, PreparedCall

_UNESCAPED_CHARACTERS = " " + string.punctuation.replace("%", "")
"""The characters that `Slotwise-Job` leaves unescaped.

Headers are ASCII, so non-ASCII characters are percent-encoded.
"""

_MAX_SIGNATURE_SKEW = timedelta(seconds=10)
"""A request is signed in advance for its due time, and signed again if the send time differs by more than this.

Receivers tolerate a skew of several minutes.
"""


class _RequestSigner:
    __slots__ = ("_body", "_clock", "_due_time", "_key", "_presigned_headers", "_run_id")

    def __init__(self, context: CallContext, body: bytes) -> None:
        self._key, self._clock = context.job.signing_key, context.clock
        self._run_id, self._due_time, self._body = context.run.id, context.run.due_time, body
        self._presigned_headers = self._build_headers(self._due_time)

    def __call__(self) -> dict[str, str]:
        now = self._clock.now()
        return self._presigned_headers if abs(now - self._due_time) <= _MAX_SIGNATURE_SKEW else self._build_headers(now)

    def _build_headers(self, time: datetime) -> dict[str, str]:
        return self._key.build_headers(self._run_id, self._body, time)


def prepare_http_call(context: CallContext) -> PreparedCall:
    run, job, definition = context.run, context.job, context.job.definition
    target = definition.http_target
    assert target
    assert definition.response_time_out

    if DROPPED in (credentials := job.get_secret_values()):
        return PreparedCall.from_failure(ReasonCode.START_FAILED, job.get_dropped_credentials_reason().message)
    if context.placeholder_values:
        credentials = [substitute_placeholders(value, context.placeholder_values) for value in credentials]
    target = _substitute_placeholders(target, context.placeholder_values) if context.placeholder_values else target
    auth_headers = _build_connection_headers(context, target)
    if auth_headers is None:
        message = f"The connection {target.connection!r} was deleted, or is no longer for {get_origin_url(target.url)}."
        return PreparedCall.from_failure(ReasonCode.CONNECTION_UNUSABLE, message)
    headers = _merge_headers(_build_content_type_header(target.body), target.headers, auth_headers) | {
        "Idempotency-Key": run.id,
        "Slotwise-Job": quote(job.name, safe=_UNESCAPED_CHARACTERS),
        "Slotwise-Run-Id": run.id,
        "Slotwise-Attempt": str(context.attempt_number),
        "Slotwise-Scheduled-Time": format_instant(run.scheduled_time),
    }
    secrets = (*credentials, *auth_headers.values())
    if definition.async_:
        headers["Slotwise-Callback-Url"] = f"{context.installation.url}/v1/runs/{run.id}/callback"
        headers["Slotwise-Callback-Token"] = job.compute_callback_token(run.id, context.attempt_number)
        secrets += (headers["Slotwise-Callback-Token"],)

    network_policy = NetworkPolicy(
        context.is_admin or bool(target.connection), tuple(context.installation.settings.allowed_networks)
    )
    body, timeout_seconds = _encode_body(target.body), definition.response_time_out.total_seconds()
    request = HttpRequest(
        target.method, target.url, headers, body, timeout_seconds, network_policy, _RequestSigner(context, body)
    )
    call = http_requests.prepare_request(context.http_client, context.clock, request, secrets)
    return call._replace(execute=partial(_execute_async_call, call.execute)) if definition.async_ else call


async def _execute_async_call(execute: ExecuteCall) -> AttemptResult:
    """Execute the call and leave its outcome open after a 2xx, which means only that the target accepted the work."""
    result = await execute()
    return result._replace(outcome=None) if result.outcome is AttemptOutcome.SUCCEEDED else result


def _encode_body(document: JsonValue) -> bytes:
    if isinstance(document, str) and not get_literal(document):
        return document.encode()
    return b"" if document is None else restore_literals(to_json(document).decode()).encode()


def _substitute_placeholders(target: HttpTarget, values: PlaceholderValues) -> HttpTarget:
    """Return `target` with `values` substituted.

    A value contains no quote or backslash, so it needs no escaping in a JSON or text body.
    """
    substitute_plain = partial(substitute_placeholders, values=values)
    body = map_strings(target.body, substitute_plain)
    is_form = any(
        name.lower() == "content-type" and "x-www-form-urlencoded" in value.lower()
        for name, value in target.headers.items()
    )
    substitute_url_encoded = partial(substitute_placeholders, values=values, escape=partial(quote, safe=""))
    if is_form and isinstance(target.body, str):
        body = substitute_url_encoded(target.body)
    return target.copy_with(
        url=substitute_url_encoded(target.url), headers=map_strings(target.headers, substitute_plain), body=body
    )


def _build_connection_headers(context: CallContext, target: HttpTarget) -> dict[str, str] | None:
    """Return the connection's authentication headers, or None if it is missing or does not match the target's
    origin.
    """
    if target.connection is None:
        return {}
    resolved = context.connections.get(target.connection)
    if resolved is None or resolved.connection.spec.kind != "http":
        return None
    return (
        http_requests.build_auth_headers(resolved)
        if get_origin_url(resolved.connection.spec.address) == get_origin_url(target.url)
        else None
    )


def _build_content_type_header(body: JsonValue) -> dict[str, str]:
    if body is None or body == "":
        return {}
    is_text = isinstance(body, str) and not get_literal(body) and not body.lstrip().startswith(("{", "["))
    return {"Content-Type": "text/plain; charset=utf-8" if is_text else "application/json"}


def _merge_headers(*layers: dict[str, str]) -> dict[str, str]:
    """Merge the headers in `layers`, comparing names case-insensitively. Later layers take precedence."""
    return dict({name.lower(): (name, value) for layer in layers for name, value in layer.items()}.values())
