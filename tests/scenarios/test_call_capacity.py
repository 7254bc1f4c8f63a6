"""Tests that an unresponsive destination uses only part of a worker's concurrent calls."""

import asyncio
from collections import Counter
from urllib.parse import urlsplit

import pytest

from chalicelib.engine.execution.worker import Worker
from tests.support.polling import wait_until_async

CALL_LIMIT = 8


@pytest.fixture
def harness(sqlite_harness):
    sqlite_harness.set_limits(max_concurrent_calls=CALL_LIMIT)
    for name in "slow", "other":
        sqlite_harness.create_job(name=name, httpTarget={"url": f"https://{name}.example/hook"})
    return sqlite_harness


def request_runs(harness, name, run_count):
    return [harness.admin.post(f"/jobs/{name}/run")["id"] for _ in range(run_count)]


def count_calls(harness):
    return Counter(urlsplit(request.url).hostname for request in harness.target.requests)


def block_slow_destination(harness):
    """Block responses from `slow.example`, and return the event that releases them."""
    response_event = asyncio.Event()

    async def handle_request(request):
        if "slow" in request.url:
            await response_event.wait()
        return 200

    harness.target.default_response = handle_request
    return response_event


def test_slow_destination_delays_no_other_call_and_no_script(harness):
    harness.create_job(name="script", scriptTarget={"environment": "local", "command": "true"})
    slow_ids = request_runs(harness, "slow", 20)
    other_ids = request_runs(harness, "other", 1) + request_runs(harness, "script", 1)

    async def run_worker():
        response_event = block_slow_destination(harness)
        async with Worker.open(harness.runtime) as worker, asyncio.timeout(20):
            assert await worker.process_messages(slow_ids) == await worker.process_messages(other_ids) == set()
            await wait_until_async(
                lambda: harness.tasks.launched and harness.get_history("other") == [("08:55", "SUCCEEDED")]
            )
            assert count_calls(harness) == {"slow.example": CALL_LIMIT * 3 // 4, "other.example": 1}
            await worker.process_messages(slow_ids)  # The tick resends the messages of waiting runs.
            response_event.set()
            await wait_until_async(lambda: count_calls(harness)["slow.example"] == len(slow_ids))

    asyncio.run(run_worker())
    harness.run_until_idle()
    assert harness.get_history("slow") == [("08:55", "SUCCEEDED")] * len(slow_ids)
    assert count_calls(harness)["slow.example"] == len(slow_ids)


def test_exiting_worker_requeues_deferred_runs(harness):
    run_ids = request_runs(harness, "slow", CALL_LIMIT)
    harness.queue.sent_messages.clear()

    async def answer_after_return(_):
        await wait_until_async(lambda: harness.queue.sent_messages)
        return 200

    harness.target.default_response = answer_after_return

    assert harness.deliver_messages(*run_ids) == set()

    called_ids, returned_ids = (
        harness.target.get_header_values("Slotwise-Run-Id"),
        [message.id for message in harness.queue.sent_messages],
    )
    assert len(returned_ids) == CALL_LIMIT // 4
    assert sorted(called_ids + returned_ids) == sorted(run_ids)
