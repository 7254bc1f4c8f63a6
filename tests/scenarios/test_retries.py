from datetime import timedelta
from itertools import pairwise

import pytest

from chalicelib.ports.http import HttpCallError, HttpResponse, HttpTimeoutError
from tests.support.harness import format_time, parse_time


def test_retries_back_off_and_share_idempotency_key(harness):
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 4, "maxRetryDuration": "25s"})
    harness.target.default_response = 503
    harness.run_until("08:58")
    [run] = harness.list_runs()
    assert harness.get_history() == [("08:56", "FAILED", "http-status")]
    assert [attempt["status"] for attempt in run["attempts"]] == [503] * 4
    assert harness.target.get_header_values("Slotwise-Attempt") == ["1", "2", "3", "4"]
    assert harness.target.get_header_values("Idempotency-Key") == [run["id"]] * 4
    delays = [(later - earlier).total_seconds() for earlier, later in pairwise(harness.target.call_times)]
    assert all(0.8 * max_delay <= delay <= max_delay for delay, max_delay in zip(delays, [10, 20, 25], strict=True))


@pytest.mark.parametrize(
    ("response", "code", "attempt_count"),
    [
        (408, "http-status", 2),
        (429, "http-status", 2),
        (500, "http-status", 2),
        (HttpCallError("refused"), "network-error", 2),
        (HttpTimeoutError("no answer"), "timeout", 2),
        (302, "http-status", 1),
        (404, "http-status", 1),
        (ValueError("a bug"), "internal-error", 1),
    ],
    ids=repr,
)
def test_only_transient_failures_are_retried(sqlite_harness, response, code, attempt_count):
    sqlite_harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 2})
    sqlite_harness.target.default_response = response
    sqlite_harness.run_until("08:58")
    assert (sqlite_harness.get_history(), sqlite_harness.target.call_count) == (
        [("08:56", "FAILED", code)],
        attempt_count,
    )


def test_timed_out_call_is_not_retried_by_default(harness):
    harness.create_job("56 8 * * *", responseTimeOut="5s")
    harness.target.enqueue_responses(HttpTimeoutError("no answer"))
    harness.run_until("08:58")
    assert [request.timeout_seconds for request in harness.target.requests] == [5]
    assert harness.get_history() == [("08:56", "FAILED", "timeout")]


@pytest.mark.parametrize("header", ["3600", "Mon, 07 Jan 2030 09:56:00 GMT"])
def test_retry_after_is_exact_beyond_max_queue_delay(harness, header):
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 2, "maxRetryDuration": "1m"})
    harness.target.enqueue_responses(HttpResponse(429, retry_after=header))
    harness.run_until("08:57")
    [run] = harness.list_runs()
    assert run["nextAttemptTime"] == format_time("09:56")
    harness.deliver_messages(run["id"])  # An unexpected message must not start the retry early.
    harness.set_time("09:53")
    harness.run_until("09:57")
    assert harness.target.call_times == [parse_time("08:56"), parse_time("09:56")]


def start_retrying_run(harness, **fields):
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 3}, **fields)
    harness.target.enqueue_responses(503)
    harness.run_until("08:56:02")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda harness: harness.admin.post("/jobs/job/pause"), ("CANCELLED", "paused")),
        (lambda harness: harness.admin.delete("/jobs/job"), ("CANCELLED", "deleted")),
        (
            lambda harness: harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/cancel"),
            ("CANCELLED", "cancelled"),
        ),
        (
            lambda harness: harness.admin.patch("/jobs/job", {"retryPolicy": {"maxAttempts": 1}}),
            ("FAILED", "http-status"),
        ),
    ],
    ids=["pause", "delete", "cancel", "fewer attempts"],
)
def test_invalidated_retry_never_starts(harness, change, expected):
    start_retrying_run(harness)
    change(harness)
    harness.run_until("08:57")
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", *expected)], 1)


def test_retry_survives_schedule_change(harness):
    start_retrying_run(harness)
    harness.admin.patch("/jobs/job", {"schedule": "0 12 * * *"})
    harness.run_until("08:57")
    assert harness.get_history() == [("08:56", "SUCCEEDED")]


@pytest.mark.parametrize("window_end", ["08:56:05", "08:56:15"], ids=["before it is due", "before a worker takes it"])
def test_run_fails_instead_of_retrying_after_window_closes(harness, window_end):
    start_retrying_run(harness, startNoLaterTime=format_time(window_end))
    harness.set_time("08:56:16")
    harness.drain_queue()
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", "FAILED", "http-status")], 1)
    assert harness.get_job()["failing"]


def test_retry_survives_lost_message(harness):
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 2})
    harness.target.enqueue_responses(503)
    harness.queue.drop_next_send()
    harness.run_until("08:58")
    assert harness.get_history() == [("08:56", "SUCCEEDED")]
    assert harness.target.call_times[1] - harness.target.call_times[0] == timedelta(seconds=80)
