import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count, pairwise

import pytest

from tests.support.fakes import SimulatedCrashError
from tests.support.harness import TARGET_URL, parse_time

ASYNC = {"async": True}
MINUTE = timedelta(minutes=1)


def create_limited_jobs(harness, job_count, limit, schedule="56 8 * * *", **fields):
    connection = {"name": "erp", "kind": "http", "url": "https://target.example", "secret": "s3cret"}
    harness.admin.post("/connections", connection | {"maxConcurrency": limit})
    for index in range(job_count):
        create_connection_job(harness, f"job {index}", schedule, **fields)


def create_connection_job(harness, name, schedule, **fields):
    harness.create_job(schedule, name=name, httpTarget={"url": TARGET_URL, "connection": "erp"}, **fields)


def count_run_states(harness):
    return Counter(run["state"] for run in harness.admin.list_all("/runs"))


class ConcurrencyGauge:
    """A target that responds after 5 ms and records its peak number of concurrent calls."""

    def __init__(self):
        self.active_count = self.peak_count = 0
        self._lock = threading.Lock()

    async def __call__(self, _):
        with self._lock:
            self.active_count += 1
            self.peak_count = max(self.peak_count, self.active_count)
        await asyncio.sleep(0.005)
        with self._lock:
            self.active_count -= 1
        return 200


@pytest.mark.parametrize(("harness", "job_count", "limit"), [("sqlite", 200, 5), ("moto", 6, 2)], indirect=["harness"])
def test_burst_drains_within_limit_without_tick(harness, job_count, limit):
    create_limited_jobs(harness, job_count, limit)
    harness.target.default_response = gauge = ConcurrencyGauge()
    harness.run_until("08:56:01", ticks=False)
    assert (count_run_states(harness), harness.target.call_count) == ({"SUCCEEDED": job_count}, job_count)
    assert 1 < gauge.peak_count <= limit


def test_concurrent_workers_respect_limit(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 60, 5)
    harness.target.default_response = gauge = ConcurrencyGauge()
    harness.set_time("08:56")
    retry_ids = set()
    with ThreadPoolExecutor(3) as workers:
        for _ in range(200):
            if not (message_ids := sorted(retry_ids | {message.id for message in harness.queue.sent_messages})):
                break
            harness.queue.sent_messages.clear()
            # Each id reaches two workers, as it may on SQS.
            batches = [message_ids[::2], message_ids[1::2], message_ids[::-1]]
            retry_ids = set().union(*workers.map(lambda batch: harness.deliver_messages(*batch), batches))
    assert (count_run_states(harness), harness.target.call_count) == ({"SUCCEEDED": 60}, 60)
    assert gauge.peak_count <= 5


def test_waiting_run_has_reason_and_ignores_queue_timeout(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 2, 1, **ASYNC)
    harness.run_until("09:20")
    [waiting] = harness.admin.list_all("/runs", state="QUEUED")
    assert waiting["reason"]["message"] == "Waiting for a permit of the connection 'erp', which takes 1 at once."
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert count_run_states(harness) == {"SUCCEEDED": 1, "RUNNING": 1}


def test_lowered_limit_drains_runs_and_removed_limit_starts_all(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 8, 3, **ASYNC)
    harness.run_until("08:56:10")
    harness.admin.patch("/connections/erp", {"maxConcurrency": 1})
    for call_index, expected_count in enumerate([2, 1, 1]):
        harness.send_callback("succeeded", call_index=call_index)
        harness.drain_queue()
        assert count_run_states(harness)["RUNNING"] == expected_count
    harness.admin.patch("/connections/erp", {"maxConcurrency": None})
    harness.run_until("08:57:30")
    assert count_run_states(harness) == {"SUCCEEDED": 3, "RUNNING": 5}


def test_new_limit_counts_running_attempts(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 3, None, **ASYNC)
    harness.create_job("56 8 * * *", name="elsewhere", **ASYNC)
    create_connection_job(harness, "job", "57 8 * * *", **ASYNC)
    harness.run_until("08:56:10")
    for _ in range(2):
        harness.admin.patch("/connections/erp", {"maxConcurrency": 2})
    harness.run_until("08:57:10")
    for name, end_time, expected in ("job 0", "08:58:30", "QUEUED"), ("job 1", "09:00:30", "RUNNING"):
        harness.admin.post(f"/runs/{harness.list_runs(name)[0]['id']}/cancel")
        harness.run_until(end_time)
        assert harness.list_runs()[0]["state"] == expected


def test_attempt_started_before_limit_wakes_waiters_on_completion(harness):
    create_limited_jobs(harness, 1, None, **ASYNC)
    create_connection_job(harness, "job", "57 8 * * *")
    harness.run_until("08:56:10")
    harness.admin.patch("/connections/erp", {"maxConcurrency": 1})
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:57", "QUEUED", "waiting")]
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert harness.get_history() == [("08:57", "SUCCEEDED")]


def test_limit_set_during_start_does_not_lose_attempt(harness):
    create_limited_jobs(harness, 1, None)
    harness.store.run_after_write(
        '"state":"RUNNING"', lambda: harness.admin.patch("/connections/erp", {"maxConcurrency": 1})
    )
    harness.run_until("08:56:01", ticks=False)
    assert (harness.get_history("job 0"), harness.target.call_count) == ([("08:56", "SUCCEEDED")], 1)


def test_retrying_runs_hold_no_permit_and_block_no_waiter(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 20, 1, retryPolicy={"maxAttempts": 2, "startRetryDuration": "1h"})
    harness.target.default_response = 503
    harness.run_until("08:56:01", ticks=False)
    assert count_run_states(harness) == {"RETRYING": 20}


def test_run_waiting_for_permit_starts_before_next_queued_slot(harness):
    create_limited_jobs(harness, 1, 1, **ASYNC)
    create_connection_job(harness, "job", "57,58 8 * * *", onlyOneInstance=True, onOverlap="queue")
    harness.run_until("08:58:10")
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert harness.get_history() == [("08:57", "SUCCEEDED"), ("08:58", "SUCCEEDED")]


def test_lost_and_cancelled_runs_release_permits(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 3, 1, **ASYNC)
    harness.target.enqueue_responses(SimulatedCrashError())
    harness.run_until("08:58:30")
    [running] = harness.admin.list_all("/runs", state="RUNNING")
    harness.admin.post(f"/runs/{running['id']}/cancel")
    harness.drain_queue()
    assert count_run_states(harness) == {"FAILED": 1, "CANCELLED": 1, "RUNNING": 1}


def test_crash_at_any_step_leaks_no_permit_and_repeats_no_call(sqlite_harness):
    harness = sqlite_harness
    create_limited_jobs(harness, 2, 1, "0 * * * *")
    for call_count in count():
        slot = parse_time("09:00") + call_count * 60 * MINUTE
        harness.set_time(slot - MINUTE)
        harness.run_tick()
        harness.set_time(slot)
        has_crashed = harness.run_with_crash(harness.drain_queue, after_calls=call_count)
        harness.run_until(slot + 2.5 * MINUTE)
        if not has_crashed:
            break
    runs = sorted(
        harness.admin.list_all("/runs"), key=lambda run: (parse_time(run["startTime"]), parse_time(run["endTime"]))
    )
    assert call_count > 20
    assert len(runs) == 2 * (call_count + 1)
    assert {attempt["outcome"] for run in runs for attempt in run["attempts"]} == {"succeeded", "lost"}
    assert all(parse_time(earlier["endTime"]) <= parse_time(later["startTime"]) for earlier, later in pairwise(runs))
    assert len(set(harness.target.attempts)) == harness.target.call_count
