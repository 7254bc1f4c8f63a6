"""Runs one burst on a system under test, and compares Slotwise's results with those of the baselines."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import AbstractContextManager

from bench.harness.http_sink import HttpSink, start_sink
from bench.harness.statistics import compute_arrival_metrics, count_errors
from bench.harness.workload import HOST_COUNT, BenchJob, build_workload
from bench.report import BenchTarget, Measurements
from bench.systems.schedulers import APSCHEDULER_MEMORY, APSCHEDULER_SQLITE, DBOS, SLOTWISE, SystemUnderTest

log = logging.getLogger(__name__)

IDLE_SECONDS = 2
"""The minimum time between the creation of the last job and the slot, so that setup does not compete with the burst."""

DUPLICATE_WAIT_SECONDS = 0.5
"""The time to wait for duplicate calls after the last expected call."""

_MAX_ATTEMPTS = 3
_RATIO_LABEL = "Slotwise's p99 / this p99"
_LARGE_BURST_JOB_COUNT = 10_000


def start_sink_for_features(features: Collection[str]) -> AbstractContextManager[HttpSink]:
    return start_sink(host_count=HOST_COUNT if "hosts" in features else 1, https="https" in features)


def get_next_slot(system: SystemUnderTest, setup_seconds: float) -> int:
    return math.ceil((time.time() + setup_seconds + IDLE_SECONDS) / system.slot_step_seconds) * system.slot_step_seconds


def run_burst(system: SystemUnderTest, job_count: int, features: Collection[str] = ()) -> Measurements:
    setup_seconds = system.estimate_setup_seconds(job_count)
    for _ in range(_MAX_ATTEMPTS):
        with start_sink_for_features(features) as sink:
            jobs = build_workload(job_count, sink.origins, features)
            start_time, slot = time.time(), get_next_slot(system, setup_seconds)
            log.info("%s: %d jobs, due in %.0f s", system.name, job_count, slot - start_time)
            with system.schedule_jobs(jobs, slot) as collect_metrics:
                if time.time() <= slot - IDLE_SECONDS:
                    return measure_arrivals(sink, jobs, slot) | collect_metrics()
                setup_seconds = 1.5 * (time.time() - start_time)
        log.info("%s was not ready before its slot; restarting it", system.name)
    raise RuntimeError(f"{system.name} was not ready for its slot in {_MAX_ATTEMPTS} tries; reduce the machine's load")


def measure_arrivals(sink: HttpSink, jobs: list[BenchJob], slot: float) -> Measurements:
    sink.wait_for_calls(len(jobs), slot)
    time.sleep(DUPLICATE_WAIT_SECONDS)
    sink.abort_hanging_calls()
    return compute_arrival_metrics(
        sink.get_arrivals(), [slot] * len(jobs), {job.number for job in jobs if not job.is_healthy}
    )


def compare_results(
    job_count: int, results: dict[str, Measurements]
) -> tuple[dict[str, Measurements], list[BenchTarget]]:
    slotwise_metrics = results[SLOTWISE.name]
    columns = {
        name: metrics | {_RATIO_LABEL: slotwise_metrics["p99 ms"] / metrics["p99 ms"]}
        for name, metrics in results.items()
    }
    limits = [(DBOS, "at most", 0.25), (APSCHEDULER_SQLITE, "at most", 0.5)]
    if job_count >= _LARGE_BURST_JOB_COUNT:
        limits += [(APSCHEDULER_SQLITE, "at most", 0.25), (APSCHEDULER_MEMORY, "under", 1)]
    return columns, [
        *(
            BenchTarget(f"p99 against that of {baseline.name}", columns[baseline.name][_RATIO_LABEL], bound, limit)
            for baseline, bound, limit in limits
            if baseline.name in columns
        ),
        BenchTarget(
            "calls lost, duplicated or early, of any system", sum(map(count_errors, results.values())), "at most", 0
        ),
        BenchTarget("calls signed", slotwise_metrics["signed"], "at least", job_count),
    ]
