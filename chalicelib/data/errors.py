"""The exceptions of data tasks, and the formatting of their messages."""


class DataTaskError(Exception):
    """A data task failed. The message states the cause and is suitable for users."""

    retryable = True


class NonRetryableDataError(DataTaskError):
    """A data task failed, and a retry would fail in the same way."""

    retryable = False


class StatementError(DataTaskError):
    """The database or its driver reported an error for a statement."""


class AutocommitRequiredError(NonRetryableDataError):
    """The statement cannot run inside a transaction."""


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
