"""The DBOS baseline on SQLite, in its fastest configuration: async workflows without steps, on a frequently polled
queue.
"""

import asyncio
from datetime import datetime
from multiprocessing.connection import Connection
from pathlib import Path
from zoneinfo import ZoneInfo

from dbos import DBOS

from bench.harness.subprocesses import wait_until_readable
from bench.harness.workload import BenchJob
from bench.systems.baselines import BaselineClient, create_sqlite_engine, post_with_limit

_POLL_INTERVAL_SECONDS = 0.05
"""DBOS's default interval of one second would add up to a second of lateness."""


async def run_dbos_on_sqlite(pipe: Connection, jobs: list[BenchJob], slot: int, directory: Path) -> None:
    @DBOS.workflow()
    async def call_target(_: datetime, request: tuple[str, str]) -> None:
        await post_with_limit(*request)

    BaselineClient.open(jobs)
    engine = create_sqlite_engine(
        directory / "dbos.db", pool_size=20, connect_args={"isolation_level": "IMMEDIATE", "timeout": 30}
    )
    DBOS(
        config={
            "name": "bench",
            "system_database_url": str(engine.url),
            "system_database_engine": engine,
            "log_level": "ERROR",
            "max_executor_threads": 32,
        }
    )
    DBOS.launch()
    await DBOS.register_queue_async("calls", polling_interval_sec=_POLL_INTERVAL_SECONDS)
    await DBOS.apply_schedules_async(
        [
            {
                "schedule_name": f"job-{job.number}",
                "workflow_fn": call_target,
                "schedule": f"{slot % 60} {job.build_cron(slot, ZoneInfo)}",
                "cron_timezone": job.zone,
                "context": (job.url, job.body),
                "queue_name": "calls",
            }
            for job in jobs
        ]
    )
    await asyncio.sleep(1.5)  # DBOS polls for new schedules once a second.
    pipe.send("armed")
    await wait_until_readable(pipe)
