"""Simulates lateness and cost on the AWS backend in virtual time. Nothing runs on AWS."""

import logging
from argparse import Namespace
from collections.abc import Iterator

from bench.aws.pricing import PRICES, compute_price_per_million
from bench.aws.simulation import idle_cost, quotas
from bench.aws.simulation.quotas import ScaleScenario
from bench.aws.simulation.stack_model import TICKS_PER_PERIOD, PeriodResult, simulate_stack
from bench.options import parse_counts
from bench.report import BenchTarget, Measurements, Section

log = logging.getLogger(__name__)

SCENARIOS = {
    1000: ScaleScenario(1000),
    100_000: ScaleScenario(100_000, shards=16, write_capacity=20_000, read_capacity=20_000, sample_divisor=8),
    1_000_000: ScaleScenario(1_000_000, shards=128, write_capacity=200_000, read_capacity=200_000, sample_divisor=64),
}

_LATENESS_NOTE = (
    "A simulation: the real tick, worker and AWS adapters in virtual time. All slots fall on one second, are first "
    f"seen 61 s ahead, and meet cold workers. Pollers start at {quotas.INITIAL_POLLERS} and gain 300 a minute, with "
    f"{quotas.BATCH_SIZE} messages a batch and {quotas.MEMORY_MEGABYTES['Worker']} MB. "
    f"Assumed: messages in random order, "
    "5 to 10 ms a request, and of a "
    f"whole core {quotas.CPU_PER_REQUEST * 1000:g} ms a request, "
    f"{quotas.CPU_PER_ITEM_READ * 1000:g} ms an item read and "
    f"{quotas.CPU_PER_CALL * 1000:g} ms a call; "
    f"{quotas.COLD_START_SECONDS:g} s a cold start. A sample of 1 in N has 1/N of the "
    "jobs, shards, pollers and throughput; its times are given as they are, and its workers times N."
)
_COST_NOTE = (
    "A simulation, at list prices in us-east-1 without the free tier: the second slot of jobs that run every five "
    "minutes, with 100 ms calls, less what the ticks cost anyway. Storage and the metrics that runs give data to "
    "($0.30 a month each at most) are not included."
)


def add_options(group) -> None:
    default_counts = ",".join(map(str, SCENARIOS))
    group.add_argument(
        "--scale-slots", type=parse_counts, default=default_counts, metavar="N,N", help="default: %(default)s"
    )
    group.add_argument("--scale-whole", action="store_true", help="simulate every job, and not a sample")


def run_suite(options: Namespace) -> Iterator[Section]:
    columns, targets = {}, []
    for slot_count in options.scale_slots:
        log.info("scale: %d slots", slot_count)
        scenario = SCENARIOS.get(slot_count, ScaleScenario(slot_count))
        metrics = columns[f"{slot_count:,} slots"] = simulate_lateness(
            scenario._replace(sample_divisor=1) if options.scale_whole else scenario
        )
        claim_lead_seconds = metrics["last claim, s before the slot"]
        targets.append(
            BenchTarget(f"simulated: {slot_count:,} slots are claimed ahead, by s", claim_lead_seconds, "at least", 0)
        )
        if slot_count <= 1000:
            targets.append(
                BenchTarget(f"simulated: {slot_count:,} slots start within s", metrics["latest start, s"], "at most", 2)
            )
    yield Section("scale: simulated lateness on AWS", columns, targets, _LATENESS_NOTE)
    yield from simulate_costs()


def simulate_lateness(scenario: ScaleScenario) -> Measurements:
    with simulate_stack(scenario) as stack:
        period = stack.run_next_period()
    lateness_seconds = period.lateness_seconds
    return {
        "sample, 1 in": scenario.sample_divisor,
        "Shards": scenario.shards,
        "write units a second": scenario.write_capacity,
        "read units a second": scenario.read_capacity,
        "workers at once": period.peak_worker_count * scenario.sample_divisor,
        "last claim, s before the slot": period.claim_lead_seconds,
        "earliest start, s": lateness_seconds[0],
        "median start, s": lateness_seconds[len(lateness_seconds) // 2],
        "p99 start, s": lateness_seconds[len(lateness_seconds) * 99 // 100],
        "latest start, s": lateness_seconds[-1],
    }


def simulate_costs() -> Iterator[Section]:
    idle_period, columns = _simulate_warm_period(0), {}
    for job_count in 100, 1:
        usage = _simulate_warm_period(job_count).usage
        run_usage = {name: (usage[name] - idle_period.usage[name]) / job_count for name in PRICES}
        columns[f"a run, {job_count} to a slot"] = run_usage | {
            "dollars a million": compute_price_per_million(run_usage)
        }
    dollars = columns["a run, 100 to a slot"]["dollars a million"]
    target = BenchTarget("simulated: dollars a million runs, 100 to a slot", dollars, "at most", 7)
    yield Section("scale: simulated cost of a run", columns, [target], _COST_NOTE)

    bill = idle_cost.compute_monthly_bill(
        {name: amount / TICKS_PER_PERIOD for name, amount in idle_period.usage.items()}, len(idle_period.metric_names)
    )
    target = BenchTarget("simulated: dollars an idle month", bill["total"], "under", 5)
    note = "A simulation of the template's defaults for 30 days, at list prices in us-east-1 without the free tier."
    yield Section("scale: simulated idle bill", {"dollars": bill}, [target], note)


def _simulate_warm_period(job_count: int) -> PeriodResult:
    with simulate_stack(ScaleScenario(job_count)) as stack:
        stack.run_next_period()
        return stack.run_next_period()
