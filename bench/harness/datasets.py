"""Seeds a data directory in batches through the product's own code. Every seeded job is next due at `SLOT`."""

import gc
import logging
import multiprocessing
import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.harness.workload import BenchJob, build_workload
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.users import Profile
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.clock import SystemClock
from chalicelib.ports.store import WriteOutcome
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.identity.grants import GrantRequest, create_grant
from chalicelib.services.identity.tokens import create_admin_token
from chalicelib.services.identity.users import create_user, get_user_by_name
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.manifests.apply import MAX_STEP_COUNT, ApplyRequest, apply_steps
from chalicelib.services.system.settings import update_settings
from chalicelib.wiring.local_backend import open_local_backend

log = logging.getLogger(__name__)

SEED_TIME = datetime(2030, 1, 7, 8, 30, tzinfo=UTC)
"""The time of seeding. It is just before the test harness's start time, so that the harness can open a seeded
directory.
"""

SLOT = SEED_TIME + timedelta(minutes=45)
"""The slot of every seeded job. It is less than an hour after `SEED_TIME`, and no job has another slot in that hour."""

_TEAM_COUNT = 10
_RUNS_PER_COMMIT = 20_000
_SUCCESS, _FAILURE = (
    AttemptResult(AttemptOutcome.SUCCEEDED, status=200, output="ok"),
    AttemptResult.from_failure(ReasonCode.LOST, "The worker died."),
)


class _FrozenClock(SystemClock):
    def now(self) -> datetime:
        return SEED_TIME


@contextmanager
def open_runtime(data_directory: Path) -> Iterator[Runtime]:
    backend = open_local_backend(data_directory)
    with closing(backend.database):
        yield backend.runtime


def commit_in_batches(runtime: Runtime, units: Iterable[UnitOfWork], batch_size: int) -> None:
    for batch in batched(units, batch_size):
        if set(commit_units(runtime, batch)) != {WriteOutcome.COMMITTED}:
            raise RuntimeError("the store rejected some of the seed records")


def seed_dataset(data_directory: Path, jobs: list[BenchJob], run_count: int = 0) -> None:
    """Store `jobs` and `run_count` finished runs in `data_directory`.

    Job N is named `job-N`, is five folders deep, and is created by the non-administrator `editor-(N % 10)`.
    """
    with open_runtime(data_directory) as base_runtime:
        runtime = replace(base_runtime, clock=_FrozenClock())
        create_admin_token(runtime, "seeding")
        admin = _build_context(runtime, "admin")
        update_settings(admin, {"allowedNetworks": ["127.0.0.0/8"]})
        for team in range(_TEAM_COUNT):
            name, folder = f"editor-{team}", f"Team {team}"
            create_user(admin, Profile(name=name))
            create_grant(admin, GrantRequest.model_validate({"user": name, "right": "EDIT", "folder": folder}))
            _create_jobs(_build_context(runtime, name), folder, jobs[team::_TEAM_COUNT])
        if run_count:
            _record_history(admin, jobs, run_count)


def _build_context(runtime: Runtime, name: str) -> RequestContext:
    return RequestContext(runtime, get_user_by_name(runtime.repository, name))


def _create_jobs(context: RequestContext, top_folder: str, jobs: list[BenchJob]) -> None:
    def build_step(job: BenchJob) -> dict[str, object]:
        name, folder = (
            f"job-{job.number}",
            f"{top_folder}/Reports/Daily/Exports/Region {job.number // _TEAM_COUNT % 10}",
        )
        body = {"name": name, "folder": folder} | job.to_api_fields(SLOT.timestamp())
        return {"kind": "job", "name": name, "action": "create", "body": body}

    for steps in batched(map(build_step, jobs), MAX_STEP_COUNT):
        if problems := apply_steps(context, ApplyRequest.model_validate({"steps": list(steps)})).problems:
            raise RuntimeError(f"a job was refused: {problems[0]}")


def _record_history(admin: RequestContext, jobs: list[BenchJob], run_count: int) -> None:
    """Store `run_count` hourly runs of `jobs`, oldest first as in production. One run in 97 is a failure."""
    stored_jobs = [find_job(admin, f"job-{job.number}") for job in jobs]
    retention = admin.repository.get_installation().history_retention

    def build_finished_run(number: int) -> Run:
        job, slot = (
            stored_jobs[number % len(stored_jobs)],
            SEED_TIME - timedelta(hours=1 + (run_count - number - 1) // len(stored_jobs)),
        )
        run = Run.from_slot(job, slot).start_attempt(job, slot, slot)
        return run.finish_attempt(_SUCCESS if number % 97 else _FAILURE, job, slot).copy_with(
            expire_time=slot + retention
        )

    commit_in_batches(
        admin.runtime, (UnitOfWork().save(build_finished_run(number)) for number in range(run_count)), _RUNS_PER_COMMIT
    )


class DatasetSize(NamedTuple):
    job_count: int
    run_count: int = 0

    def __str__(self) -> str:
        return f"{self.job_count:,} jobs" + (f", {self.run_count:,} runs" if self.run_count else "")


@cache
def get_sink_port() -> int:
    """Return the port of the HTTP sink in the seeded jobs' URLs. A free port is chosen once for each process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def build_dataset_jobs(size: DatasetSize) -> list[BenchJob]:
    return build_workload(size.job_count, [f"http://127.0.0.1:{get_sink_port()}"])


def ensure_datasets(*sizes: DatasetSize) -> dict[DatasetSize, Path]:
    directories = {size: Path(_get_temporary_directory().name, f"{size.job_count}-{size.run_count}") for size in sizes}
    missing_sizes = sorted((size for size in directories if not directories[size].exists()), key=sum, reverse=True)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), gc.set_threshold, (100_000,)) as pool:
        log.info("seeding: %s", "; ".join(map(str, missing_sizes)) or "done already")
        list(
            pool.map(
                _build_dataset,
                [directories[size] for size in missing_sizes],
                map(build_dataset_jobs, missing_sizes),
                missing_sizes,
            )
        )
    return directories


def _build_dataset(directory: Path, jobs: list[BenchJob], size: DatasetSize) -> None:
    seed_dataset(partial_directory := directory.with_suffix(".part"), jobs, size.run_count)
    partial_directory.rename(directory)


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="slotwise-bench-")
