"""The port for users' SQL databases."""

from typing import NamedTuple, Protocol


class DatabaseConnectionError(Exception):
    """The database check failed. The message states the cause, is suitable for users and contains no password."""


class DatabaseCredentials(NamedTuple):
    url: str
    """A SQLAlchemy URL without its password."""
    password: str | None


class DatabaseClient(Protocol):
    def verify_connection(self, credentials: DatabaseCredentials) -> None:
        """Connect with `credentials` and run a trivial query. Raise `DatabaseConnectionError` if either fails."""
