"""Measures lists, searches and the load forecast on a `serve` with a very large number of jobs."""

import gc
import logging
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.harness.datasets import commit_in_batches, open_runtime
from bench.harness.server import BenchRequest, BenchServer, start_server
from bench.options import parse_count
from bench.report import BenchTarget, Section
from chalicelib.domain.alerts.health import JobHealth
from chalicelib.domain.common import ids
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.security.signing import SigningKey
from chalicelib.domain.security.users import Actor
from chalicelib.engine.scheduling.job_updates import build_job_update
from chalicelib.engine.unit_of_work import UnitOfWork

log = logging.getLogger(__name__)

_ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney", "Africa/Cairo"]
_MAX_LATENCY_MS = {"first page": 50, "preview": 50, "search with no match": 500, "load": 1000}
_NOTE = (
    "Median of three. Common: 96 expressions. Varied: 10,000, in 7 zones and with jitter. Only the user who sees all "
    "is an administrator; the others may view 999 jobs in 1,000, or one."
)
_AUTHOR = Actor(id="0" * 16, name="author")


def build_common_schedule(number: int) -> dict[str, str]:
    return {"schedule": f"{number % 4 * 15} {number // 4 % 24} * * *"}


def build_varied_schedule(number: int) -> dict[str, str]:
    variant = number % 10_000
    schedule = f"{variant % 60} {variant // 60 % 24} * * {variant // 1440}"
    return {"schedule": schedule, "timeZone": _ZONES[variant % len(_ZONES)], "jitter": "10m"}


def _seed_jobs(
    data_directory: Path, job_count: int, build_schedule: Callable[[int], dict[str, str]], runs_per_job: int
) -> None:
    """Store `job_count` jobs, none of which is due within an hour. Of every 1,000, one is in the folder `Few` and one
    is failing.

    This bypasses the services, and takes half the time of `datasets.seed_dataset`, whose jobs are all due in the same
    minute.
    """
    now = datetime.now(UTC).replace(microsecond=0)

    def build_job_writes(number: int) -> UnitOfWork:
        fields = {
            "name": f"job-{number}",
            "description": f"Exports the orders of region {number % 97} to the warehouse",
            "folder": f"Most/Team {number % 50}" if number % 1000 else "Few",
            "httpTarget": {"url": "https://target.invalid/"},
        }
        job = Job(
            id=ids.generate_id(),
            definition=Definition.model_validate(fields | build_schedule(number)).validate_and_fill_defaults(
                timedelta(hours=1)
            ),
            author=_AUTHOR,
            create_time=now,
            update_time=now,
            updated_by=_AUTHOR,
            schedule_effective_time=now + timedelta(hours=1),
            signing_key=SigningKey.generate_key(),
            jitter_seed=ids.compute_digest(fields["name"]),
            callback_key=ids.generate_id(),
        )
        slots = [now - timedelta(days=day + 1, seconds=number) for day in range(runs_per_job)]
        runs = [Run.from_slot(job, slot).copy_with(state=RunState.SUCCEEDED, end_time=slot) for slot in slots]
        health_records = [JobHealth(job_id=job.id, failure_count=1)] if number % 1000 == 1 else []
        return UnitOfWork(build_job_update(runtime, settings, None, job).save(*runs, *health_records).writes)

    with open_runtime(data_directory) as runtime:
        settings = runtime.repository.get_installation()
        commit_in_batches(runtime, map(build_job_writes, range(job_count)), 2000)


def add_options(group) -> None:
    group.add_argument("--large-jobs", type=parse_count, default=100_000, metavar="N", help="default: %(default)s")
    group.add_argument(
        "--large-runs", type=parse_count, default=10, metavar="N", help="of each job; default: %(default)s"
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    job_count, run_counts = options.large_jobs, {build_common_schedule: options.large_runs, build_varied_schedule: 0}
    with TemporaryDirectory(prefix="slotwise-bench-") as temporary_directory:
        directories = {
            build_schedule: Path(temporary_directory, _SCHEDULE_NAMES[build_schedule]) for build_schedule in run_counts
        }
        log.info("large: seeding twice %s jobs", f"{job_count:,}")
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), gc.set_threshold, (100_000,)) as pool:
            list(
                pool.map(
                    _seed_jobs, directories.values(), [job_count] * len(run_counts), run_counts, run_counts.values()
                )
            )
        for build_schedule, directory in directories.items():
            title = (
                f"large: {job_count:,} jobs with {_SCHEDULE_NAMES[build_schedule]} "
                f"schedules and {job_count * run_counts[build_schedule]:,} runs"
            )
            log.info(title)
            with start_server(seed_directory=directory) as server:
                columns = {
                    f"sees {visible_folder or 'all'}, ms": _measure_requests(server, visible_folder)
                    for visible_folder in ("", "Most", "Few")
                }
            max_latencies = {name: max(column[name] for column in columns.values()) for name in _MAX_LATENCY_MS}
            targets = [
                BenchTarget(f"{name}, ms", max_latencies[name], "under", limit_ms)
                for name, limit_ms in _MAX_LATENCY_MS.items()
            ]
            yield Section(title, columns, targets, _NOTE)


def _measure_requests(server: BenchServer, folder: str) -> dict[str, float]:
    user = f"viewer-{folder}"
    server.call_api("POST", "/users", {"name": user, "admin": not folder})
    server.call_api("POST", "/grants", {"user": user, "right": "VIEW", "folder": folder})
    token = server.call_api("POST", f"/users/{user}/tokens", {})["token"]

    def measure_request_ms(path: str, body: object = None) -> float:
        """Return the time until a page of `path` has items or is the last page."""
        start_time, page_parameter = time.perf_counter(), ""
        while True:
            [page] = server.send_requests([BenchRequest(token, "POST" if body else "GET", path + page_parameter, body)])
            if page.get("items") or not page.get("nextPageToken"):
                return (time.perf_counter() - start_time) * 1000
            page_parameter = f"&pageToken={page['nextPageToken']}"

    requests = {
        "first page": ("/jobs?pageSize=50",),
        "preview": ("/preview", {"schedule": "30 6 * * 1-5"}),
        "search with no match": ("/jobs?q=nowhere",),
        "failing": ("/jobs?failing=true",),
        "state DONE": ("/jobs?state=DONE",),
        "runs": ("/runs?pageSize=50",),
        "load": ("/load",),
    }
    return {name: median(measure_request_ms(*request) for _ in range(3)) for name, request in requests.items()}


_SCHEDULE_NAMES = {build_common_schedule: "common", build_varied_schedule: "varied"}
