"""Tests a worker that has prefetched the 08:56 run, prepared its call, and is waiting for the slot."""

import asyncio
import threading

import pytest

from chalicelib.domain.security.signing import SigningKey
from chalicelib.engine.execution.worker import Worker
from chalicelib.wiring.server import prefetch_policy
from chalicelib.wiring.server.queue_consumer import consume_queue
from chalicelib.wiring.server.sqlite_consumer import SQLITE_CONSUMER_OPTIONS, SqliteConsumer
from tests.support.harness import TARGET_URL, parse_time
from tests.support.polling import wait_until_async

SINGLE_SUCCESS = [("08:56", "SUCCEEDED")]


@pytest.fixture
def harness(sqlite_harness):
    return sqlite_harness


def run_with_change_after_prefetch(harness, change):
    """Call `change` between the prefetch and the slot, and return the single request that is sent."""

    async def run_worker():
        async with Worker.open(harness.runtime) as worker:
            batch = await worker.prefetch_batch([harness.queue.sent_messages[0].id])
            assert batch.is_due_after(harness.clock.now())
            change()
            await worker.process_batch(batch)

    harness.set_time("08:55:54")
    asyncio.run(run_worker())
    assert (harness.get_history(), harness.target.call_times, harness.target.get_header_values("Slotwise-Attempt")) == (
        SINGLE_SUCCESS,
        [parse_time("08:56")],
        ["1"],
    )
    return harness.target.requests[0]


def test_edit_after_prefetch_is_applied(harness):
    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "headers": {"X-Team": "old"}, "body": "old"})
    edit = {"httpTarget": {"headers": {"X-Team": "new"}, "body": "new"}}
    request = run_with_change_after_prefetch(harness, lambda: harness.admin.patch("/jobs/job", edit))
    assert (request.headers["X-Team"], request.body) == ("new", b"new")


def test_signing_key_rotated_after_prefetch_is_used(harness):
    harness.create_job("56 8 * * *")
    request = run_with_change_after_prefetch(
        harness, lambda: harness.admin.post("/jobs/job/signing-key", {"keepOldFor": 0})
    )
    key = SigningKey(key=harness.admin.get("/jobs/job/signing-key")["key"])
    assert key.build_headers(harness.list_runs()[0]["id"], b"", parse_time("08:56")).items() <= request.headers.items()


@pytest.mark.parametrize(("send_time", "signature_time"), [("08:56:10", "08:56:00"), ("08:56:11", "08:56:11")])
def test_late_call_gets_new_signature(harness, send_time, signature_time):
    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "body": {"a": "é"}})
    harness.set_time(send_time)
    harness.run_until("08:56:12", ticks=False)
    key, [request] = SigningKey(key=harness.admin.get("/jobs/job/signing-key")["key"]), harness.target.requests
    assert (
        key.build_headers(harness.list_runs()[0]["id"], request.body, parse_time(signature_time)).items()
        <= request.headers.items()
    )


def test_connection_secret_changed_after_prefetch_is_used(harness):
    harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": "old-secret"})
    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "connection": "api"})
    request = run_with_change_after_prefetch(
        harness, lambda: harness.admin.patch("/connections/api", {"secret": "new-secret"})
    )
    assert request.headers["Authorization"] == "Bearer new-secret"


def test_public_url_changed_after_prefetch_is_used(harness):
    harness.create_job("56 8 * * *", **{"async": True})
    harness.target.enqueue_responses(lambda _: harness.send_callback("succeeded") and 200)
    request = run_with_change_after_prefetch(
        harness, lambda: harness.admin.patch("/settings", {"publicUrl": "https://moved.example"})
    )
    assert request.headers["Slotwise-Callback-Url"].startswith("https://moved.example/")


def test_success_after_prefetch_updates_last_success(harness):
    async def run_worker():
        async with Worker.open(harness.runtime) as worker:
            batch = await worker.prefetch_batch([harness.queue.sent_messages[0].id])
            await worker.process_messages([harness.admin.post("/jobs/job/run")["id"]])
            await wait_until_async(lambda: harness.list_runs()[0]["state"] == "SUCCEEDED")
            await worker.process_batch(batch)

    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "body": "{{slotwise.lastSuccess}}"})
    harness.set_time("08:55:54")
    asyncio.run(run_worker())
    assert [request.body for request in harness.target.requests] == [b"", b"2030-01-07T08:55:54Z"]


class WorkerLoop:
    """The worker loop of `serve`, on a clock that never reaches the slot."""

    def __init__(self, harness):
        self.wait_count = 0
        self._harness, self._stop_event = harness, asyncio.Event()

    async def __aenter__(self):
        self._harness.clock.sleep_until = self._sleep_until
        consumer = SqliteConsumer(self._harness.backend.runtime.queue, self._harness.clock, memory_bytes=1024**3)
        self._consumer_task = asyncio.create_task(
            consume_queue(self._harness.runtime, consumer, SQLITE_CONSUMER_OPTIONS, self._stop_event)
        )
        return self

    async def __aexit__(self, *_):
        self._stop_event.set()
        await asyncio.wait_for(self._consumer_task, 20)
        del self._harness.clock.sleep_until

    async def _sleep_until(self, instant):
        if instant > self._harness.clock.now():
            self.wait_count += 1
            await asyncio.Future()


