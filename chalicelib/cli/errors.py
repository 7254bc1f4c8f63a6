"""The exceptions that CLI commands raise."""


class CommandError(Exception):
    """A command failed. The message states the cause and the remedy, and is printed to stderr without a traceback."""


class InvalidFieldsError(CommandError):
    """The API rejected the request. `field_errors` holds a (field, message) pair for each invalid field."""

    def __init__(self, field_errors: list[tuple[str, str]]) -> None:
        super().__init__("; ".join(f"{field}: {message}" for field, message in field_errors))
        self.field_errors = field_errors


class ServerUnreachableError(CommandError):
    """The server is not running, or is temporarily unavailable."""
