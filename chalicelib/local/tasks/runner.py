"""Runs tasks as local processes, each under a supervisor that outlives `serve`.

This module stores no process ids: a file lock shows whether a task is running, and a stop file requests termination.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import chalicelib
from chalicelib.local.files.blobs import FileBlobStore
from chalicelib.local.files.errors import translate_os_errors
from chalicelib.local.tasks import supervisor, working_directory
from chalicelib.local.tasks.file_transfer import LocalTransfer, read_result
from chalicelib.local.tasks.lock_files import TaskLockFiles
from chalicelib.ports.support.atomic_writes import sync_path
from chalicelib.ports.support.task_commands import (
    BACKGROUND_GRACE_SECONDS,
    BACKGROUND_NOTICE,
    DATA_TASK_MODULE,
    Program,
    build_program,
    truncate_log,
    validate_program,
    validate_task_id,
)
from chalicelib.ports.tasks import (
    LOG_HEAD_BYTES,
    LOG_TAIL_BYTES,
    ExitReason,
    Script,
    Task,
    TaskExit,
    TaskRunnerUnavailableError,
)

STOP_TIMEOUT = 5
"""The seconds between SIGTERM and SIGKILL."""

_CA_VARIABLES = "SSL_CERT_FILE", "SSL_CERT_DIR"
"""A data task inherits these, so that it trusts the same certificates as the connection test."""

_HOME_LINK = "home"
_LOST_EXIT = TaskExit(ExitReason.LOST, detail="Its supervisor was killed, or the machine restarted")


class LocalTaskRunner:
    def __init__(
        self, directory: Path, blobs: FileBlobStore, on_task_end: Callable[[str], None], data_directory: Path
    ) -> None:
        self._directory = directory.absolute()
        self._blobs = blobs
        self._on_task_end = on_task_end
        self._data_directory = data_directory.resolve()
        self._lock_files = TaskLockFiles(self._directory / ".claims")
        self._translate_errors = partial(translate_os_errors, TaskRunnerUnavailableError, "tasks", self._directory)

    def launch_task(self, task: Task) -> str:
        if self.find_handle(task.id):
            return task.id
        directory, variables, user, transfer = self._get_task_directory(task.id), task.variables, None, None
        if isinstance(task.workload, Script):
            task_program = build_program(task.workload)
            user = working_directory.resolve_script_user(task.environment)
        else:  # A data task runs Slotwise's own code and needs the blob store, so it never runs as another user.
            transfer = LocalTransfer(
                spec=task.workload,
                task_directory=directory,
                blob_directory=self._blobs.directory,
                data_directory=self._data_directory,
            )
            task_program = Program(
                [sys.executable, "-m", DATA_TASK_MODULE, "local"], "order.json", transfer.model_dump_json()
            )
            ca_variables = {name: os.environ[name] for name in _CA_VARIABLES if name in os.environ}
            variables = variables | ca_variables | {"PYTHONPATH": str(Path(chalicelib.__file__).parents[1])}
        validate_program(task_program, variables)
        with self._translate_errors():
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock_files.create_lock(task.id) as lock_descriptor:
                if lock_descriptor is not None:
                    home_directory = self._prepare_directories(directory, transfer)
                    self._start_supervisor(
                        task,
                        lock_descriptor,
                        working_directory.prepare_process(home_directory, task_program, variables, user),
                    )
        return task.id

    def find_handle(self, task_id: str) -> str | None:
        with self._translate_errors():
            return task_id if self._lock_files.exists(validate_task_id(task_id)) else None

    def is_queued(self, handle: str) -> bool:
        return False

    def poll_exit(self, handle: str) -> TaskExit | None:
        directory = self._get_task_directory(handle)
        with self._translate_errors():
            is_running = self._lock_files.is_locked(
                handle
            )  # Check the lock first, because a supervisor writes the exit file before releasing it.
            try:
                with (directory / supervisor.EXIT_FILE).open("rb") as exit_file:
                    reason, exit_code, detail = json.load(exit_file)
                    end_time = datetime.fromtimestamp(os.fstat(exit_file.fileno()).st_mtime, UTC)
            except FileNotFoundError:
                return None if is_running else _LOST_EXIT
            return TaskExit(ExitReason(reason), exit_code, detail, read_result(directory), end_time)

    def stop_task(self, handle: str) -> None:
        with self._translate_errors(), suppress(FileNotFoundError):
            (self._get_task_directory(handle) / supervisor.STOP_FILE).touch()

    def read_log(self, handle: str) -> bytes:
        directory = self._get_task_directory(handle)
        with self._translate_errors():
            tail = _read_if_exists(
                directory / supervisor.TAIL_FILE
            )  # Read the tail first: once it exists, the head is complete.
            return truncate_log(_read_if_exists(directory / supervisor.LOG_FILE) + tail, has_ended=bool(tail))

    def clean_up_task(self, task_id: str) -> None:
        with self._translate_errors():
            for directory in map(self._get_task_directory, (task_id, *self._lock_files.delete_expired())):
                with suppress(FileNotFoundError):
                    working_directory.remove_directory((directory / _HOME_LINK).readlink())
                with suppress(FileNotFoundError):
                    shutil.rmtree(directory)

    def _prepare_directories(self, directory: Path, transfer: LocalTransfer | None) -> Path:
        directory.mkdir(mode=0o700)
        home_directory = working_directory.create_directory(forbidden_directory=self._data_directory)
        (directory / _HOME_LINK).symlink_to(home_directory)
        if transfer:
            transfer.link_inputs()
        sync_path(self._directory)
        return home_directory

    def _start_supervisor(self, task: Task, lock_descriptor: int, options: dict[str, Any]) -> None:
        config = {
            "process": options,
            "lock": lock_descriptor,
            "timeout": task.timeout.total_seconds(),
            "grace": STOP_TIMEOUT,
            "inherit_umask": isinstance(task.workload, Script),  # The files of a data task are Slotwise's, and private.
            "wait_for_background": isinstance(task.workload, Script) and task.workload.wait_for_background,
            "background_grace": BACKGROUND_GRACE_SECONDS,
            "background_notice": BACKGROUND_NOTICE,
            "head": LOG_HEAD_BYTES,
            "tail": LOG_TAIL_BYTES + 1,  # The extra byte lets `truncate_log` detect that output was dropped.
        }
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__, self._get_task_directory(task.id)],
            stdin=subprocess.PIPE,  # This keeps the variables off the disk and the command line.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            pass_fds=[lock_descriptor],
            start_new_session=True,
        )
        threading.Thread(target=self._notify_on_exit, args=(task.id, process), name="task", daemon=True).start()
        assert process.stdin
        with process.stdin as pipe:
            pipe.write(json.dumps(config).encode())

    def _notify_on_exit(self, task_id: str, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._lock_files.is_locked(task_id, wait=True)
        self._on_task_end(task_id)

    def _get_task_directory(self, task_id: str) -> Path:
        return self._directory / validate_task_id(task_id)


def _read_if_exists(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""
