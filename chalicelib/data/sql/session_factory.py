"""Opens a database session from a connection's URL."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.sql.path_validation import require_outside_directory
from chalicelib.data.sql.session import DatabaseSession
from chalicelib.domain.data.sql_lexer import SqlDialect
from chalicelib.domain.resources.database_urls import DatabaseUrl, parse_database_url
from chalicelib.ports.databases import DatabaseCredentials
lazy from chalicelib.data.sql.mysql import MysqlSession
lazy from chalicelib.data.sql.postgresql import PostgresqlSession
lazy from chalicelib.data.sql.sqlite import SqliteSession

_FILE_OPTIONS = ("ssl", "file", "socket", "host", "dir")


@contextmanager
def open_session(
    credentials: DatabaseCredentials,
    forbidden_directory: Path | None,
    *,
    read_only: bool,
    write_log: Callable[[str], None],
    transaction: bool = True,
) -> Iterator[DatabaseSession]:
    parsed_url = _parse_url(credentials.url)
    url = _build_sqlalchemy_url(parsed_url, credentials.password)
    try:
        _validate_file_options(url, forbidden_directory)
        session = _create_session(parsed_url.dialect, url, forbidden_directory, read_only, write_log)
    except (ArgumentError, TypeError, ValueError, OSError, RuntimeError) as error:
        raise NonRetryableDataError(f"The connection's URL has an option that cannot be used: {error}") from None
    with closing(session):
        if transaction:
            session.begin(read_only=read_only)
        else:
            session.enable_autocommit()
        yield session


def _parse_url(url: str) -> DatabaseUrl:
    try:
        return parse_database_url(url)
    except ValueError as error:
        raise NonRetryableDataError(f"The connection's URL {error}") from None


def _build_sqlalchemy_url(url: DatabaseUrl, password: str | None) -> URL:
    return URL.create(
        url.dialect,
        username=url.username,
        password=url.password if password is None else password,
        host=url.host,
        port=url.port,
        database=url.database,
        # A driver gets a repeated option as a sequence, and any other as a string.
        query={name: values if len(values) > 1 else values[0] for name, values in url.options.items()},
    )


def _validate_file_options(url: URL, forbidden_directory: Path | None) -> None:
    for option, values in url.normalized_query.items():
        for value in values:
            if any(word in option for word in _FILE_OPTIONS) and ("/" in value or Path(value).exists()):
                require_outside_directory(Path(value).expanduser(), forbidden_directory, f"The URL's option {option}")


def _create_session(
    dialect: SqlDialect, url: URL, forbidden_directory: Path | None, read_only: bool, write_log: Callable[[str], None]
) -> DatabaseSession:
    match dialect:
        case "postgresql":
            return PostgresqlSession(url, write_log)
        case "mysql":
            return MysqlSession(url, write_log, read_only=read_only)
        case "sqlite":
            return SqliteSession(url, url.database, write_log, forbidden_directory, read_only=read_only)
