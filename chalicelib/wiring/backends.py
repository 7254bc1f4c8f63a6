"""Opens the backend at a location, for `serve`, `admin-token`, `backup` and `restore`."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Protocol

from chalicelib.engine.runtime import Runtime
from chalicelib.ports.store import Put
from chalicelib.wiring.local_backend import open_local_backend
from chalicelib.wiring.locations import LocalLocation, Location, StackLocation
lazy from chalicelib.wiring.stack_backend import open_stack_backend  # One machine has no use for the AWS SDK's 40 MB.


class Backend(Protocol):
    @property
    def runtime(self) -> Runtime: ...

    @property
    def has_snapshot_scan(self) -> bool:
        """Whether `scan_items` reads all items at one point in time."""

    def scan_items(self) -> Generator[Put]:
        """Yield every item of the store, as `ScanItems` specifies."""

    def register_api(self, url: str, notify_worker: Callable[[], object]) -> None:
        """Record that this process serves the API at `url`.

        The backend may call `notify_worker` when this process sends a message. That calls `wake_worker` in the child
        process that runs the orchestrator.
        """

    def wake_worker(self) -> None:
        """Make this process's worker poll the queue immediately."""

    async def run_orchestrator(self, stop: asyncio.Event) -> None:
        """Run a worker until `stop` is set, and also the tick unless the backend schedules it elsewhere."""

    async def run_extra_worker(self, stop: asyncio.Event) -> None:
        """Run only a worker until `stop` is set, in addition to those that the installation already has."""

    def close(self) -> None: ...


def open_backend(location: Location) -> closing[Backend]:
    match location:
        case LocalLocation(directory):
            return closing(open_local_backend(directory))
        case StackLocation(name):
            return closing(open_stack_backend(name))
