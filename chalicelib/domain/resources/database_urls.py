"""Parses database URLs, both when a connection is saved and when it is opened.

SQLAlchemy's parser is not used, because the processes that only validate a URL must not load SQLAlchemy.
"""

import re
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from chalicelib.domain.data.sql_lexer import SqlDialect

URL_EXAMPLES = "postgresql://user@host/database, mysql://user@host/database or sqlite:////path/to/file.db"
_DIALECT_BY_SCHEME: dict[str, SqlDialect] = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
_SQLITE_OPTIONS = {"", "mode=ro", "mode=rw", "uri=true"}
"""`mode=rw` and `uri=true` restate the defaults. SQLAlchemy's URL for a read-only file includes `uri=true`."""
_URL_PATTERN = re.compile(
    r"(?P<scheme>\w+)(?:\+\w+)?://(?:(?P<username>[^:/]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[^/?]+\]|[^/:?]*)(?::(?P<port>[0-9]*))?(?:/(?P<path>[^?]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)


class DatabaseUrl(NamedTuple):
    """The percent-decoded components of a URL."""

    dialect: SqlDialect
    username: str | None
    password: str | None
    host: str | None
    port: int | None
    database: str | None
    """The name of the database. For SQLite it is the path of the file, or None for an in-memory database."""
    options: dict[str, list[str]]


def parse_database_url(url: str) -> DatabaseUrl:
    """Split `url` into its components.

    A driver in the scheme is ignored, because the bundled driver is always used.
    """
    if not (parts := _URL_PATTERN.fullmatch(url)):
        raise ValueError(f"is not valid for a database; write {URL_EXAMPLES}, with any port as a number")
    if not (dialect := _DIALECT_BY_SCHEME.get(parts["scheme"])):
        raise ValueError(f"cannot be used, as there is no driver for {parts['scheme']!r}; write {URL_EXAMPLES}")
    username, password, path = (text and unquote(text) for text in parts.group("username", "password", "path"))
    return DatabaseUrl(
        dialect=dialect,
        username=username,
        password=password,
        host=parts["host"].removeprefix("[").removesuffix("]") or None,
        port=int(parts["port"]) if parts["port"] else None,
        database=_parse_sqlite_path(parts["host"], path or "") if dialect == "sqlite" else path,
        options=parse_qs(parts["query"] or ""),
    )


def validate_database_url(url: str) -> None:
    """Validate `url` on input. Opening is less strict, so that a stored URL with an ignored option keeps working."""
    if parse_database_url(url).dialect == "sqlite" and not _SQLITE_OPTIONS.issuperset(url.partition("?")[2].split("&")):
        raise ValueError("has an option that would be ignored; SQLite takes only '?mode=ro', so remove the rest")


def _parse_sqlite_path(host: str, path: str) -> str | None:
    file_path = unquote(urlsplit(path).path) if path.startswith("file:") else path
    if file_path == ":memory:" or not (host or path):
        return None
    if host or not file_path.startswith("/"):
        raise ValueError("needs the file's full path, with four slashes: sqlite:////path/to/file.db")
    return file_path