def test_stopped_worker_requeues_prefetched_run_without_attempt(harness):
    async def stop_while_waiting():
        async with WorkerLoop(harness) as loop:
            await wait_until_async(lambda: loop.wait_count)

    harness.create_job("56 8 * * *")
    harness.set_time("08:55:59")
    asyncio.run(stop_while_waiting())
    assert harness.target.call_count == 0
    harness.run_until("08:56:01", ticks=False)
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:56")])
    assert len(harness.list_runs()[0]["attempts"]) == 1


def test_new_worker_recovers_messages_prefetched_by_crashed_worker(harness):
    async def restart_worker():
        async with WorkerLoop(harness):
            await wait_until_async(lambda: harness.target.call_count)

    harness.create_job("56 8 * * *")
    harness.set_time("08:56")
    assert harness.backend.runtime.queue.receive(parse_time("08:56"), 1, visibility_timeout=40).ids
    asyncio.run(restart_worker())
    assert harness.get_history() == SINGLE_SUCCESS


def test_queued_claims_count_as_memory_and_leave_thread_for_starts(harness, monkeypatch):
    async def submit_claims():
        async with Worker.open(harness.runtime) as worker:
            claims = [asyncio.create_task(worker.process_messages([job["id"]])) for _ in range(8)]
            try:
                await wait_until_async(lambda: claim_calls)
                assert worker.memory_bytes
                await asyncio.wait_for(worker.process_messages([harness.admin.post("/jobs/job/run")["id"]]), 5)
                worker.stop()
            finally:
                release_event.set()
            await asyncio.gather(*claims)
            await wait_until_async(lambda: not worker.memory_bytes)

    job, claim_calls, release_event = harness.create_job("56 8 * * *"), [], threading.Event()
    monkeypatch.setattr(
        "chalicelib.engine.execution.worker.claim_slots",
        lambda *_: claim_calls.append(1) or (release_event.wait() and []),
    )
    asyncio.run(submit_claims())
    assert (harness.target.call_count, len(claim_calls)) == (1, 2)


def test_early_messages_do_not_block_due_run(harness):
    async def send_early_messages():
        async with WorkerLoop(harness) as loop, asyncio.timeout(20):
            for sent_count in range(1, 60):
                harness.queue.send(harness.queue.sent_messages[:1], harness.clock.now())
                await wait_until_async(lambda sent_count=sent_count: loop.wait_count >= sent_count)
            harness.admin.post("/jobs/job/run")
            await wait_until_async(lambda: harness.target.call_count)

    harness.create_job("56 8 * * *")
    harness.set_time("08:55:59")
    asyncio.run(send_early_messages())
    assert harness.target.call_times == [parse_time("08:55:59")]


def test_run_counts_as_memory_until_result_is_stored(harness):
    async def measure_sizes():
        async with Worker.open(harness.runtime) as worker:
            batch = await worker.prefetch_batch([harness.queue.sent_messages[0].id])
            harness.target.enqueue_responses(lambda _: setattr(harness.store, "is_down", True) or 200)
            await worker.process_batch(batch)
            await wait_until_async(lambda: harness.target.call_count and worker.memory_bytes)
            retained_bytes, harness.store.is_down = worker.memory_bytes, False
            await wait_until_async(lambda: not worker.memory_bytes)
            return batch.size_bytes, retained_bytes

    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "body": "x" * 100_000})
    harness.set_time("08:55:54")
    prefetched_bytes, retained_bytes = asyncio.run(measure_sizes())
    assert 200_000 < prefetched_bytes == retained_bytes < 220_000
    assert harness.get_history() == SINGLE_SUCCESS


def test_batch_size_includes_connection_secret_and_encoded_forms(harness):
    async def measure_batch_size():
        async with Worker.open(harness.runtime) as worker:
            return (await worker.prefetch_batch([harness.queue.sent_messages[0].id])).size_bytes

    harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": "s" * 3000})
    harness.create_job("56 8 * * *", httpTarget={"url": TARGET_URL, "connection": "api"})
    harness.set_time("08:55:54")
    assert asyncio.run(measure_batch_size()) > 8000 + 4 * 3000


def test_worker_at_memory_limit_receives_no_more_messages(harness, monkeypatch):
    async def exceed_memory_limit():
        async with WorkerLoop(harness) as loop:
            await wait_until_async(lambda: loop.wait_count)
            harness.admin.post("/jobs/job/run")
            await asyncio.sleep(0.05)

    monkeypatch.setattr(prefetch_policy, "_MAX_MEMORY_BYTES", 1)
    harness.create_job("56 8 * * *")
    harness.set_time("08:55:59")
    asyncio.run(exceed_memory_limit())
    assert harness.target.call_count == 0
    harness.run_until("08:56:01", ticks=False)
    assert harness.target.call_count == 2
