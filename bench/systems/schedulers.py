"""Defines the systems under test of a burst, and how each is started."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.harness.server import BenchServer, start_server
from bench.harness.subprocesses import ChildMain, spawn_child
from bench.harness.workload import BenchJob
from bench.report import Measurements
from bench.systems import baselines
from bench.systems.dbos import run_dbos_on_sqlite

MetricsCollector = Callable[[], Measurements]
"""A function that is called after the burst, and returns the metrics that only the system under test can report."""


class SystemUnderTest(NamedTuple):
    name: str
    schedule_jobs: Callable[[list[BenchJob], int], AbstractContextManager[MetricsCollector]]
    """Returns a context manager inside which the system runs with the given jobs, all due at the given slot."""
    startup_seconds: float
    """This value and `jobs_per_second` are conservative estimates, which are used only to choose the slot."""
    jobs_per_second: float
    slot_step_seconds: int = 1
    """The system's slots fall on multiples of this many seconds."""
    max_job_count: float = math.inf

    def estimate_setup_seconds(self, job_count: int) -> float:
        return self.startup_seconds + job_count / self.jobs_per_second


def collect_server_metrics(server: BenchServer, start_time: str = "") -> Measurements:
    metrics = {"succeeded in history": server.count_succeeded_jobs(start_time)}
    peak_megabytes = server.get_peak_megabytes()
    return metrics if peak_megabytes is None else metrics | {"peak RSS MB": peak_megabytes}


@contextmanager
def _start_slotwise(jobs: list[BenchJob], slot: int) -> Iterator[MetricsCollector]:
    with start_server() as server:
        urls, fields = [job.url for job in jobs], [job.to_api_fields(slot) for job in jobs]
        start_time = time.perf_counter()
        server.create_jobs(urls, fields)
        creation_rate = len(jobs) / (time.perf_counter() - start_time)
        yield lambda: collect_server_metrics(server) | {"jobs created a second": creation_rate}


@contextmanager
def _start_baseline(main: ChildMain, jobs: list[BenchJob], slot: int) -> Iterator[MetricsCollector]:
    with (
        TemporaryDirectory(prefix="slotwise-bench-") as directory,
        spawn_child(main, jobs, slot, Path(directory)) as pipe,
    ):
        pipe.recv()
        yield dict


SLOTWISE = SystemUnderTest("Slotwise", _start_slotwise, startup_seconds=4, jobs_per_second=170, slot_step_seconds=60)
DBOS = SystemUnderTest("DBOS, SQLite", partial(_start_baseline, run_dbos_on_sqlite), 5, 300, max_job_count=1000)
APSCHEDULER_SQLITE = SystemUnderTest(
    "APScheduler, SQLite", partial(_start_baseline, baselines.run_apscheduler_on_sqlite), 2, 800
)
APSCHEDULER_MEMORY = SystemUnderTest(
    "APScheduler, memory", partial(_start_baseline, baselines.run_apscheduler_in_memory), 2, 3000
)
AIOHTTP_ONLY = SystemUnderTest("aiohttp alone", partial(_start_baseline, baselines.run_aiohttp_only), 2, 20_000)
HTTP_CLIENT_ONLY = SystemUnderTest(
    "Slotwise's client alone", partial(_start_baseline, baselines.run_http_client_only), 2, 20_000
)


def select_baselines(job_count: int) -> list[SystemUnderTest]:
    return [
        baseline
        for baseline in (DBOS, APSCHEDULER_SQLITE, APSCHEDULER_MEMORY, AIOHTTP_ONLY, HTTP_CLIENT_ONLY)
        if job_count <= baseline.max_job_count
    ]
