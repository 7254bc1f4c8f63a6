"""Counts the AWS requests of a basic HTTP run, by calling the Lambda handlers against moto."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.aws.pricing import LAMBDA_REQUESTS, REQUEST_PRICES, WRITE_UNITS, compute_price_per_million
from bench.aws.usage_meter import meter_usage
from bench.options import parse_counts
from bench.report import BenchTarget, Measurements, Section
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.aws.metrics import EmbeddedMetrics
from chalicelib.ports.http import HttpResponse
from chalicelib.store.repository import Repository
from chalicelib.wiring.aws_backend import StackConfig
from tests.support.harness import Harness, open_harness, parse_time

log = logging.getLogger(__name__)

MAX_WRITE_UNITS = {5: 9, 1: 7}
"""The maximum write units per run, keyed by the minutes between a job's slots."""

_SHARD_COUNT = StackConfig.model_fields["shards"].default
_TICKS_PER_MONTH = 30 * 24 * 60
_TICKS_PER_PERIOD = 5

# The body is JSON because its quotes are escaped in the run's record, which increases the record's size.
TARGET_RESPONSE = HttpResponse(
    200, json.dumps({"status": "accepted", "id": "0" * 36, "rows": 1250, "message": "m" * 200}).encode()[:200]
)

_NOTE = (
    f"Counted on moto, with {_SHARD_COUNT} shards, and priced by AWS's rules; nothing ran on AWS. A cron job with a "
    "30-character name and a 200-byte reply, claimed by the tick. A run's figures leave out what the ticks would have "
    "cost anyway. One SQS receive, SQS delete and invocation are assumed for each message. Not included: Lambda's "
    "running time, its poller's empty receives, storage and logs; the suite `scale` adds those but storage."
)


class RequestUsage(NamedTuple):
    run: Measurements
    idle_tick: Measurements


def add_options(group) -> None:
    group.add_argument("--cost-jobs", type=parse_counts, default="100,1", metavar="N,N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    columns, targets = {}, []
    for job_count, (interval_minutes, max_units) in product(options.cost_jobs, MAX_WRITE_UNITS.items()):
        log.info("cost: %d to a slot, every %d min", job_count, interval_minutes)
        cost = measure_usage(job_count, interval_minutes)
        name = f"a run, {job_count} to a slot, every {interval_minutes} min"
        columns[name] = _add_prices(cost.run)
        targets.append(BenchTarget(f"write units of {name}", cost.run[WRITE_UNITS], "at most", max_units))
    monthly_cost = compute_price_per_million(cost.idle_tick) * _TICKS_PER_MONTH / 1e6
    columns["an idle tick"] = _add_prices(cost.idle_tick) | {"dollars a month": monthly_cost}
    yield Section("cost: requests on the AWS path", columns, targets, _NOTE)


def measure_usage(job_count: int, interval_minutes: int = 5) -> RequestUsage:
    """Return the usage per run and per idle tick, measured over five minutes for jobs that have run before."""
    with TemporaryDirectory() as directory, meter_usage() as meter, open_harness("moto", Path(directory)) as harness:
        # The test table has fewer shards than a real stack, and a tick queries every shard.
        harness.replace_ports(repository=Repository(DynamoStore(harness.backend.aws.table, _SHARD_COUNT)))
        harness.replace_ports(
            metrics=EmbeddedMetrics("bench", harness.clock, lambda _: None)
        )  # Stdout is reserved for the report.
        harness.target.default_response = TARGET_RESPONSE
        harness.run_until("08:58")
        meter.pop_usage()
        harness.run_until("08:59")
        idle_usage = meter.pop_usage()
        create_jobs(harness, job_count, interval_minutes)
        harness.run_until("09:02:30")
        meter.pop_usage()
        harness.run_until("09:07:30")
        period_usage = meter.pop_usage()
        due_times = [
            parse_time(f"09:{minute:02}") for minute in range(0, 8, interval_minutes) for _ in range(job_count)
        ]
        succeeded_runs = harness.admin.list_all("/runs", state="SUCCEEDED", pageSize=1000)
        if harness.target.call_times != due_times or len(succeeded_runs) != len(due_times):
            raise RuntimeError(
                f"{len(due_times)} runs were due; {harness.target.calls} called and {len(succeeded_runs)} succeeded"
            )
    run_count = job_count * _TICKS_PER_PERIOD / interval_minutes
    run_usage = {name: (period_usage[name] - _TICKS_PER_PERIOD * idle_usage[name]) / run_count for name in period_usage}
    return RequestUsage(run_usage, {**idle_usage, LAMBDA_REQUESTS: 1})


def create_jobs(harness: Harness, job_count: int, interval_minutes: int = 5) -> list[str]:
    author = harness.create_user("reporting-author", ("EDIT", "Finance"))
    names = (f"refresh-customer-report-{index:06}" for index in range(job_count))
    folder = "Finance/Reports/Daily/Exports/Europe"
    return [author.create_job(f"*/{interval_minutes} * * * *", name, folder=folder)["id"] for name in names]


def _add_prices(usage: Measurements) -> Measurements:
    billed_units = {name: usage.get(name, 0) for name in REQUEST_PRICES}
    request_counts = {f"{name} requests": usage[name] for name in sorted(usage.keys() - REQUEST_PRICES.keys())}
    return billed_units | {"dollars a million": compute_price_per_million(usage)} | request_counts
