"""Tests leases. A worker's timers use real time, so the tests shorten the lease and advance the clock inside
the call.
"""

import asyncio
import threading
from datetime import timedelta

import pytest

from chalicelib.engine.execution.worker import Worker
from chalicelib.store import keys
from tests.support.fakes import SimulatedCrashError
from tests.support.harness import parse_time
from tests.support.polling import wait_until_async

LEASE_DURATION = timedelta(milliseconds=300)


def get_stored_run(harness):
    return harness.runtime.repository.get(keys.build_run_key(harness.target.get_header_values("Slotwise-Run-Id")[-1]))


def run_with_short_lease(harness, response, **fields):
    harness.set_limits(lease_duration=LEASE_DURATION)
    harness.create_job("56 8 * * *", **fields)
    harness.target.enqueue_responses(response)
    harness.run_until("08:56:02")


def test_attempt_of_crashed_worker_is_lost_and_not_repeated(harness):
    harness.create_job("56 8 * * *")
    harness.target.enqueue_responses(SimulatedCrashError())
    harness.run_until("08:57")
    harness.run_tick()
    assert harness.get_history() == [("08:56", "RUNNING")]
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", "FAILED", "lost")], 1)


@pytest.mark.parametrize("earlier_responses", [[], [503]], ids=["first attempt", "retry"])
def test_crash_is_detected_at_lease_expiry_and_retried(harness, earlier_responses):
    harness.set_limits(lease_duration=timedelta(seconds=5))
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 3})
    harness.target.enqueue_responses(*earlier_responses, SimulatedCrashError())
    harness.run_until("08:56:11")
    harness.set_time("08:56:16")
    harness.run_tick()
    assert harness.get_history() == [("08:56", "RETRYING", "lost")]
    harness.run_until("08:57")
    assert [attempt["outcome"] for attempt in harness.list_runs()[0]["attempts"]][-2:] == ["lost", "succeeded"]


def test_worker_with_expired_lease_cannot_complete_next_attempt(harness):
    def expire_lease_and_start_retry():
        harness.set_time("08:57:10")
        harness.run_tick()
        harness.set_time("08:57:30")
        harness.target.enqueue_responses(SimulatedCrashError())
        harness.deliver_messages(get_stored_run(harness).id)

    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 2})
    harness.store.run_before_write("SUCCEEDED", expire_lease_and_start_retry)
    harness.run_until("08:56:02")
    [run] = harness.list_runs()
    assert (run["state"], [attempt["outcome"] for attempt in run["attempts"]]) == ("RUNNING", ["lost", None])


def test_worker_suspended_past_lease_expiry_makes_no_call(harness):
    harness.create_job("56 8 * * *")
    harness.store.run_after_write("RUNNING", lambda: harness.set_time("08:57:01"))
    harness.run_until("08:56:02")
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", "FAILED", "lost")], 0)


def test_long_call_renews_lease(harness):
    async def respond_slowly(_):
        for _ in range(5):
            # Long enough to trigger a renewal, but too short to expire the lease if the worker has not yet seen the
            # previous renewal.
            harness.clock.time += LEASE_DURATION * 0.4
            await wait_until_async(lambda: get_stored_run(harness).lease == harness.clock.now() + LEASE_DURATION)
        harness.set_time(parse_time("08:56:00.8"))
        harness.run_tick()
        return 200

    run_with_short_lease(harness, respond_slowly)
    assert harness.get_history() == [("08:56", "SUCCEEDED")]


def test_call_stops_before_lease_expiry_if_store_hangs(harness):
    stopped = threading.Event()

    async def block_until_cancelled(_):
        hanging = threading.Event()
        harness.store.run_before_write("lease", lambda: (hanging.set(), stopped.wait(20)))
        harness.clock.time += LEASE_DURATION / 2
        await wait_until_async(hanging.is_set)
        harness.clock.time += LEASE_DURATION * 0.45
        try:
            await asyncio.sleep(20)
        finally:
            stopped.set()
        return 200

    run_with_short_lease(harness, block_until_cancelled)
    [run] = harness.list_runs()
    assert (run["state"], run["reason"]["code"]) == ("FAILED", "lost")
    assert "could not renew" in run["reason"]["message"]


def test_cancel_stops_call_before_releasing_lock(harness):
    events = []

    async def block_until_cancelled(request):
        harness.admin.post(f"/runs/{request.headers['Slotwise-Run-Id']}/cancel")
        events.append(harness.admin.send_request("POST", "/jobs/job/run").status)
        harness.clock.time += LEASE_DURATION / 4
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            events.append("stopped")
            raise

    run_with_short_lease(harness, block_until_cancelled, onlyOneInstance=True)
    assert (events, harness.get_history()) == ([409, "stopped"], [("08:56", "CANCELLED", "cancelled")])
    assert get_stored_run(harness).lease is None
    harness.admin.post("/jobs/job/run", status=202)


def test_response_racing_cancel_is_recorded_but_not_retried(harness):
    def cancel_and_fail(request):
        harness.admin.post(f"/runs/{request.headers['Slotwise-Run-Id']}/cancel")
        return 503

    run_with_short_lease(harness, cancel_and_fail, retryPolicy={"maxAttempts": 2})
    harness.run_until("08:57")
    [run] = harness.list_runs()
    assert (run["state"], [(attempt["outcome"], attempt["status"]) for attempt in run["attempts"]]) == (
        "CANCELLED",
        [("cancelled", 503)],
    )


def test_slow_target_does_not_delay_other_runs(harness):
    async def wait_for_quick_run(_):
        await wait_until_async(lambda: harness.get_history("quick") == [("08:56", "SUCCEEDED")])
        return 200

    harness.create_job(name="slow")
    harness.create_job("56 8 * * *", name="quick")
    harness.set_time("08:55:59")
    harness.admin.post("/jobs/slow/run")
    harness.target.enqueue_responses(wait_for_quick_run)
    harness.drain_queue()
    assert harness.get_history("slow") == [("08:55", "SUCCEEDED")]


def test_stopping_worker_requeues_waiting_runs_and_aborts_calls_after_grace_period(sqlite_harness):
    harness = sqlite_harness
    harness.set_limits(max_concurrent_calls=1)
    harness.create_job()
    first_id, second_id = (harness.admin.post("/jobs/job/run")["id"] for _ in range(2))
    harness.target.enqueue_responses(lambda _: asyncio.sleep(20))

    async def stop_worker_at_capacity():
        async with Worker.open(harness.runtime, grace_seconds=0.05) as worker:
            await worker.process_messages([first_id])
            waiting_task = asyncio.create_task(worker.process_messages([second_id]))
            await asyncio.sleep(0.1)
            worker.stop()
            return await waiting_task

    assert asyncio.run(stop_worker_at_capacity()) == set()
    assert harness.get_history() == [("08:55", "FAILED", "lost"), ("08:55", "QUEUED")]
    assert [message.id for message in harness.queue.sent_messages] == [first_id, second_id, second_id]
