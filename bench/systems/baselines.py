"""The baseline systems, each in its fastest configuration.

Each schedules its jobs, sends "armed" on the pipe, and runs until it is killed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from zoneinfo import ZoneInfo

import aiohttp
import sqlalchemy
from apscheduler.jobstores.base import BaseJobStore
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger

from bench.harness.subprocesses import wait_until_readable
from bench.harness.workload import BenchJob
from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.net.http.client import AiohttpClient
from chalicelib.ports.http import HttpCallError, HttpRequest

_HEADERS = {"Content-Type": "application/json"}

_CONNECTION_COUNT = 50
"""This was the fastest of 10, 25, 50, 100 and 300 connections on two cores."""

_PERMIT_TIMEOUT_SECONDS = 0.05
"""If targets can hang, a call releases its semaphore permit after this time.

Otherwise hanging calls would soon hold every permit.
"""


class BaselineClient:
    """The process's HTTP session, held in class attributes because a stored job's arguments are pickled and cannot
    include it.
    """

    session: aiohttp.ClientSession
    semaphore: asyncio.Semaphore
    has_failing_jobs: bool
    send: Callable[[str, str], Awaitable[None]]

    @classmethod
    def open(cls, jobs: list[BenchJob], send: Callable[[str, str], Awaitable[None]] | None = None) -> None:
        cls.send = send or _send_post
        cls.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        cls.semaphore, cls.has_failing_jobs = (
            asyncio.Semaphore(_CONNECTION_COUNT),
            not all(job.is_healthy for job in jobs),
        )


async def post_with_limit(url: str, body: str) -> None:
    async with BaselineClient.semaphore:  # Waiting here is cheaper than waiting in aiohttp's connection queue.
        if BaselineClient.has_failing_jobs:
            await asyncio.wait([asyncio.create_task(BaselineClient.send(url, body))], timeout=_PERMIT_TIMEOUT_SECONDS)
        else:
            await BaselineClient.send(url, body)


async def _send_post(url: str, body: str) -> None:
    with suppress(aiohttp.ClientError):  # A call that never arrives is counted as lost.
        async with BaselineClient.session.post(url, data=body.encode(), headers=_HEADERS) as response:
            await response.read()


def create_sqlite_engine(file: Path, **options: object) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(f"sqlite:///{file}", **options)

    @sqlalchemy.event.listens_for(engine, "connect")
    def set_pragmas(connection, _) -> None:
        # synchronous=NORMAL does not fsync each commit. Slotwise does, so this setting favours the baseline.
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")

    return engine


async def run_apscheduler_on_sqlite(pipe: Connection, jobs: list[BenchJob], slot: int, directory: Path) -> None:
    await _run_apscheduler(pipe, jobs, slot, SQLAlchemyJobStore(engine=create_sqlite_engine(directory / "jobs.db")))


async def run_apscheduler_in_memory(pipe: Connection, jobs: list[BenchJob], slot: int, directory: Path) -> None:
    await _run_apscheduler(pipe, jobs, slot, MemoryJobStore())


async def run_aiohttp_only(pipe: Connection, jobs: list[BenchJob], slot: int, directory: Path) -> None:
    BaselineClient.open(jobs)
    await _send_all_calls(pipe, jobs, slot)


async def run_http_client_only(pipe: Connection, jobs: list[BenchJob], slot: int, directory: Path) -> None:
    """Send the calls with only Slotwise's HTTP client, which is aiohttp without a session.

    Requests are encoded in advance.
    """

    async def send_prepared_call(url: str, _: str) -> None:
        with suppress(HttpCallError):
            await prepared_calls[url]()

    http_client, network_policy = AiohttpClient(loopback=True), NetworkPolicy(allows_private=True)
    prepared_calls = {
        job.url: http_client.prepare_request(
            HttpRequest("POST", job.url, _HEADERS, job.body.encode(), 30, network_policy)
        )
        for job in jobs
    }
    BaselineClient.open(jobs, send_prepared_call)
    await _send_all_calls(pipe, jobs, slot)


async def _send_all_calls(pipe: Connection, jobs: list[BenchJob], slot: int) -> None:
    async def send_calls(remaining_jobs: Iterator[BenchJob]) -> None:
        for job in remaining_jobs:
            await post_with_limit(job.url, job.body)

    pipe.send("armed")
    while (delay_seconds := slot - time.time()) > 0:
        await asyncio.sleep(delay_seconds)
    remaining_jobs = iter(jobs)
    await asyncio.gather(*(send_calls(remaining_jobs) for _ in range(_CONNECTION_COUNT)))
    await wait_until_readable(pipe)


async def _run_apscheduler(pipe: Connection, jobs: list[BenchJob], slot: int, store: BaseJobStore) -> None:
    @cache
    def build_trigger(cron: str, zone: str | None) -> CronTrigger:
        fields = dict(zip(("minute", "hour", "day", "month"), cron.split(), strict=False))
        return CronTrigger(**fields, second=slot % 60, timezone=ZoneInfo(zone) if zone else UTC)

    BaselineClient.open(jobs)
    scheduler = AsyncIOScheduler(jobstores={"default": store}, job_defaults={"misfire_grace_time": None}, timezone=UTC)
    scheduler.start(paused=True)
    for job in jobs:
        scheduler.add_job(post_with_limit, build_trigger(job.build_cron(slot, ZoneInfo), job.zone), [job.url, job.body])
    scheduler.resume_job()
    pipe.send("armed")
    await wait_until_readable(pipe)
