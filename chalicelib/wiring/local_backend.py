"""The local backend, on SQLite and files in a data directory."""

import asyncio
import os
import resource
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from chalicelib.data.databases import SqlDatabaseClient
from chalicelib.data.tables import DuckDbTableReader
from chalicelib.engine.runtime import Capabilities, Runtime
from chalicelib.local.files.blobs import FileBlobStore
from chalicelib.local.files.metrics import FileMetrics
from chalicelib.local.files.vault import FileVault
from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.local.sqlite.queue import SqliteQueue
from chalicelib.local.sqlite.store import SqliteStore, scan_file
from chalicelib.local.tasks.runner import LocalTaskRunner
from chalicelib.net.http.client import AiohttpClient
from chalicelib.net.smtp import SmtpClient
from chalicelib.ports.clock import SystemClock
from chalicelib.ports.queue import QueueMessage, QueueUnavailableError
from chalicelib.ports.store import Put
from chalicelib.store.repository import Repository
from chalicelib.wiring.config import LocalConfig
from chalicelib.wiring.lazy_proxy import create_lazy_proxy
from chalicelib.wiring.locations import DATABASE_FILE, LocalLocation
from chalicelib.wiring.server.queue_consumer import consume_queue
from chalicelib.wiring.server.sqlite_consumer import SQLITE_CONSUMER_OPTIONS, SqliteConsumer
from chalicelib.wiring.server.tick_loop import run_tick_loop
from chalicelib.wiring.server.worker_process import run_second_worker_on_demand
lazy from chalicelib.aws.calls.client import StsAwsClient  # One machine needs the AWS SDK for nothing else.
lazy from chalicelib.services.system.settings import register_server_url  # A worker process needs no services.

_MAX_CONCURRENT_CALLS = 10_000

_LEAD_SECONDS = 6
"""Waiting is free on this backend, and this is enough time to read 10,000 runs and then connect to their hosts."""

_NEXT_TICK_DELAY = timedelta(seconds=20)
"""The duration of a tick that uses its whole budget, plus the queue's lead time."""

_EXTRA_WORKER_POLL_INTERVAL = 1
"""A burst's messages are sent long before they are visible, and the orchestrator receives those that are due
immediately.
"""


class LocalBackend(NamedTuple):
    runtime: Runtime
    database: SqliteDatabase
    queue: SqliteQueue

    @property
    def has_snapshot_scan(self) -> bool:
        return True

    def scan_items(self) -> Generator[Put]:
        # The scan uses a separate connection, so that other reads see commits made after its snapshot.
        with closing(SqliteDatabase(self.database.path)) as snapshot_database:
            yield from scan_file(snapshot_database)

    def register_api(self, url: str, notify_worker: Callable[[], object]) -> None:
        register_server_url(self.runtime, url)
        self.queue.on_visible_message = notify_worker

    def wake_worker(self) -> None:
        self.queue.on_visible_message()

    async def run_orchestrator(self, stop: asyncio.Event) -> None:
        consumer = SqliteConsumer(self.queue, self.runtime.clock, LocalConfig().memory_bytes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_tick_loop(self.runtime, stop))
            tasks.create_task(consume_queue(self.runtime, consumer, SQLITE_CONSUMER_OPTIONS, stop))
            if (os.process_cpu_count() or 1) > 1:
                location = LocalLocation(self.database.path.parent)
                tasks.create_task(run_second_worker_on_demand(self.queue, location, stop))

    async def run_extra_worker(self, stop: asyncio.Event) -> None:
        consumer = SqliteConsumer(
            self.queue, self.runtime.clock, LocalConfig().memory_bytes, _EXTRA_WORKER_POLL_INTERVAL
        )
        await consume_queue(self.runtime, consumer, SQLITE_CONSUMER_OPTIONS, stop)

    def close(self) -> None:
        self.database.close()


def open_local_backend(
    data_directory: Path, lead_seconds: float = _LEAD_SECONDS, next_tick: timedelta = _NEXT_TICK_DELAY
) -> LocalBackend:
    max_open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    config = LocalConfig()
    task_limits = config.get_task_limits(core_count=os.process_cpu_count() or 1)
    limits = config.build_limits(
        max_attempt_duration=timedelta(days=7),
        max_concurrent_calls=min(max_open_files // 2, _MAX_CONCURRENT_CALLS),
        poll_interval=timedelta(seconds=5),
    )
    database = SqliteDatabase(data_directory / DATABASE_FILE)
    queue = SqliteQueue(database, lead_seconds)
    clock, blobs = SystemClock(), FileBlobStore(data_directory / "blobs")

    def notify_task_end(task_id: str) -> None:
        with suppress(QueueUnavailableError):  # The next poll detects the exit.
            queue.send([QueueMessage(task_id, clock.now())], clock.now())

    runtime = Runtime(
        repository=Repository(SqliteStore(database)),
        queue=queue,
        clock=clock,
        http_client=AiohttpClient(loopback=True),
        vault=FileVault(data_directory / "secrets"),
        smtp=SmtpClient(),
        databases=SqlDatabaseClient(forbidden_directory=data_directory),
        aws_client=create_lazy_proxy(lambda: StsAwsClient()),
        tasks=LocalTaskRunner(data_directory / "tasks", blobs, notify_task_end, data_directory),
        blobs=blobs,
        table_reader=DuckDbTableReader(blobs),
        metrics=FileMetrics(data_directory / "metrics.json"),
        limits=replace(limits, new_job_lookahead=next_tick, max_concurrent_tasks=task_limits),
        capabilities=Capabilities(runs_local_tasks=True, exposes_store_to_tasks=True, opens_sqlite_files=True),
    )
    return LocalBackend(runtime, database, queue)
