"""Discovers the `slotwise serve` processes of the current user.

Each server writes a registration file that only its owner can read, and holds a lock on that file until it exits. An
unlocked file is ignored, so its token is never sent to a process that later listens on the same port.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, open_atomically
from chalicelib.ports.support.file_locks import hold_lock, is_locked

_LAST_DATA_DIRECTORY_FILE = "last-data-directory"


class ServerRegistration(NamedTuple):
    url: str
    token: str
    data: str


def resolve_data_directory(directory: Path | None) -> Path:
    return (directory or _get_xdg_directory("XDG_DATA_HOME", ".local/share")).expanduser().resolve()


@contextmanager
def register_server(registration: ServerRegistration) -> Iterator[None]:
    directory = _get_registration_directory()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in directory.glob("*.json"):
        if not is_locked(path):
            path.unlink(missing_ok=True)
    (directory / _LAST_DATA_DIRECTORY_FILE).write_bytes(os.fsencode(registration.data))
    path = directory / f"{os.urandom(8).hex()}.json"
    with ExitStack() as exit_stack:
        with open_atomically(path, mode=OWNER_ONLY_MODE) as file:
            # Lock the file before the rename. Otherwise a server that starts concurrently would delete it as stale.
            exit_stack.enter_context(hold_lock(Path(file.name)))
            file.write(json.dumps(registration._asdict()).encode())
        exit_stack.callback(path.unlink, missing_ok=True)
        yield


def list_running_servers() -> list[ServerRegistration]:
    """Return the registrations of the running servers, most recently started first."""
    registrations = []
    for path in _get_registration_directory().glob("*.json"):
        with suppress(FileNotFoundError):
            if is_locked(path):
                registrations.append((path.stat().st_mtime_ns, ServerRegistration(**json.loads(path.read_text()))))
    return [registration for _, registration in sorted(registrations, reverse=True)]


def read_last_data_directory() -> Path | None:
    """Return the data directory of the server that started last, running or not, if that directory still exists."""
    with suppress(FileNotFoundError):
        recorded_path = os.fsdecode((_get_registration_directory() / _LAST_DATA_DIRECTORY_FILE).read_bytes())
        if recorded_path and Path(recorded_path).is_dir():
            return Path(recorded_path)
    return None


def _get_registration_directory() -> Path:
    return _get_xdg_directory("XDG_STATE_HOME", ".local/state") / "servers"


def _get_xdg_directory(variable: str, default: str) -> Path:
    base_directory = Path(os.environ.get(variable, ""))
    return (base_directory if base_directory.is_absolute() else Path.home() / default) / "slotwise"
