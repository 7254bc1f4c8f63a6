"""One empty lock file for each launched task, which stays locked while the task has processes."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chalicelib.ports.support import file_locks
from chalicelib.ports.support.atomic_writes import sync_path
from chalicelib.ports.support.file_system import is_file

_DAY_SECONDS = 24 * 3600
_RETENTION_SECONDS = 30 * _DAY_SECONDS  # Much longer than the maximum delay of a duplicate launch.


class TaskLockFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._next_cleanup_time = 0.0

    @contextmanager
    def create_lock(self, task_id: str) -> Iterator[int | None]:
        """Create the lock file and yield its locked descriptor, or None if it exists.

        Child processes that inherit the descriptor keep the lock.
        """
        self._directory.mkdir(mode=0o700, exist_ok=True)
        # Lock the file before linking it, or a concurrent poll would find a task without a supervisor.
        with tempfile.NamedTemporaryFile(dir=self._directory, prefix=".") as temp_file:
            fcntl.flock(temp_file, fcntl.LOCK_EX)
            try:
                os.link(temp_file.name, self._directory / task_id)
            except FileExistsError:
                descriptor = None
            else:
                descriptor = temp_file.fileno()
                sync_path(self._directory)
            yield descriptor

    def exists(self, task_id: str) -> bool:
        return is_file(self._directory / task_id)

    def is_locked(self, task_id: str, *, wait: bool = False) -> bool:
        return file_locks.is_locked(self._directory / task_id, wait=wait)

    def delete_expired(self) -> list[str]:
        """Delete the unlocked files older than `_RETENTION_SECONDS`, at most once a day, and return their task ids."""
        if (now := time.time()) < self._next_cleanup_time:
            return []
        self._next_cleanup_time = now + _DAY_SECONDS
        expired_ids = []
        for lock_file in self._directory.glob("[!.]*"):
            with suppress(FileNotFoundError):
                if lock_file.stat().st_mtime < now - _RETENTION_SECONDS and not self.is_locked(lock_file.name):
                    lock_file.unlink()
                    expired_ids.append(lock_file.name)
        return expired_ids
