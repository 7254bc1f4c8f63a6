"""Starts the child processes of `slotwise serve` that run jobs: an orchestrator, and a second worker for bursts."""

import asyncio
from contextlib import suppress
from typing import Literal

from chalicelib.local.sqlite.queue import SqliteQueue
from chalicelib.ports.errors import UnavailableError
from chalicelib.wiring.locations import Location
from chalicelib.wiring.server.child_process import ChildProcess
from chalicelib.wiring.server.event_wait import wait_for_event

_MIN_BURST_MESSAGE_COUNT = 300
"""A queue with this many messages gets a second worker. One process starts fewer within a tenth of a second."""

_QUEUE_CHECK_INTERVAL = 1


def create_worker_process(role: Literal["orchestrator", "worker"], location: Location) -> ChildProcess:
    """Return an unstarted child process that runs `role` on the backend at `location`."""
    return ChildProcess("chalicelib.wiring.server.worker_main", role, location.to_argument())


async def run_second_worker_on_demand(queue: SqliteQueue, location: Location, stop: asyncio.Event) -> None:
    """Start a second worker once the queue holds a burst. Slots are claimed early enough for it to start in time."""
    while not stop.is_set():
        with suppress(UnavailableError, OSError):
            if queue.has_at_least(_MIN_BURST_MESSAGE_COUNT):
                async with create_worker_process("worker", location).supervise():
                    await stop.wait()
        await wait_for_event(stop, _QUEUE_CHECK_INTERVAL)
