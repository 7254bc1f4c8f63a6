"""A simulated AWS stack with its jobs, which is advanced one slot at a time."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from bench.aws.pricing import LOG_BYTES
from bench.aws.simulation.dynamodb_model import SimulatedTable
from bench.aws.simulation.lambda_model import SimulatedLambda
from bench.aws.simulation.latency_model import SimulatedNetwork, SimulatedTarget
from bench.aws.simulation.quotas import ScaleScenario
from bench.aws.simulation.virtual_clock import VirtualClock
from bench.suites.aws_cost import TARGET_RESPONSE, create_jobs
from chalicelib.aws import clients
from chalicelib.aws.dynamodb import schema
from chalicelib.aws.dynamodb.schema import INDEX_SHARD
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.aws.metrics import EmbeddedMetrics
from chalicelib.aws.sqs import SqsQueue
from chalicelib.domain.common import ids
from chalicelib.domain.runs.states import RunState
from chalicelib.engine.runtime import Capabilities, Runtime
from chalicelib.local.sqlite.store import scan_file
from chalicelib.store import index_partitions, keys
from chalicelib.store.record_mapping import build_put
from chalicelib.store.repository import Repository
from chalicelib.wiring.aws_backend import MAX_CONCURRENT_CALLS
from chalicelib.wiring.json_logging import JsonLinesFormatter
from tests.support.harness import open_harness, parse_time

FIRST_SLOT = parse_time("09:00")
TICKS_PER_PERIOD = 5
_MINUTE = timedelta(minutes=1)

_FIRST_TICK_TIME = parse_time("08:56:59")
"""With ticks at second 59, a slot is first seen 61 s ahead, which is the minimum lead time for ticks one minute apart.
"""

_LOG_EVENT_OVERHEAD_BYTES = 26  # CloudWatch bills these bytes for each event.


class PeriodResult(NamedTuple):
    claim_lead_seconds: float
    """The time from the creation of the slot's last run to the slot."""
    lateness_seconds: list[float]
    peak_worker_count: int
    usage: Counter[str]
    metric_names: set[str]


class SimulatedStack:
    def __init__(self, scenario: ScaleScenario, runtime: Runtime) -> None:
        self.clock = VirtualClock(_FIRST_TICK_TIME)
        self._network = SimulatedNetwork(self.clock)
        self.table = SimulatedTable(self._network, scenario)
        self.functions = SimulatedLambda(self.clock, self._network, scenario.sample_divisor)
        self._target = SimulatedTarget(self.clock, TARGET_RESPONSE)
        self._job_count, self.shard_count = (
            scenario.slot_count // scenario.sample_divisor,
            scenario.shards // scenario.sample_divisor,
        )
        self._runtime = replace(
            runtime,
            repository=Repository(DynamoStore("table", self.shard_count)),
            queue=SqsQueue("queue"),
            clock=self.clock,
            http_client=self._target,
            metrics=EmbeddedMetrics("slotwise", self.clock, self._record_metrics),
            limits=replace(runtime.limits, shard_count=self.shard_count, max_concurrent_calls=MAX_CONCURRENT_CALLS),
            capabilities=Capabilities(),
        )
        self._slot_count = 0
        self._metric_names: set[str] = set()

    def record_log_usage(self, lines: str) -> None:
        self._network.usage[LOG_BYTES] += len(lines) + _LOG_EVENT_OVERHEAD_BYTES * lines.count("\n")

    def run_next_period(self) -> PeriodResult:
        """Simulate five ticks, with one slot between them, and then wait until the workers are idle."""
        slot = FIRST_SLOT + self._slot_count * TICKS_PER_PERIOD * _MINUTE
        self._slot_count += 1
        self._network.usage.clear()
        self._target.calls.clear()
        self.table.last_creation_time = 0.0
        self.clock.run_until_complete(self._run_period(slot))
        if self.table.unsupported_operations:
            raise RuntimeError(
                f"a slot was missed or failed, and the model has no {', '.join(self.table.unsupported_operations)}"
            )
        call_times = dict(self._target.calls)
        index_partition = index_partitions.get_ended_partition(RunState.SUCCEEDED)
        succeeded_count = sum(
            item.get(INDEX_SHARD, {}).get("S", "").startswith(index_partition) for item in self.table.items.values()
        )
        if not len(call_times) == len(self._target.calls) == self._job_count == succeeded_count / self._slot_count:
            raise RuntimeError(
                f"{self._job_count} slots made {len(self._target.calls)} calls and {succeeded_count} successes"
            )
        return PeriodResult(
            (slot - self.clock.origin).total_seconds() - self.table.last_creation_time,
            sorted((call_time - slot).total_seconds() for call_time in call_times.values()),
            self.functions.peak_concurrency,
            self._network.usage.copy(),
            self._metric_names,
        )

    def _record_metrics(self, line: str) -> None:
        self.record_log_usage(line)
        self._metric_names |= {metric["Name"] for metric in json.loads(line)["_aws"]["CloudWatchMetrics"][0]["Metrics"]}

    async def _run_period(self, slot: datetime) -> None:
        async with asyncio.TaskGroup() as tasks:
            polling_task = tasks.create_task(self.functions.poll_queue(self._runtime))
            for minute in range(TICKS_PER_PERIOD):
                await self.clock.sleep_until(slot - (FIRST_SLOT - _FIRST_TICK_TIME) + minute * _MINUTE)
                await self.functions.invoke_tick(self._runtime)
            while self.functions.is_busy:
                await asyncio.sleep(1)
            polling_task.cancel()


@contextmanager
def simulate_stack(scenario: ScaleScenario) -> Iterator[SimulatedStack]:
    """Yield a simulated stack for `scenario`.

    One job is created through the API, and the others are copies of its records.
    """
    with TemporaryDirectory() as directory, open_harness("sqlite", Path(directory)) as harness:
        [job_id] = create_jobs(harness, 1)
        stack = SimulatedStack(scenario, harness.runtime)
        job, cursor = (
            harness.runtime.repository.get_required(keys.build_job_key(job_id)),
            harness.runtime.repository.get_required(keys.build_cursor_key(job_id)),
        )
        for put in scan_file(harness.backend._database):
            if put.key.partition != keys.build_job_key(job_id).key.partition:
                stack.table.store_item(schema.encode_put(put, stack.shard_count))
    for index in range(scenario.slot_count // scenario.sample_divisor):
        copy_id = ids.compute_digest(str(index))[:16]
        for record in job.copy_with(id=copy_id), cursor.copy_with(job_id=copy_id):
            stack.table.store_item(schema.encode_put(build_put(record), stack.shard_count))

    handler, log = logging.StreamHandler(SimpleNamespace(write=stack.record_log_usage)), logging.getLogger("chalicelib")
    handler.setFormatter(JsonLinesFormatter())
    adapters = {"get_dynamodb": lambda: stack.table, "get_sqs": lambda: stack.functions}
    previous_level = log.level
    log.setLevel(logging.INFO)
    try:
        with (
            patch.multiple(clients, **adapters, map_in_parallel=stack.clock.map_in_parallel),
            patch.multiple(log, handlers=[handler], propagate=False),
        ):
            yield stack
    finally:
        log.setLevel(previous_level)
        stack.clock.close()
