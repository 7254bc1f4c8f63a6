"""Quotes and compares identifiers and literals by DuckDB's rules."""

from collections.abc import Iterable

from chalicelib.data.errors import NonRetryableDataError


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def fold_identifier(name: str) -> str:
    """Return `name` with only its ASCII letters in lower case, which is how DuckDB compares identifiers."""
    return name.encode().lower().decode()


def require_distinct_names(names: Iterable[str], description: str, remedy: str) -> None:
    names_by_folded_name: dict[str, str] = {}
    for name in names:
        if not name:
            raise NonRetryableDataError(f"One of the {description} has no name; {remedy}")
        if (first_name := names_by_folded_name.get(fold_identifier(name))) is not None:
            duplicate_names = (
                repr(name) if first_name == name else f"{first_name!r} and {name!r}, which differ only in case"
            )
            raise NonRetryableDataError(f"Two {description} are called {duplicate_names}; {remedy}")
        names_by_folded_name[fold_identifier(name)] = name
