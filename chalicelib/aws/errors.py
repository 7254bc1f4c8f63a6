"""Extracts the details of AWS errors, and classifies them as transient or permanent."""

from botocore.exceptions import ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as Unreachable
from botocore.retries.standard import RetryContext, ThrottledRetryableChecker, TransientRetryableChecker


def get_error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def get_http_status(error: Exception) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(error, ClientError) else None


def was_retried(error: ClientError) -> bool:
    return bool(error.response.get("ResponseMetadata", {}).get("RetryAttempts"))


def format_error(error: Exception) -> str:
    if isinstance(error, ClientError):
        return ": ".join(filter(None, [get_error_code(error), error.response.get("Error", {}).get("Message")]))
    return str(error)


def is_transient(error: Exception) -> bool:
    """Return whether `error` is a missing response, throttling or a server error."""
    if not isinstance(error, ClientError):
        return isinstance(error, Unreachable | HTTPClientError | IncompleteReadError)
    status, context = get_http_status(error) or 0, RetryContext(1, parsed_response=error.response)
    checkers = ThrottledRetryableChecker(), TransientRetryableChecker()
    return status == 429 or status >= 500 or any(checker.is_retryable(context) for checker in checkers)
