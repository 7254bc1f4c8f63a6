"""Computes the latency percentiles of a burst, and the medians of several rounds."""

import math
from collections.abc import Collection, Sequence
from statistics import median
from typing import NamedTuple

from bench.report import Measurements

_WORST_CASE_AGGREGATES = dict.fromkeys(["lost", "doubled", "early"], sum) | dict.fromkeys(
    ["signed", "succeeded in history"], min
)
"""These metrics are aggregated by sum or minimum, because a median would hide a round with errors."""


class CallArrival(NamedTuple):
    job_number: int
    time: float
    is_signed: bool


def compute_arrival_metrics(
    arrivals: Sequence[CallArrival], slots: Sequence[float], failing_jobs: Collection[int] = ()
) -> dict[str, float]:
    """Return the lateness percentiles and error counts of `arrivals`, where `slots[n]` is the due time of job n.

    Lateness is measured on each job's first call, and excludes `failing_jobs`.
    """
    first_arrival_times = {arrival.job_number: arrival.time for arrival in sorted(arrivals, reverse=True)}
    if not first_arrival_times:
        raise RuntimeError(f"none of {len(slots)} calls arrived")
    lateness_ms = sorted(
        1000 * (arrival_time - slots[job_number])
        for job_number, arrival_time in first_arrival_times.items()
        if job_number not in failing_jobs
    )
    return {
        "p50 ms": compute_percentile(lateness_ms, 50),
        "p99 ms": compute_percentile(lateness_ms, 99),
        "max ms": lateness_ms[-1],
        "lost": len(slots) - len(first_arrival_times),
        "doubled": len(arrivals) - len(first_arrival_times),
        "early": sum(arrival_time < slots[job_number] for job_number, arrival_time in first_arrival_times.items()),
        "signed": len({arrival.job_number for arrival in arrivals if arrival.is_signed}),
    }


def count_errors(metrics: dict[str, float]) -> float:
    return metrics["lost"] + metrics["doubled"] + metrics["early"]


def compute_percentile(sorted_values: Sequence[float], percent: int) -> float:
    """Return the nearest-rank percentile, which is always one of `sorted_values`."""
    return sorted_values[math.ceil(len(sorted_values) * percent / 100) - 1]


def summarize_rounds(rounds: Sequence[Measurements]) -> Measurements:
    metrics = {
        name: _WORST_CASE_AGGREGATES.get(name, median)([round_metrics[name] for round_metrics in rounds])
        for name in rounds[0]
    }
    p99_values = [round_metrics["p99 ms"] for round_metrics in rounds]
    return metrics | {"p99 ms, best round": min(p99_values), "p99 ms, worst round": max(p99_values)}
