"""Measures scripts and imports that are all due at the same time, with the default limits."""

import logging
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import psutil

from bench.harness.server import BenchRequest, BenchServer, start_server
from bench.options import parse_count
from bench.report import BenchTarget, Section

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 1800
_SAMPLE_INTERVAL_SECONDS = 1
_MIN_SETUP_SECONDS = 10
_SETUP_SECONDS_PER_JOB = 0.02
_SCRIPT = {"scriptTarget": {"environment": "local", "language": "shell", "code": "sleep 5"}}
_QUERY = "SELECT n, md5(n::text) AS note FROM generate_series(1, 100000) n"
_NOTE = (
    "Each script sleeps for 5 s, and each import reads 100,000 rows from PostgreSQL on the same machine. Memory is the "
    "sum over `serve` and all its descendants, sampled each second. Unlike RSS, PSS counts a shared page once."
)


class ResourceUsage(NamedTuple):
    process_count: int
    pss_bytes: int
    rss_bytes: int


def add_options(group) -> None:
    group.add_argument("--burst-scripts", type=parse_count, default=2000, metavar="N", help="default: %(default)s")
    group.add_argument("--burst-imports", type=parse_count, default=200, metavar="N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    from tests.support.database_servers import find_postgresql_directory, run_postgresql

    if not find_postgresql_directory():
        raise RuntimeError("PostgreSQL is not installed; apt-get install postgresql")
    title = f"task-burst: {options.burst_scripts:,} scripts and {options.burst_imports:,} imports due together"
    log.info(title)
    import_target = {"datasourceTarget": {"connection": "source", "query": _QUERY}}
    targets = [_SCRIPT] * options.burst_scripts + [import_target] * options.burst_imports
    with run_postgresql() as database, start_server() as server:
        connection = {"name": "source", "kind": "sql", "url": database.url, "secret": database.password}
        server.call_api("POST", "/connections", connection)
        slot = _create_jobs(server, targets)
        samples = list(_sample_until_finished(server, slot))
        duration = time.time() - slot
        states = Counter(run["state"] for run in server._iter_items("/runs"))
    peak = ResourceUsage(*map(max, zip(*samples, strict=True)))
    metrics = {
        "slot to last end, s": duration,
        "peak processes": peak.process_count,
        "peak PSS, MB": peak.pss_bytes / 1e6,
        "peak RSS, MB": peak.rss_bytes / 1e6,
    }
    expectations = [
        BenchTarget("runs that did not succeed", len(targets) - states["SUCCEEDED"], "at most", 0),
        BenchTarget("peak memory (PSS), MB", metrics["peak PSS, MB"], "under", 2000),
    ]
    yield Section(title, {"Slotwise": metrics}, expectations, _NOTE)


def _create_jobs(server: BenchServer, targets: list[dict]) -> int:
    """Create a one-time job for each of `targets`, and return their common slot as a Unix time."""
    slot = int(time.time() + _MIN_SETUP_SECONDS + len(targets) * _SETUP_SECONDS_PER_JOB)
    run_at = datetime.fromtimestamp(slot, UTC).isoformat()
    token = server.call_api("POST", "/users/admin/tokens", {})["token"]
    jobs = ({"name": f"job-{index}", "runAt": run_at, **target} for index, target in enumerate(targets))
    server.send_requests([BenchRequest(token, "POST", "/jobs", job) for job in jobs])
    return slot


def _sample_until_finished(server: BenchServer, slot: int) -> Iterator[ResourceUsage]:
    time.sleep(max(slot - time.time(), 0))
    while time.time() < slot + _TIMEOUT_SECONDS:
        time.sleep(_SAMPLE_INTERVAL_SECONDS)
        yield _measure_usage(server)
        if not server.call_api("GET", "/runs?state=QUEUED&state=RUNNING&pageSize=1")["items"]:
            return


def _measure_usage(server: BenchServer) -> ResourceUsage:
    """Return the process count and memory of `server`.

    Only Linux reports PSS; elsewhere RSS is used, which overstates the total.
    """
    memory_infos = []
    for process in server.list_processes():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            memory_infos.append(process.memory_full_info() if psutil.LINUX else process.memory_info())
    pss_bytes = sum(getattr(memory, "pss", memory.rss) for memory in memory_infos)
    return ResourceUsage(len(memory_infos), pss_bytes, sum(memory.rss for memory in memory_infos))
