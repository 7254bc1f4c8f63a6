"""Measures a burst with adverse workload features, such as HTTPS, many hosts, large bodies and failing targets."""

import logging
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness.burst_runner import compare_results, measure_arrivals, run_burst, start_sink_for_features
from bench.harness.clock_offset import start_server_before_slot
from bench.harness.datasets import seed_dataset
from bench.harness.statistics import summarize_rounds
from bench.harness.workload import WORKLOAD_FEATURES, build_workload
from bench.options import parse_counts
from bench.report import BenchTarget, Measurements, Section
from bench.systems.schedulers import SLOTWISE, collect_server_metrics, select_baselines

log = logging.getLogger(__name__)

_NOTE = (
    "Arrival minus slot of the healthy calls. As in `burst`, but Slotwise starts on a seeded directory with its clock "
    "shifted. APScheduler's jobs are always one at a time, and DBOS's never. Where targets hang, the peers stop "
    "counting a call against their 50 at a time after 50 ms."
)


def add_options(group) -> None:
    group.add_argument(
        "--mixed-jobs", type=parse_counts, default="1000,10000", metavar="N,N", help="default: %(default)s"
    )
    group.add_argument(
        "--mixed-with",
        type=_parse_feature_sets,
        default="all",
        metavar="A,B+C",
        help=f"a burst for each, of all (default), none, each (alone), {', '.join(WORKLOAD_FEATURES)}",
    )
    group.add_argument("--mixed-no-peers", action="store_true", help="measure only Slotwise")


def run_suite(options: Namespace) -> Iterator[Section]:
    for job_count in options.mixed_jobs:
        for features in options.mixed_with:
            baselines = [] if options.mixed_no_peers else select_baselines(job_count)
            rounds = [
                {SLOTWISE.name: _run_slotwise_burst(job_count, features)}
                | {baseline.name: run_burst(baseline, job_count, features) for baseline in baselines}
                for _ in range(options.rounds)
            ]
            columns, targets = compare_results(
                job_count,
                {name: summarize_rounds([round_results[name] for round_results in rounds]) for name in rounds[0]},
            )
            slotwise_metrics, healthy_count = (
                columns[SLOTWISE.name],
                sum(job.is_healthy for job in build_workload(job_count, [""], features)),
            )
            targets.append(
                BenchTarget(
                    "jobs with one SUCCEEDED run", slotwise_metrics["succeeded in history"], "at least", healthy_count
                )
            )
            description = ", ".join(WORKLOAD_FEATURES[feature] for feature in features) or "no hardship"
            yield Section(f"mixed: {job_count:,} jobs with {description}", columns, targets, _NOTE)


def _run_slotwise_burst(job_count: int, features: list[str]) -> Measurements:
    log.info("mixed: %d jobs with %s", job_count, "+".join(features) or "none")
    with start_sink_for_features(features) as sink, TemporaryDirectory(prefix="slotwise-bench-") as directory:
        jobs, data_directory = build_workload(job_count, sink.origins, features), Path(directory, "data")
        seed_dataset(data_directory, jobs)
        with start_server_before_slot(data_directory, job_count) as (server, slot):
            return measure_arrivals(sink, jobs, slot) | collect_server_metrics(server)


def _parse_feature_sets(text: str) -> list[list[str]]:
    shorthands = {"all": [list(WORKLOAD_FEATURES)], "none": [[]], "each": [[name] for name in WORKLOAD_FEATURES]}
    feature_sets = [feature_set for item in text.split(",") for feature_set in shorthands.get(item, [item.split("+")])]
    if unknown_names := [name for feature_set in feature_sets for name in feature_set if name not in WORKLOAD_FEATURES]:
        raise ArgumentTypeError(
            f"{unknown_names[0]!r} is not a workload feature; use {', '.join([*shorthands, *WORKLOAD_FEATURES])}"
        )
    return feature_sets
