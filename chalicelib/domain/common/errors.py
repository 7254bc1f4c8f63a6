"""The errors with which a request is rejected."""

from typing import Any, NamedTuple


class RequestError(Exception):
    """The request was rejected and changed nothing. The message gives the cause and the remedy."""


class FieldViolation(NamedTuple):
    field: str
    message: str
    value: Any = None


class ValidationError(RequestError):
    def __init__(self, *violations: FieldViolation) -> None:
        super().__init__("; ".join(f"{violation.field}: {violation.message}" for violation in violations))
        self.violations = violations


class UnauthenticatedError(RequestError):
    pass


class ForbiddenError(RequestError):
    pass


class NotFoundError(RequestError):
    pass


class ConflictError(RequestError):
    pass


class PreconditionFailedError(RequestError):
    """The request's expected revision is not the current revision."""


class PayloadTooLargeError(RequestError):
    pass
