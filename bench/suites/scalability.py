"""Measures how a burst's time and memory grow with jobs and history, the API's latency during a burst, and idle
usage.
"""

import logging
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from threading import Event

from bench.harness.burst_runner import measure_arrivals
from bench.harness.clock_offset import SLOT_TIMESTAMP, OffsetServer, start_server_at, start_server_before_slot
from bench.harness.datasets import SEED_TIME, DatasetSize, build_dataset_jobs, ensure_datasets, get_sink_port
from bench.harness.http_sink import HttpSink, start_sink
from bench.harness.server import BenchServer
from bench.harness.statistics import compute_percentile, count_errors, summarize_rounds
from bench.options import parse_count
from bench.report import BenchTarget, Measurements, Section
from bench.systems.schedulers import collect_server_metrics

log = logging.getLogger(__name__)

_REQUESTS = [
    ("GET", "/jobs"),
    ("GET", "/jobs/job-0"),
    ("GET", "/runs"),
    ("GET", "/jobs/job-0/runs"),
    ("POST", "/users/editor-0/tokens", {}),
]
_REQUEST_INTERVAL_SECONDS = 0.05
_IDLE_DELAY_SECONDS = 2
_MAX_NOISE_RATIO = 1.25
"""The tolerated ratio between two bursts that do the same work for each job."""

_NOTE = (
    "`serve` on a seeded directory, with its clock shifted. Memory is that of all its processes, and so is CPU time, "
    "from the claims to the last result and less what starting a `serve` takes. From the slot to "
    "the last call, the API gets 20 requests a second, each on a new connection and without waiting for the one "
    "before: lists, single reads and a write."
)


def add_options(group) -> None:
    for name, default in ("jobs", 10_000), ("most-jobs", 100_000), ("runs", 1_000_000), ("idle-seconds", 10):
        group.add_argument(
            f"--growth-{name}", type=parse_count, default=default, metavar="N", help="default: %(default)s"
        )


def get_dataset_sizes(options: Namespace) -> tuple[DatasetSize, DatasetSize, DatasetSize]:
    return (
        DatasetSize(options.growth_jobs),
        DatasetSize(options.growth_most_jobs),
        DatasetSize(options.growth_jobs, options.growth_runs),
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    base_size, many_jobs_size, history_size = get_dataset_sizes(options)
    # The machine's speed drifts, so each round runs `base_size` between the two sizes that are compared with it.
    directories, rounds, idle_metrics = (
        ensure_datasets(history_size, base_size, many_jobs_size),
        defaultdict(list),
        dict[str, Measurements](),
    )
    with start_server_at(SEED_TIME, directories[many_jobs_size]) as (server, _):
        startup_cpu_seconds = server.get_cpu_seconds()
        idle_metrics["newly started"] = _measure_idle_usage(server, options.growth_idle_seconds)
    for size, directory in [*directories.items()] * options.rounds:
        log.info("growth: a burst of %s", size)
        with (
            start_sink(port=get_sink_port()) as sink,
            start_server_before_slot(directory, size.job_count) as offset_server,
        ):
            rounds[size].append(_measure_burst(offset_server, sink, size, startup_cpu_seconds))
            if size == many_jobs_size and len(rounds[size]) == options.rounds:
                idle_metrics["after a burst"] = _measure_idle_usage(offset_server.server, options.growth_idle_seconds)
    bursts = {size: summarize_rounds(size_rounds) for size, size_rounds in rounds.items()}
    yield Section(
        "growth: bursts",
        {str(size): metrics for size, metrics in bursts.items()},
        _build_targets(bursts, base_size),
        _NOTE,
    )
    yield Section(
        f"growth: an idle serve with {many_jobs_size}",
        idle_metrics,
        [
            BenchTarget(f"% of a core, {phase}", metrics["% of a core"], "under", 1)
            for phase, metrics in idle_metrics.items()
        ],
        f"Over {options.growth_idle_seconds} s. A burst starts a second worker process, which stays.",
    )


def _measure_burst(
    offset_server: OffsetServer, sink: HttpSink, size: DatasetSize, startup_cpu_seconds: float
) -> Measurements:
    server, slot = offset_server
    with ThreadPoolExecutor(1) as executor:
        probe_future = executor.submit(_probe_api, server, slot, stop_event := Event())
        try:
            metrics = measure_arrivals(sink, build_dataset_jobs(size), slot)
        finally:
            stop_event.set()
    server.wait_for_results()
    metrics["CPU s"] = server.get_cpu_seconds() - startup_cpu_seconds
    return (
        metrics
        | _summarize_api_latency(probe_future.result(), slot + metrics["max ms"] / 1000)
        | collect_server_metrics(server, SLOT_TIMESTAMP)
    )


def _probe_api(server: BenchServer, slot: float, stop_event: Event) -> list[tuple[float, float]]:
    """Send requests from `slot` until `stop_event` is set, and return the planned send time and the response time of
    each.
    """

    def send_request(send_time: float, request: tuple) -> tuple[float, float]:
        server.call_api(*request)
        return send_time, time.time()

    futures, requests = [], cycle(_REQUESTS)
    with ThreadPoolExecutor(64) as executor:
        while not stop_event.wait((send_time := slot + len(futures) * _REQUEST_INTERVAL_SECONDS) - time.time()):
            futures.append(executor.submit(send_request, send_time, next(requests)))
    return [future.result() for future in futures]


def _summarize_api_latency(requests: list[tuple[float, float]], last_call_time: float) -> Measurements:
    latencies_ms = sorted(
        1000 * (response_time - send_time) for send_time, response_time in requests if send_time <= last_call_time
    )
    return {
        "API requests": len(latencies_ms),
        "API p50 ms": compute_percentile(latencies_ms, 50),
        "API p99 ms": compute_percentile(latencies_ms, 99),
    }


def _measure_idle_usage(server: BenchServer, seconds: int) -> Measurements:
    time.sleep(_IDLE_DELAY_SECONDS)
    processes, initial_cpu_seconds = server.list_processes(), server.get_cpu_seconds()
    time.sleep(seconds)
    cpu_seconds = server.get_cpu_seconds() - initial_cpu_seconds
    rss_megabytes = sum(process.memory_info().rss for process in processes) / 1e6
    return {"% of a core": 100 * cpu_seconds / seconds, "processes": len(processes), "RSS MB": rss_megabytes}


def _build_targets(bursts: dict[DatasetSize, Measurements], base_size: DatasetSize) -> list[BenchTarget]:
    targets = [BenchTarget("calls lost, duplicated or early", sum(map(count_errors, bursts.values())), "at most", 0)]
    for size, metrics in bursts.items():
        targets += [
            BenchTarget(
                f"{size}: jobs with one SUCCEEDED run", metrics["succeeded in history"], "at least", size.job_count
            ),
            BenchTarget(f"{size}: the API's p99, ms", metrics["API p99 ms"], "under", 250),
        ]
        for metric_name, name in ("CPU s", "CPU time"), ("max ms", "lateness"), ("peak RSS MB", "memory"):
            if size != base_size and metric_name in metrics:
                growth_ratio = (
                    metrics[metric_name] / size.job_count / (bursts[base_size][metric_name] / base_size.job_count)
                )
                targets.append(
                    BenchTarget(
                        f"{size}: {name} for a job, against {base_size}", growth_ratio, "at most", _MAX_NOISE_RATIO
                    )
                )
    return targets
