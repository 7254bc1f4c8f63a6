"""Runs one task and records its exit, whether or not `serve` is still running.

This module runs as a script and reads its configuration from standard input. Its start-up time delays every task, so it
imports only a few standard library modules and nothing from Slotwise.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

LOG_FILE, TAIL_FILE, STOP_FILE, EXIT_FILE = "log", "tail", "stop", "exit"
"""The names of the files in a task's directory."""

_STOP_POLL_INTERVAL = 0.1  # Only stop requests are polled. Output and exits wake the supervisor immediately.
_PR_SET_CHILD_SUBREAPER = 36
_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

ExitRecord = tuple[str, int | None, str]


class TaskLogWriter:
    """Writes the head of a task's output to disk immediately, and buffers the tail in memory until the task ends."""

    def __init__(self, directory: Path, head_bytes: int, tail_bytes: int) -> None:
        self._file = (directory / LOG_FILE).open("wb", buffering=0)
        self._remaining_head_bytes, self._tail_bytes = head_bytes, tail_bytes
        self.tail = b""
        self._at_line_start = True

    def write_line(self, text: str) -> None:
        """Append `text` as a separate line."""
        self.write((b"" if self._at_line_start else b"\n") + text.encode() + b"\n")

    def write(self, chunk: bytes) -> None:
        head, rest = chunk[: self._remaining_head_bytes], chunk[self._remaining_head_bytes :]
        self._remaining_head_bytes -= len(head)
        self._at_line_start = chunk.endswith(b"\n")
        self.tail = (self.tail + rest)[-self._tail_bytes :]
        with suppress(OSError):  # A full disk loses log output but must not fail the task.
            self._file.write(head)


