"""A hanging destination delays neither deliveries to other destinations nor a shutdown."""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from chalicelib.engine.alerts.delivery_dispatcher import MAX_CONCURRENCY_PER_DESTINATION
from chalicelib.engine.execution.worker import Worker
from chalicelib.ports.http import HttpTimeoutError
from tests.alerts.test_webhooks import create_webhook
from tests.support.polling import wait_until_async

BACKLOG_SIZE = 3 * MAX_CONCURRENCY_PER_DESTINATION


@contextmanager
def open_silent_listener():
    """Yield a socket whose connections complete in the kernel's backlog and never get a greeting."""
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG_SIZE) as listener:
        yield listener


def create_test_alerts(harness, path, count=BACKLOG_SIZE):
    return [harness.admin.post(path)["id"] for _ in range(count)]


def create_silent_mail_job(harness, listener):
    url = f"smtp+plain://127.0.0.1:{listener.getsockname()[1]}"
    harness.admin.post("/connections", {"name": "silent", "kind": "smtp", "url": url, "from": "jobs@example.com"})
    harness.create_job(name="silent", alert={"emails": ["ops@example.com"], "connection": "silent"})


async def hang_forever(request):
    await asyncio.Event().wait()


def test_hanging_destinations_delay_neither_other_mail_nor_shutdown(sqlite_harness, server):
    create_webhook(sqlite_harness)
    sqlite_harness.target.default_response = hang_forever
    sqlite_harness.create_job(alert={"emails": ["ops@example.com"]})

    async def deliver_alerts(hanging_ids, unrelated_ids):
        async with asyncio.timeout(15), Worker.open(sqlite_harness.runtime, grace_seconds=0.2) as worker:
            await worker.process_messages(hanging_ids)
            await wait_until_async(lambda: sqlite_harness.target.call_count == MAX_CONCURRENCY_PER_DESTINATION)
            await worker.process_messages(unrelated_ids)
            await wait_until_async(lambda: server.messages)

    with open_silent_listener() as listener:
        create_silent_mail_job(sqlite_harness, listener)
        webhook_ids = create_test_alerts(sqlite_harness, "/webhooks/pager/test")
        mail_ids = create_test_alerts(sqlite_harness, "/jobs/silent/test-alert")
        asyncio.run(
            deliver_alerts(mail_ids + webhook_ids, create_test_alerts(sqlite_harness, "/jobs/job/test-alert", 1))
        )

    sqlite_harness.target.default_response = 200
    sqlite_harness.set_time("08:59")
    sqlite_harness.run_tick()
    sqlite_harness.drain_queue()
    delivered = sqlite_harness.admin.list_all("/deliveries", webhook="pager", state="DELIVERED")
    assert {delivery["id"] for delivery in delivered} == set(webhook_ids)


def test_deliveries_behind_a_timeout_back_off_without_being_called(harness):
    """On AWS, this backoff bounds how long a hanging webhook occupies a Lambda invocation."""
    create_webhook(harness)
    delivery_ids = create_test_alerts(harness, "/webhooks/pager/test")
    is_timeout_reached = False

    async def simulate_timeout(request):
        await wait_until_async(lambda: is_timeout_reached)
        harness.clock.advance(seconds=15)
        return HttpTimeoutError("No answer.")

    async def deliver_alerts():
        nonlocal is_timeout_reached
        async with Worker.open(harness.runtime) as worker:
            await worker.process_messages(delivery_ids)
            await wait_until_async(lambda: harness.target.call_count == MAX_CONCURRENCY_PER_DESTINATION)
            is_timeout_reached = True

    harness.target.default_response = simulate_timeout
    asyncio.run(deliver_alerts())
    assert harness.target.call_count < BACKLOG_SIZE
    pending = harness.admin.list_all("/deliveries", state="PENDING")
    assert [delivery["attempts"][-1]["reason"]["code"] for delivery in pending] == BACKLOG_SIZE * ["timeout"]


def abandon_blocked_mail(data_directory):
    """Shut down a worker while its SMTP call blocks indefinitely. This function runs in a subprocess."""
    from threading import Event
    from types import SimpleNamespace

    from tests.support.harness import open_harness

    is_blocked = Event()

    def block_forever(smtp_server, message):
        is_blocked.set()
        Event().wait()

    async def deliver_alerts(harness):
        async with Worker.open(harness.runtime, grace_seconds=0.1) as worker:
            await worker.process_messages(create_test_alerts(harness, "/jobs/silent/test-alert", 1))
            await wait_until_async(is_blocked.is_set)

    with open_harness("sqlite", Path(data_directory)) as harness, open_silent_listener() as listener:
        create_silent_mail_job(harness, listener)
        harness.replace_ports(smtp=SimpleNamespace(send=block_forever))
        asyncio.run(deliver_alerts(harness))


def test_thread_blocked_in_smtp_does_not_prevent_process_exit(tmp_path):
    code = f"from tests.alerts.test_isolation import abandon_blocked_mail; abandon_blocked_mail({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], timeout=60, check=True)
