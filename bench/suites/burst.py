"""Measures the lateness of many cron jobs that are due in the same second and post to a loopback HTTP sink."""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator

from bench.harness.burst_runner import DUPLICATE_WAIT_SECONDS, IDLE_SECONDS, compare_results, get_next_slot, run_burst
from bench.harness.statistics import summarize_rounds
from bench.options import parse_counts
from bench.report import BenchTarget, Measurements, Section
from bench.systems.schedulers import SLOTWISE, SystemUnderTest, select_baselines

_NOTE = (
    "Arrival minus slot, as the median of the rounds; each system runs alone. Slotwise: `serve`, every commit "
    "synced, signed calls, full history, non-administrator authors, folders five deep. Jobs are created "
    "through the API in the minutes before the slot. The peers: uvloop, no garbage collection, no signature, no "
    "history but DBOS's; SQLite in WAL with synchronous=NORMAL."
)


def add_options(group) -> None:
    group.add_argument(
        "--burst-jobs", type=parse_counts, default="1000,10000", metavar="N,N", help="default: %(default)s"
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    bursts = [
        (system, job_count) for job_count in options.burst_jobs for system in (SLOTWISE, *select_baselines(job_count))
    ]
    results = defaultdict(list)
    for burst in _order_bursts(bursts * options.rounds):
        results[burst].append(run_burst(*burst))
    for job_count in options.burst_jobs:
        yield _build_section(
            job_count,
            {
                system.name: summarize_rounds(results[system, burst_size])
                for system, burst_size in bursts
                if burst_size == job_count
            },
        )


def _order_bursts(bursts: list[tuple[SystemUnderTest, int]]) -> Iterator[tuple[SystemUnderTest, int]]:
    """Yield `bursts` so that the baselines run while Slotwise, whose slots fall on the minute, would otherwise be
    waiting.
    """
    baseline_bursts = [burst for burst in bursts if burst[0] is not SLOTWISE]
    for system, job_count in bursts:
        if system is SLOTWISE:
            setup_seconds = system.estimate_setup_seconds(job_count)
            latest_start_time = get_next_slot(system, setup_seconds) - IDLE_SECONDS - setup_seconds
            while candidates := [
                burst for burst in baseline_bursts if time.time() + _estimate_burst_seconds(*burst) < latest_start_time
            ]:
                baseline_bursts.remove(
                    longest_burst := max(candidates, key=lambda burst: _estimate_burst_seconds(*burst))
                )
                yield longest_burst
            yield system, job_count
    yield from baseline_bursts


def _estimate_burst_seconds(baseline: SystemUnderTest, job_count: int) -> float:
    """Return the expected duration of a burst, assuming that `baseline` takes as long to run its jobs as to create
    them.
    """
    return 2 * baseline.estimate_setup_seconds(job_count) + IDLE_SECONDS + DUPLICATE_WAIT_SECONDS


def _build_section(job_count: int, results: dict[str, Measurements]) -> Section:
    slotwise_metrics, (columns, targets) = results[SLOTWISE.name], compare_results(job_count, results)
    targets += [
        BenchTarget(
            "jobs whose history is one SUCCEEDED run", slotwise_metrics["succeeded in history"], "at least", job_count
        ),
        BenchTarget(
            "jobs created a second through the API", slotwise_metrics["jobs created a second"], "at least", 500
        ),
    ]
    if "peak RSS MB" in slotwise_metrics:
        targets.append(BenchTarget("peak RSS of serve, MB", slotwise_metrics["peak RSS MB"], "under", 300))
    return Section(f"burst: {job_count:,} jobs due in one second", columns, targets, _NOTE)
