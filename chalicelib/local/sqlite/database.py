"""The SQLite file that the store and the queue share, between threads and between processes."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from chalicelib.local.sqlite.migrations import MIGRATIONS
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.store import StoreUnavailableError

BUSY_TIMEOUT = 5.0

_CONNECTION_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY;
    -- Each thread reads on a connection of its own, and every commit empties its cache.
    PRAGMA cache_size = -500;
"""

_WRITER_PRAGMAS = """
    -- One batch can dirty a thousand pages. At the defaults it would spill from the cache before its
    -- commit, and every commit would be followed by a checkpoint. These are 8 MB and 40 MB.
    PRAGMA cache_size = -8000;
    PRAGMA wal_autocheckpoint = 10000;
    -- A longer wait for another process's write would sleep up to 100 ms at a time, and often miss the free lock.
    PRAGMA busy_timeout = 1;
"""

_ERROR_HINTS = {
    "SQLITE_BUSY": "another process is holding its write lock",
    "SQLITE_FULL": "free some space on its disk",
    "SQLITE_CORRUPT": "restore it from a backup",
}


class _Connection(sqlite3.Connection):
    def __init__(self, path: Path) -> None:
        # A cached statement retains its last bound batch, so the statement cache is small.
        super().__init__(
            path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, cached_statements=32
        )
        self.executescript(_CONNECTION_PRAGMAS)
        self.is_durable = True
        # Closing a connection in the middle of another thread's statement can crash the interpreter.
        self.lock = threading.RLock()

    def set_durable(self, durable: bool) -> None:
        if durable != self.is_durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.is_durable = durable

    def begin(self) -> None:
        deadline = time.monotonic() + BUSY_TIMEOUT
        while not self.in_transaction:
            try:
                self.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread_state = threading.local()
        # Weak, so that a connection is closed when its thread ends.
        self._connections: WeakSet[_Connection] = WeakSet()
        self._is_closed = False
        self._open_lock = threading.Lock()
        self._write_lock = threading.Lock()
        with self._translate_errors(StoreUnavailableError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite does not wait for locks while switching to WAL, so concurrently starting processes are serialized.
            with _lock_directory(path.parent):
                # Do not open an existing file, because closing it would release this process's SQLite locks.
                with suppress(FileExistsError):
                    path.touch(mode=0o600, exist_ok=False)
                self._migrate_schema()
            # All threads write through one connection, whose cache therefore stays warm.
            self._writer = _Connection(path)
            self._writer.executescript(_WRITER_PRAGMAS)
            self._connections.add(self._writer)

    @contextmanager
    def open_reader(self, error_type: type[UnavailableError]) -> Iterator[sqlite3.Connection]:
        """Yield this thread's connection, on which each statement sees the latest commit.

        Fetch all rows inside the block.
        """
        with self._translate_errors(error_type), (connection := self._get_thread_connection()).lock:
            yield connection

    @contextmanager
    def open_transaction(
        self, error_type: type[UnavailableError], *, durable: bool = True
    ) -> Iterator[sqlite3.Connection]:
        """Yield the writer connection in an immediate transaction.

        If `durable` is false, a power failure may undo the commit.
        """
        with self._translate_errors(error_type), self._write_lock, (connection := self._writer).lock:
            connection.set_durable(durable)
            with connection:
                connection.begin()
                yield connection

    def close(self) -> None:
        """Close all connections after their running statements finish. Later calls raise `UnavailableError`."""
        with self._open_lock:
            self._is_closed = True
        for connection in list(self._connections):
            with connection.lock:
                connection.close()

    def _get_thread_connection(self) -> _Connection:
        connection: _Connection | None = getattr(self._thread_state, "connection", None)
        if connection is None:
            with self._open_lock:
                if self._is_closed:
                    raise sqlite3.ProgrammingError("it is closed")
                connection = self._thread_state.connection = _Connection(self.path)
                self._connections.add(connection)
        return connection

    def _migrate_schema(self) -> None:
        with closing(_Connection(self.path)) as connection:
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > len(MIGRATIONS):
                raise StoreUnavailableError(
                    f"{self.path} has schema {version}, but this Slotwise knows only up to {len(MIGRATIONS)};"
                    " upgrade Slotwise"
                )
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            for new_version, statements in enumerate(MIGRATIONS[version:], start=version + 1):
                with connection:
                    for statement in ("BEGIN IMMEDIATE", *statements, f"PRAGMA user_version = {new_version}"):
                        connection.execute(statement)

    @contextmanager
    def _translate_errors(self, error_type: type[UnavailableError]) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            hint = _ERROR_HINTS.get(getattr(error, "sqlite_errorname", ""))
            raise error_type(f"cannot use {self.path}: {error}" + (f"; {hint}" if hint else "")) from error


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
