"""Advisory file locks. The kernel releases a lock when its last holder exits, so a lock proves liveness."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait for the exclusive lock on `path`, and hold it during the block. A missing file is created."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path, *, wait: bool = False) -> bool:
    """Return whether `path` exists and has an exclusive lock. With `wait`, block until that lock is released.

    The probe takes a shared lock, so that concurrent probes do not mistake each other for the holder.
    """
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    return False
