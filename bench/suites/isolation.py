"""Measures whether API load or a slow host delays other runs, and which results are lost by a SIGKILL during a
burst.
"""

import logging
import math
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle, takewhile

from bench.harness.burst_runner import measure_arrivals
from bench.harness.clock_offset import start_server_before_slot
from bench.harness.datasets import DatasetSize, build_dataset_jobs, ensure_datasets, get_sink_port, open_runtime
from bench.harness.http_sink import HANG_SUFFIX, start_sink
from bench.harness.server import BenchRequest, start_server
from bench.harness.statistics import count_errors
from bench.options import parse_count
from bench.report import BenchTarget, Measurements, Section
from chalicelib.domain.runs.states import RunState
from chalicelib.store import history_queries
from chalicelib.store.repository import FULL_RANGE

log = logging.getLogger(__name__)

_API_LOAD_SIZE = DatasetSize(250)
_API_LOAD_SECONDS = 5
_KILL_DELAYS_SECONDS = 0.6, 0.8, 1.0, 1.2
_SLOW_CALL_COUNT = 3000
_OPEN_FILE_LIMIT = 1024


def add_options(group) -> None:
    group.add_argument("--crash-jobs", type=parse_count, default=20_000, metavar="N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    rounds = {f"round {index + 1}": _measure_api_load() for index in range(options.rounds)}
    yield Section(
        f"isolation: {_API_LOAD_SIZE} due together while 16 clients call the API without a pause",
        rounds,
        [
            BenchTarget(
                "latest arrival after the slot, ms",
                max(metrics["max ms"] for metrics in rounds.values()),
                "under",
                1000,
            ),
            BenchTarget("calls lost, duplicated or early", sum(map(count_errors, rounds.values())), "at most", 0),
        ],
        "Plain `serve`. The clients list jobs and runs, read a job and create tokens.",
    )

    crash_size = DatasetSize(options.crash_jobs)
    crashes = {f"after {delay} s": _measure_crash(crash_size, delay) for delay in _KILL_DELAYS_SECONDS}
    oldest_age = max(metrics["oldest lost result, ms"] for metrics in crashes.values())
    yield Section(
        f"isolation: SIGKILL in a burst of {crash_size}",
        crashes,
        [
            BenchTarget("oldest lost result, ms", oldest_age, "under", 500),
            BenchTarget(
                "most calls still to be made", max(metrics["not called"] for metrics in crashes.values()), "at least", 1
            ),
        ],
        "Every process of `serve` is killed. A result is lost if its call was answered and its run is still RUNNING.",
    )

    slow_host_metrics = _measure_slow_host()
    yield Section(
        f"isolation: {_SLOW_CALL_COUNT:,} calls to a host that hangs, with {_OPEN_FILE_LIMIT:,} open files",
        {"Slotwise": slow_host_metrics},
        [BenchTarget(name, lateness, "under", 1000) for name, lateness in slow_host_metrics.items()],
        "The start of the first attempt minus the slot, for two jobs that are due while those calls wait.",
    )


def _measure_api_load() -> Measurements:
    log.info("isolation: a burst under API load")
    [data_directory] = ensure_datasets(_API_LOAD_SIZE).values()
    with (
        start_sink(port=get_sink_port()) as sink,
        start_server_before_slot(data_directory, _API_LOAD_SIZE.job_count) as offset_server,
    ):
        server, slot = offset_server
        token = server.call_api("POST", "/users/admin/tokens", {})["token"]
        requests = [BenchRequest(token, "GET", path) for path in ("/jobs", "/jobs/job-0", "/runs")]
        requests.append(BenchRequest(token, "POST", "/users/editor-0/tokens", {}))
        load_requests = takewhile(lambda _: time.time() < slot + _API_LOAD_SECONDS, cycle(requests))
        with ThreadPoolExecutor(1) as executor:
            load_start_time, responses = time.time(), executor.submit(server.send_requests, load_requests)
            metrics = measure_arrivals(sink, build_dataset_jobs(_API_LOAD_SIZE), slot)
        return metrics | {"API requests a second": len(responses.result()) / (time.time() - load_start_time)}


def _measure_crash(size: DatasetSize, kill_delay: float) -> Measurements:
    log.info("isolation: SIGKILL %.1f s into a burst", kill_delay)
    [data_directory] = ensure_datasets(size).values()
    with (
        start_sink(port=get_sink_port()) as sink,
        start_server_before_slot(data_directory, size.job_count) as (server, slot),
    ):
        processes = server.list_processes()
        time.sleep(slot + kill_delay - time.time())
        for process in reversed(processes):
            process.kill()
        kill_time = time.time()
        response_times = {f"job-{arrival.job_number}": arrival.time for arrival in sink.get_arrivals()}
        with open_runtime(server.data_directory) as runtime:
            open_runs = [
                run for _, run in history_queries.query_runs(runtime.repository, [RunState.RUNNING], FULL_RANGE)
            ]
    lost_times = [response_times[run.job] for run in open_runs if run.job in response_times]
    return {
        "answered": len(response_times),
        "not called": size.job_count - len(response_times),
        "lost results": len(lost_times),
        "oldest lost result, ms": 1000 * (kill_time - min(lost_times, default=kill_time)),
    }


def _measure_slow_host() -> Measurements:
    log.info("isolation: a host that hangs")
    with start_sink(host_count=2) as sink, start_server(open_file_limit=_OPEN_FILE_LIMIT) as server:
        slow_origin, other_origin = sink.origins
        slow_job = {"name": "slow", "httpTarget": {"url": f"{slow_origin}/0{HANG_SUFFIX}"}, "responseTimeOut": "25s"}
        server.call_api("POST", "/jobs", slow_job)
        token = server.call_api("POST", "/users/admin/tokens", {})["token"]
        server.send_requests([BenchRequest(token, "POST", "/jobs/slow/run", {})] * _SLOW_CALL_COUNT)

        slot = datetime.fromtimestamp(math.ceil(time.time()) + 3, UTC)
        targets = {
            "call": {"httpTarget": {"url": f"{other_origin}/1"}},
            "script": {"scriptTarget": {"environment": "local", "command": "true"}},
        }
        for name, target in targets.items():
            server.call_api("POST", "/jobs", {"name": name, "runAt": slot.isoformat(), **target})
        time.sleep(slot.timestamp() + 3 - time.time())

        def get_lateness(name: str) -> float:
            [run] = server.call_api("GET", f"/jobs/{name}/runs")["items"]
            start_time = datetime.fromisoformat(run["startTime"]) if run["startTime"] else datetime.now(UTC)
            return 1000 * (start_time - slot).total_seconds()

        metrics = {f"lateness of an unrelated {name}, ms": get_lateness(name) for name in targets}
        for process in reversed(server.list_processes()):  # A graceful shutdown would wait for the hanging calls.
            process.kill()
    return metrics
