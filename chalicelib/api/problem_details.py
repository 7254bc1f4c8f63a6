"""Converts errors to RFC 9457 problem details."""

import logging
from http import HTTPStatus
from typing import Any

from chalice.app import Response

from chalicelib.domain.common import errors
from chalicelib.domain.common.model import Model
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.store import StoreUnavailableError
from chalicelib.store.repository import CorruptRecordError, UnsupportedFormatError

log = logging.getLogger(__name__)

_UNREADABLE_RECORD_MESSAGES: dict[type[Exception], str] = {
    CorruptRecordError: "is damaged; restore a backup",
    UnsupportedFormatError: "was stored by a later release of Slotwise; upgrade this one",
}

MEDIA_TYPE = "application/problem+json"
COMMON_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUS_BY_ERROR: dict[type[Exception], int] = {
    errors.ValidationError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.PreconditionFailedError: 412,
    errors.PayloadTooLargeError: 413,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class FieldError(Model):
    field: str
    value: Any
    message: str


class ProblemDetails(Model):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError]


def build_problem_response(status: int, detail: str, violations: tuple[errors.FieldViolation, ...] = ()) -> Response:
    field_errors = [
        FieldError(field=violation.field, value=violation.value, message=violation.message) for violation in violations
    ]
    document = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=field_errors)
    headers: dict[str, Any] = COMMON_HEADERS | {"Content-Type": MEDIA_TYPE} | _HEADERS_BY_STATUS.get(status, {})
    return Response(document.model_dump_json(), headers, status)


def build_error_response(error: Exception) -> Response:
    if isinstance(error, errors.RequestError):
        return build_problem_response(
            _STATUS_BY_ERROR[type(error)],
            str(error),
            error.violations if isinstance(error, errors.ValidationError) else (),
        )
    if isinstance(error, UnavailableError):
        log.warning("Request rejected because a dependency is unavailable: %s", error)
        # The error names files and tables, and without the store the caller cannot be authenticated, so it is only
        # logged.
        dependency = "The store" if isinstance(error, StoreUnavailableError) else "A service that Slotwise needs"
        return build_problem_response(
            503,
            f"{dependency} is down, locked or out of disk space; Slotwise's log says which. "
            "Nothing that was acknowledged is lost; try again shortly.",
        )
    log.error("Request failed with an unexpected exception", exc_info=error)
    if message := _UNREADABLE_RECORD_MESSAGES.get(type(error)):
        # Only the log identifies the record, since the caller may have no permission to view it.
        return build_problem_response(
            503, f"A record that this request needs {message}, then try again. Slotwise's log names it."
        )
    return build_problem_response(500, "Slotwise failed to answer this request; its log has the details.")
