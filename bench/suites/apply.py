"""Measures `slotwise apply` of one large file, first new and then unchanged, against a real `serve`."""

import json
import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness.server import BenchServer, start_server
from bench.options import parse_count
from bench.report import BenchTarget, Section

log = logging.getLogger(__name__)

_JOB_TEMPLATE = """\
  - name: job-{number}
    folder: Team {team}/Reports
    schedule: {minute} {hour} * * *
    timeZone: Europe/Berlin
    labels: {{team: team-{team}}}
    httpTarget:
      url: https://reports.example/run/{number}
      body: {{report: {number}}}
"""


def add_options(group) -> None:
    group.add_argument("--apply-jobs", type=parse_count, default=10_000, metavar="N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    job_count = options.apply_jobs
    log.info("apply: a file of %d jobs, twice", job_count)
    hour = (time.gmtime().tm_hour + 12) % 24  # No job becomes due during the measurement.
    with TemporaryDirectory(prefix="slotwise-bench-") as directory, start_server() as server:
        file = Path(directory, "jobs.yaml")
        entries = (
            _JOB_TEMPLATE.format(number=index, team=index % 10, minute=index % 60, hour=hour)
            for index in range(job_count)
        )
        file.write_text("jobs:\n" + "".join(entries))
        first_apply, second_apply = _measure_apply(server, file), _measure_apply(server, file)
    yield Section(
        f"apply: {job_count:,} scheduled HTTP jobs in YAML",
        {"new": first_apply, "unchanged": second_apply},
        [
            BenchTarget("applying the new file, s", first_apply["seconds"], "under", 10),
            BenchTarget("applying it unchanged, s", second_apply["seconds"], "under", 3),
            BenchTarget(
                "jobs created, then found unchanged",
                min(first_apply["steps"], second_apply["unchanged"]),
                "at least",
                job_count,
            ),
        ],
        "From the start of the command to its end. The server's first request for a plan is among them.",
    )


def _measure_apply(server: BenchServer, file: Path) -> dict[str, float]:
    start_time, cpu_seconds = time.perf_counter(), server.get_cpu_seconds()
    output = server.run_command("apply", str(file), "--json")
    seconds, result = time.perf_counter() - start_time, json.loads(output)
    cpu_seconds = server.get_cpu_seconds() - cpu_seconds
    return {
        "seconds": seconds,
        "server CPU s": cpu_seconds,
        "steps": len(result["steps"]),
        "unchanged": result["unchanged"],
    }
