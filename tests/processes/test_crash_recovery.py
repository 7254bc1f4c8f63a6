import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from http.client import HTTPException
from itertools import count

import psutil
import pytest

from tests.support.polling import wait_until
from tests.support.server_processes import (
    IS_SOAK_RUN,
    get_future_time,
    has_exited,
    kill_process_tree,
    wait_for_ended_runs,
)

KILL_COUNT = 200 if IS_SOAK_RUN else 3
KILL_TARGETS = ["second worker", "orchestrator", "all processes"]
JOB_COUNT = 300
"""The number of every-minute jobs. Their messages are enough for `serve` to start its second worker."""
MINUTE = timedelta(minutes=1)


class RequestLoadGenerator:
    """Continuously requests manual runs and one-time jobs, and records those that the API acknowledged."""

    def __init__(self, admin, target):
        self.admin, self._target = admin, target
        self.run_ids, self.jobs, self.is_stopped = [], [], False

    def send_requests(self):
        for index in count():
            if self.is_stopped:
                return
            with suppress(OSError, HTTPException):
                self.run_ids.append(self.admin.post(f"/jobs/crowd-{index % JOB_COUNT}/run")["id"])
                job = {"name": f"once-{index}", "runAt": get_future_time(3).isoformat(), **self._target}
                if (response := self.admin.send_request("POST", "/jobs", job)).status == 201:
                    self.jobs.append(response.json)
            time.sleep(0.05)


def get_workers(server, worker_count):
    """Return the orchestrator and then the second worker, once `worker_count` of them have opened the store."""

    def find_workers():
        with suppress(psutil.Error):
            children = psutil.Process(server.process.pid).children(recursive=True)
            workers = [child for child in children if any(file.path.endswith(".db") for file in child.open_files())]
            return workers if len(workers) >= worker_count else None

    return wait_until(find_workers)


def iterate_slots(job, end_time):
    slot = datetime.fromisoformat(job["nextRunTime"])
    while slot <= end_time:
        yield slot
        slot += MINUTE


@pytest.mark.skipif(psutil.cpu_count() < 2, reason="one core gets no second worker")
def test_sigkill_under_load_loses_no_acknowledged_write_and_repeats_no_attempt(servers, receiver):
    rng, kill_counts, orphans = random.Random(1), Counter(), []
    [server] = servers.start("all")
    receiver.delay_seconds = 0.3
    target = {"httpTarget": {"url": receiver.url}, "retryPolicy": {"maxAttempts": 2, "startRetryDuration": 1}}
    recurring_jobs = [server.admin.create_job("* * * * *", f"crowd-{index}", **target) for index in range(JOB_COUNT)]
    load = RequestLoadGenerator(server.admin, target)
    with ThreadPoolExecutor(1) as executor:
        load_future = executor.submit(load.send_requests)
        try:
            for kill_target in (KILL_TARGETS * KILL_COUNT)[:KILL_COUNT]:
                workers = get_workers(server, 2 if kill_target == "second worker" else 1)
                time.sleep(rng.uniform(0.3, 0.8))
                kill_counts[kill_target] += 1
                orphans += workers[1:] if kill_target != "second worker" else []
                if kill_target == "all processes":
                    kill_process_tree(server.process)
                    [server] = servers.start("all")
                    load.admin = server.admin
                else:
                    worker = workers[1 if kill_target == "second worker" else 0]
                    worker.kill()
                    wait_until(partial(has_exited, worker))
        finally:
            load.is_stopped = True
    load_future.result()
    wait_until(lambda: all(map(has_exited, orphans)))

    end_time = datetime.now(UTC)
    time.sleep(3)  # Wait until the last one-time job is due.
    runs = {run["id"]: run for run in wait_for_ended_runs(server.admin, len(load.run_ids) + len(load.jobs))}
    assert set(load.run_ids) <= runs.keys()
    slot_counts = Counter(
        (run["job"], datetime.fromisoformat(run["scheduledTime"]))
        for run in runs.values()
        if run["trigger"] == "schedule"
    )
    due_slots = [(job["name"], datetime.fromisoformat(job["runAt"])) for job in load.jobs]
    due_slots += [(job["name"], slot) for job in recurring_jobs for slot in iterate_slots(job, end_time)]
    assert {slot_counts[due_slot] for due_slot in due_slots} == {1}

    call_counts = Counter(
        (call.run_id, call.attempt) for call in receiver.calls if call.slot <= end_time or call.run_id in runs
    )
    outcomes = {
        (key, attempt_number): attempt["outcome"]
        for key, run in runs.items()
        for attempt_number, attempt in enumerate(run["attempts"], 1)
    }
    assert set(call_counts.values()) == {1}
    assert {key for key, outcome in outcomes.items() if outcome == "succeeded"} <= call_counts.keys() <= outcomes.keys()
    assert set(outcomes.values()) == {"succeeded", "lost"}
    assert all(run["state"] == "SUCCEEDED" or len(run["attempts"]) == 2 for run in runs.values())
    assert all(call.arrival_time >= call.slot for call in receiver.calls)
    print(f"\nKilled {dict(kill_counts)}; {len(runs):,} runs; attempts {dict(Counter(outcomes.values()))}")
