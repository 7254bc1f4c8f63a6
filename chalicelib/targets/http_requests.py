"""Sends HTTP requests and classifies their results, for jobs, webhooks and connection tests."""

import base64
import re
import sys
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from http.client import responses
from urllib.parse import unquote, urlsplit

from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.credentials import mask_text
from chalicelib.domain.security.redaction import build_output_excerpt, get_encoded_forms, mask_encoded_forms
from chalicelib.ports.clock import Clock
from chalicelib.ports.http import (
    MAX_RESPONSE_BYTES,
    BlockedAddressError,
    HttpCallError,
    HttpClient,
    HttpDestination,
    HttpRequest,
    HttpTimeoutError,
    SendRequest,
)
from chalicelib.targets.call_context import PreparedCall, ResolvedConnection

_MAX_RETRY_AFTER = timedelta(days=7)
_MAX_LOCATION_LENGTH = 400


def prepare_request(
    http_client: HttpClient, clock: Clock, request: HttpRequest, secrets: Collection[str] = ()
) -> PreparedCall:
    secret_forms = get_encoded_forms(secrets)
    size_bytes = len(request.body) + sum(map(len, request.headers.values())) + sum(map(sys.getsizeof, secret_forms))
    return PreparedCall(
        partial(_execute_request, http_client.prepare_request(request), clock, secret_forms),
        HttpDestination(request.url, request.network_policy),
        size_bytes,
    )


async def _execute_request(send: SendRequest, clock: Clock, secret_forms: Sequence[str]) -> AttemptResult:
    try:
        status, body, retry_after, location, content_type = await send()
    except BlockedAddressError as error:
        return AttemptResult.from_failure(ReasonCode.ADDRESS_REFUSED, str(error))
    except HttpCallError as error:
        code = ReasonCode.TIMEOUT if isinstance(error, HttpTimeoutError) else ReasonCode.NETWORK_ERROR
        return AttemptResult.from_failure(code, mask_encoded_forms(str(error), secret_forms)[:500], is_retryable=True)

    succeeded = 200 <= status < 300
    utf8_body = _convert_to_utf8(body, content_type)
    output = build_output_excerpt(
        utf8_body, secret_forms, is_success=succeeded, is_complete=len(body) < MAX_RESPONSE_BYTES
    )
    if succeeded:
        return AttemptResult(AttemptOutcome.SUCCEEDED, status=status, output=output)
    status_message = f"The target answered {status} {responses.get(status, '')}".rstrip()
    hint = _describe_redirect(location, secret_forms) if location and 300 <= status < 400 else "."
    return AttemptResult(
        AttemptOutcome.FAILED,
        ReasonCode.HTTP_STATUS.create_reason(status_message + hint),
        status,
        output,
        is_retryable=status in {408, 429} or status >= 500,
        retry_time=_parse_retry_after(retry_after.strip(), clock.now()) if retry_after else None,
    )


def _convert_to_utf8(body: bytes, content_type: str | None) -> bytes:
    """Transcode `body` from the charset that `content_type` declares. An unknown charset leaves it unchanged."""
    try:
        return body.decode(_parse_charset(content_type), "replace").encode(errors="replace") if content_type else body
    except LookupError, ValueError:
        return body


@lru_cache(maxsize=256)
def _parse_charset(content_type: str) -> str:
    message = Message()
    message["Content-Type"] = content_type
    return message.get_content_charset("utf-8")


def _describe_redirect(location: str, secret_forms: Sequence[str]) -> str:
    """Return a message that quotes `location`, with the call's secrets and any credential in its query masked."""
    masked_location = mask_text(mask_encoded_forms(location, secret_forms))
    masked_location = (
        masked_location
        if len(masked_location) <= _MAX_LOCATION_LENGTH
        else masked_location[:_MAX_LOCATION_LENGTH] + "…"
    )
    return f" with the Location {masked_location!r}; redirects are not followed, so use that URL."


def _parse_retry_after(header: str, now: datetime) -> datetime | None:
    try:
        if re.fullmatch(r"[0-9]+", header):
            return now + timedelta(seconds=min(int(header), _MAX_RETRY_AFTER.total_seconds()))
        date = parsedate_to_datetime(header)
        return min(date.replace(tzinfo=date.tzinfo or UTC).astimezone(UTC), now + _MAX_RETRY_AFTER)
    except ValueError, OverflowError:
        return None


def build_auth_headers(resolved: ResolvedConnection) -> dict[str, str]:
    """Return the header that carries the secret of an `http` connection, or no header if it has no secret."""
    spec, secret = resolved.connection.spec, resolved.secret
    if secret is None:
        return {}
    if spec.header:
        return {spec.header: secret}
    if user := urlsplit(spec.address).username:
        return {"Authorization": "Basic " + base64.b64encode(f"{unquote(user)}:{secret}".encode()).decode()}
    return {"Authorization": secret if " " in secret else f"Bearer {secret}"}
