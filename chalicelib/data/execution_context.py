"""The files, log and cancellation state of a running data task."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from chalicelib.data.errors import DataTaskError

STOP_POLL_INTERVAL = 0.05
STOPPED_MESSAGE = "It was stopped before it finished"


@dataclass(frozen=True)
class ExecutionContext:
    files: Mapping[str, Path]
    scratch_directory: Path
    stop: threading.Event
    write_log: Callable[[str], None]
    committed: threading.Event = field(default_factory=threading.Event)
    """Set before sending SQL that may commit, so that it is correct even if the task is abandoned during that call."""

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise DataTaskError(STOPPED_MESSAGE)

    @contextmanager
    def interrupt_on_stop(self, interrupt: Callable[[], object]) -> Iterator[None]:
        exited = threading.Event()

        def watch_stop_event() -> None:
            # Interrupt repeatedly, because an interrupt that arrives between two statements is lost.
            while not exited.wait(STOP_POLL_INTERVAL):
                if self.stop.is_set():
                    interrupt()

        watcher = threading.Thread(target=watch_stop_event, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            exited.set()
            watcher.join()
