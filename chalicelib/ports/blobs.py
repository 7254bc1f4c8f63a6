"""The port for storing datasource files and logs.

A key is a path of letters, digits, '-', '_', '.' and '/'. Each key is written once.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

from chalicelib.ports.errors import UnavailableError


class BlobStoreUnavailableError(UnavailableError):
    pass


class BlobStore(Protocol):
    def put(self, key: str, content: bytes) -> None: ...

    def get(self, key: str) -> bytes | None: ...

    def exists(self, key: str) -> bool: ...

    def put_file(self, key: str, file: Path) -> None:
        """Store `file` under `key` atomically and durably, in bounded memory. The call may remove `file`."""

    def open(self, key: str) -> BinaryIO:
        """Return a seekable stream that fetches approximately only the byte ranges that are read."""

    def get_download_location(self, key: str, filename: str) -> str | Path:
        """Return a download URL that is valid for a few minutes without a token, or the path of a local file."""

    def delete(self, keys: Sequence[str]) -> None:
        """Delete the blobs under `keys`, ignoring keys that do not exist."""
