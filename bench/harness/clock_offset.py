"""Runs a real `serve` on a seeded data directory, with a clock offset so that the benchmark need not wait for a minute
boundary.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from bench.harness.burst_runner import IDLE_SECONDS
from bench.harness.datasets import SLOT
from bench.harness.server import BenchServer, start_server
from chalicelib.domain.common.time_types import format_instant
from chalicelib.wiring.local_backend import open_local_backend

log = logging.getLogger(__name__)

SLOT_TIMESTAMP = format_instant(SLOT)

_STARTUP_SECONDS = 6
_CLAIMS_PER_SECOND = 1200
"""This rate and `_STARTUP_SECONDS` are conservative estimates, which leave the workers time to prefetch.

In production, slots are claimed 90 s ahead.
"""

_MAX_LEAD_SECONDS = 85


class OffsetServer(NamedTuple):
    server: BenchServer
    slot: float
    """The Unix time, on this machine's clock, at which the server's clock reaches `SLOT`."""


@contextmanager
def start_server_at(instant: datetime, seed_directory: Path, *arguments: str) -> Iterator[OffsetServer]:
    offset_seconds = 0.0

    def build_offset_environment() -> dict[str, str]:
        nonlocal offset_seconds
        offset_seconds = instant.timestamp() - time.time()
        return {"PYTHONPATH": str(Path(__file__).with_name("offset_clock")), "BENCH_CLOCK_SHIFT": str(offset_seconds)}

    with start_server(*arguments, seed_directory=seed_directory, build_environment=build_offset_environment) as server:
        yield OffsetServer(server, SLOT.timestamp() - offset_seconds)


@contextmanager
def start_server_before_slot(seed_directory: Path, job_count: int) -> Iterator[OffsetServer]:
    """Yield a server whose tick has claimed every job's slot.

    If the claims finish too late, restart it with a longer lead time.
    """
    load_factor = max(os.getloadavg()[0] / os.cpu_count(), 1)
    estimate = IDLE_SECONDS + load_factor * (_STARTUP_SECONDS + job_count / _CLAIMS_PER_SECOND)
    for lead_seconds in sorted(
        {min(seconds, _MAX_LEAD_SECONDS) for seconds in (estimate, 2 * estimate, _MAX_LEAD_SECONDS)}
    ):
        with start_server_at(SLOT - timedelta(seconds=lead_seconds), seed_directory) as offset_server:
            if _wait_for_claims(offset_server, job_count):
                yield offset_server
                return
        log.info("%.0f s were too few to start and to claim the slots", lead_seconds)
    raise RuntimeError(f"the tick did not claim {job_count:,} slots in {_MAX_LEAD_SECONDS} s")


def _wait_for_claims(offset_server: OffsetServer, job_count: int) -> bool:
    backend = open_local_backend(offset_server.server.data_directory)
    with closing(backend.database):
        while time.time() < offset_server.slot - IDLE_SECONDS:
            if backend.queue.has_at_least(job_count):
                return True
            time.sleep(0.25)
    return False
