"""Writes a file under a temporary name and then renames it, so that a reader never sees partial content."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY_MODE = 0o600
_DEFAULT_MODE = 0o666


@contextmanager
def open_atomically(path: Path, *, mode: int = _DEFAULT_MODE, sync: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` when the block ends, unless the block raises.

    The file has the permissions `mode`, less the umask, from its creation. With `sync`, its content is flushed to disk
    before the rename.
    """
    with reserve_temporary_path(path.parent) as temporary_path:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)


def write_durably(path: Path, content: bytes, *, mode: int = _DEFAULT_MODE) -> None:
    """Write `content` to `path` atomically. After the call returns, the file survives a power failure."""
    with open_atomically(path, mode=mode, sync=True) as file:
        file.write(content)
    sync_path(path.parent)


@contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, and delete the file at that path on exit unless it has been renamed.

    The name ends with `~`, so it is never a valid blob key or secret id.
    """
    path = directory / f".slotwise-{os.urandom(8).hex()}~"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def sync_path(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
