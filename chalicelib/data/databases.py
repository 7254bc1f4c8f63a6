"""Tests connections to users' SQL databases."""

from pathlib import Path

from chalicelib.data.errors import DataTaskError
from chalicelib.domain.security.redaction import redact_password
from chalicelib.ports.databases import DatabaseConnectionError, DatabaseCredentials
lazy from chalicelib.data.sql.session_factory import open_session  # Heavy, and most processes never need it.


class SqlDatabaseClient:
    def __init__(self, forbidden_directory: Path | None) -> None:
        self._forbidden_directory = forbidden_directory

    def verify_connection(self, credentials: DatabaseCredentials) -> None:
        try:
            with open_session(
                credentials, self._forbidden_directory, read_only=True, write_log=lambda _: None
            ) as session:
                session.check_connection()
        except DataTaskError as error:
            raise DatabaseConnectionError(redact_password(str(error), credentials.password)) from None
