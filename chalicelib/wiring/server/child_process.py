"""Runs a module as a child process that is restarted after a crash and stops when its parent does.

The child's standard input is one end of a socket pair. The child writes a byte to it when it is ready, and the parent
writes one to announce new queue messages. End of file tells the child to stop, even if the parent was killed.
"""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from chalicelib.wiring.server.process_setup import install_stop_handlers

log = logging.getLogger(__name__)

_RESTART_DELAY_SECONDS = 1


class ChildProcess:
    def __init__(self, module: str, *arguments: str) -> None:
        self._command = (sys.executable, "-P", "-m", module, *arguments)
        self._socket: socket.socket | None = None

    def notify(self) -> None:
        """Wake the child. Any thread may call this. A lost notification is harmless, because the child also polls."""
        if parent_socket := self._socket:
            with suppress(OSError):
                parent_socket.send(b"\n")

    @asynccontextmanager
    async def supervise(self) -> AsyncIterator[None]:
        """Enter once the child is ready. On exit, tell it to stop and wait until it has finished its attempts."""
        process = await self._start_process()

        async def restart_after_exit() -> None:
            nonlocal process
            while True:
                exit_code = await process.wait()
                # A terminal's SIGINT reaches both processes, and the delay lets the parent cancel this task first.
                await asyncio.sleep(_RESTART_DELAY_SECONDS)
                log.error("Worker process %d exited with code %d; starting a new one", process.pid, exit_code)
                try:
                    process = await self._start_process()
                except OSError as error:
                    log.error("Cannot start a worker process: %s", error)

        supervisor = asyncio.create_task(restart_after_exit())
        try:
            yield
        finally:
            supervisor.cancel()
            self._close_socket()
            await process.wait()

    async def _start_process(self) -> asyncio.subprocess.Process:
        self._close_socket()
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        with child_socket:
            process = await asyncio.create_subprocess_exec(*self._command, stdin=child_socket.fileno())
        await asyncio.get_running_loop().sock_recv(self._socket, 1)
        return process

    def _close_socket(self) -> None:
        if self._socket:
            self._socket.close()


def connect_to_parent(on_notification: Callable[[], object]) -> asyncio.Event:
    """Report readiness to the parent, and return an event that is set by a signal or when the parent stops or dies."""
    stop, loop, descriptor = install_stop_handlers(), asyncio.get_running_loop(), sys.stdin.fileno()

    def read_notifications() -> None:
        with suppress(ConnectionError):
            if os.read(descriptor, 4096):
                on_notification()
                return
        loop.remove_reader(descriptor)
        stop.set()

    loop.add_reader(descriptor, read_notifications)
    with suppress(ConnectionError):
        os.write(descriptor, b"\n")
    return stop
