"""Measures the lateness of one job at a time on an idle `serve`."""

import logging
import math
import time
from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime

from bench.harness.http_sink import start_sink
from bench.harness.server import start_server
from bench.harness.statistics import compute_arrival_metrics, count_errors
from bench.options import parse_count
from bench.report import BenchTarget, Section

log = logging.getLogger(__name__)

_LEAD_SECONDS = 3


def add_options(group) -> None:
    group.add_argument("--lone-jobs", type=parse_count, default=10, metavar="N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    job_count = options.lone_jobs
    log.info("lone: %d jobs, a second apart", job_count)
    with start_sink() as sink, start_server() as server:
        first_slot = math.ceil(time.time()) + _LEAD_SECONDS
        slots = range(first_slot, first_slot + job_count)
        server.create_jobs(
            [f"{sink.url}/{index}" for index in range(job_count)],
            [{"runAt": datetime.fromtimestamp(slot, UTC).isoformat()} for slot in slots],
        )
        sink.wait_for_calls(job_count, slots[-1])
        succeeded_count = server.count_succeeded_jobs()
        metrics = compute_arrival_metrics(sink.get_arrivals(), slots) | {"succeeded in history": succeeded_count}
    yield Section(
        f"lone: {job_count} one-time jobs, a second apart",
        {"Slotwise": metrics},
        [
            BenchTarget("latest arrival after its slot, ms", metrics["max ms"], "at most", 50),
            BenchTarget("calls lost, duplicated or early", count_errors(metrics), "at most", 0),
            BenchTarget("jobs whose history is one SUCCEEDED run", succeeded_count, "at least", job_count),
        ],
        "Arrival minus slot. The first call that the process ever makes is among them.",
    )