class ProcessGroup:
    """The processes of a task.

    The group leader is a shell that holds the task's lock, waits for this process to exit, and then kills its own
    group. The leader is never reaped, so the group id cannot be reused.
    """

    def __init__(self, lock_descriptor: int, log: TaskLogWriter) -> None:
        for signal_number in _TERMINATION_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)  # The leader inherits this.
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            pass_fds=[lock_descriptor],
            process_group=0,
        )
        if sys.platform == "linux":  # Adopt orphaned descendants, including those that left the group.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self._log = log
        self.is_termination_requested = False
        self._wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        for signal_number in (*_TERMINATION_SIGNALS, signal.SIGCHLD):
            signal.signal(signal_number, self._on_signal)

    def start(self, options: dict[str, Any]) -> None:
        self._output_reader, writer = os.pipe()
        self._open_descriptors = [self._wakeup_reader, self._output_reader]
        self.main_process = subprocess.Popen(
            stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, process_group=self._leader.pid, **options
        )
        os.close(writer)

    def wait_until(self, predicate: Callable[[], bool], timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        while not predicate():
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return False
            for descriptor in select.select(
                self._open_descriptors, [], [], min(remaining_seconds, _STOP_POLL_INTERVAL)
            )[0]:
                if not (chunk := os.read(descriptor, 1 << 16)):
                    self._open_descriptors.remove(descriptor)
                elif descriptor == self._output_reader:
                    self._log.write(chunk)
                else:
                    self._reap_and_list_orphans()
        return True

    def terminate(self, grace_seconds: float) -> None:
        self._send_signal(signal.SIGTERM)
        self.wait_until(self._is_empty, grace_seconds)
        # Send SIGKILL repeatedly, because each exit can create new orphans. A process that is blocked in the kernel is
        # abandoned.
        self.wait_until(lambda: self._send_signal(signal.SIGKILL), grace_seconds)

    def is_finished(self, *, include_background: bool) -> bool:
        """Return whether the main process has exited and, with `include_background`, only daemons remain.

        A daemon has started a session of its own and closed the task's output.
        """
        if self.main_process.poll() is None:
            return False
        return not include_background or (
            self._output_reader not in self._open_descriptors
            and not any(map(_is_in_session, self._reap_and_list_orphans()))
        )

    def list_background_processes(self, grace_seconds: float) -> list[str]:
        """Return the names of the processes that still run `grace_seconds` after the main process has exited."""
        if self.wait_until(self._is_empty, grace_seconds):
            return []
        return [name for pid in self._reap_and_list_orphans() for name in _list_process_names(pid)] or [
            "(names unknown)"
        ]

    def _send_signal(self, signal_number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, signal_number)
        for pid in self._reap_and_list_orphans() + (
            [self.main_process.pid] if self.main_process.poll() is None else []
        ):
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(pid) != self._leader.pid:
                    os.kill(pid, signal_number)
        return self._is_empty()

    def _is_empty(self) -> bool:
        return (
            self.main_process.poll() is not None
            and self._output_reader not in self._open_descriptors
            and not self._reap_and_list_orphans()
        )

    def _reap_and_list_orphans(self) -> list[int]:
        """Reap exited orphans and return the ids of the running ones.

        As children of this process, their ids cannot be reused until reaped.
        """
        while True:
            orphans = [
                pid for pid in _list_children(os.getpid()) if pid not in (self._leader.pid, self.main_process.pid)
            ]
            if not sum(os.waitpid(pid, os.WNOHANG)[0] for pid in orphans):
                return orphans

    def _on_signal(self, signal_number: int, _: object) -> None:
        self.is_termination_requested |= signal_number != signal.SIGCHLD


def _list_children(pid: int) -> list[int]:
    """Return the children of process `pid`. Only Linux lists them, so elsewhere the result is empty."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split()))
    return []


def _list_process_names(pid: int) -> list[str]:
    """Return the names of process `pid` and its descendants."""
    names, pending_pids = [], [pid]
    while pending_pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = pending_pids.pop()
            names.append(Path(f"/proc/{pid}/comm").read_text(errors="replace").strip())
            pending_pids += _list_children(pid)
    return names


def _is_in_session(pid: int) -> bool:
    """Return whether process `pid`, an unreaped child, is in the supervisor's session."""
    return os.getsid(pid) == os.getsid(0)


def supervise_task(directory: Path, config: dict[str, Any], log: TaskLogWriter) -> ExitRecord:
    group = ProcessGroup(config["lock"], log)
    try:
        group.start(config["process"])
    except OSError as error:
        return "never-started", None, f"{config['process']['args'][0]!r} could not be started: {error.strerror}"
    wait_for_background = config["wait_for_background"]
    is_within_timeout = group.wait_until(
        lambda: (
            group.is_finished(include_background=wait_for_background)
            or group.is_termination_requested
            or _is_stop_requested(directory)
        ),
        config["timeout"],
    )
    exit_code = group.main_process.poll() if group.is_finished(include_background=wait_for_background) else None
    if exit_code is None:
        group.terminate(config["grace"])
    elif not wait_for_background:
        names = group.list_background_processes(config["background_grace"])
        group.terminate(config["grace"])
        if names:
            log.write_line(config["background_notice"] % ", ".join(names))
    if exit_code is None:
        return ("lost", None, "It was stopped") if is_within_timeout else ("timed-out", None, "")
    if exit_code < 0:
        return "exited", 128 - exit_code, f"It was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return "exited", exit_code, ""


def _is_stop_requested(directory: Path) -> bool:
    """Return whether the stop file exists, or cleanup has removed `directory` and any stop file in it."""
    return (directory / STOP_FILE).exists() or not directory.exists()


def _write_atomically(path: Path, content: bytes) -> None:
    with path.with_suffix(".draft").open("wb", buffering=0) as temp_file:
        temp_file.write(content)
        os.fsync(temp_file.fileno())
    Path(temp_file.name).replace(path)


def main(directory: Path) -> None:
    inherited_umask = os.umask(0o077)
    config = json.load(sys.stdin.buffer)
    if config["inherit_umask"]:
        config["process"]["umask"] = inherited_umask
    log = TaskLogWriter(directory, config["head"], config["tail"])
    exit_record = supervise_task(directory, config, log)
    if log.tail:
        _write_atomically(directory / TAIL_FILE, log.tail)
    _write_atomically(directory / EXIT_FILE, json.dumps(exit_record).encode())
    os.fsync(os.open(directory, os.O_RDONLY))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
