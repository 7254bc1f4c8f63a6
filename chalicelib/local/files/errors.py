"""Translates file system errors into the `UnavailableError` of the affected port."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chalicelib.ports.errors import UnavailableError


@contextmanager
def translate_os_errors(error_type: type[UnavailableError], description: str, directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_type(f"cannot use the {description} in {directory}: {error.strerror or error}") from error
