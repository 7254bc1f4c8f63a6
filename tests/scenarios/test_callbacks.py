import pytest

from tests.support.fakes import SimulatedCrashError


def start_async_run(harness, **fields):
    harness.create_job("56 8 * * *", **{"async": True, "asyncTimeOut": "5m"} | fields)
    harness.run_until("08:56:02")


def run_tick_at(harness, time):
    harness.set_time(time)
    harness.run_tick()
    return harness.get_history()


def test_async_run_stays_running_until_callback(harness):
    harness.target.enqueue_responses(202)
    start_async_run(harness)
    [run] = harness.list_runs()
    assert harness.target.get_header_values("Slotwise-Callback-Url") == [
        f"https://slotwise.example/v1/runs/{run['id']}/callback"
    ]
    assert run_tick_at(harness, "09:00") == [("08:56", "RUNNING")]  # No worker holds the run, so no lease can expire.
    assert harness.send_callback("succeeded", message="12 rows") == {"state": "SUCCEEDED"}
    [attempt] = harness.list_runs()[0]["attempts"]
    assert (attempt["status"], attempt["output"], attempt["outcome"]) == (202, "12 rows", "succeeded")


@pytest.mark.parametrize(
    ("outcome", "status", "expected"),
    [
        ("succeeded", 202, ("SUCCEEDED",)),
        ("succeeded", 500, ("SUCCEEDED",)),
        ("failed", 202, ("FAILED", "reported-failure")),
        ("working", 202, ("RUNNING",)),
        ("working", 500, ("FAILED", "http-status")),
    ],
)
def test_callback_can_precede_http_response(harness, outcome, status, expected):
    harness.target.enqueue_responses(lambda _: harness.send_callback(outcome) and status)
    start_async_run(harness)
    assert harness.get_history() == [("08:56", *expected)]


def test_repeated_callback_is_idempotent_and_conflicting_callback_is_rejected(harness):
    start_async_run(harness)
    harness.send_callback("succeeded", message="first")
    runs_before = harness.list_runs()
    harness.set_time("08:57")
    assert harness.send_callback("succeeded", message="second") == {"state": "SUCCEEDED"}
    harness.send_callback("failed", status=409)
    assert harness.list_runs() == runs_before


def test_token_of_earlier_attempt_cannot_end_next_attempt(harness):
    start_async_run(harness, retryPolicy={"maxAttempts": 2})
    assert harness.send_callback("failed") == {"state": "RETRYING"}
    harness.run_until("08:56:15")
    harness.send_callback("succeeded", call_index=0, status=409)
    assert harness.send_callback("failed", call_index=0) == {"state": "RUNNING"}
    assert harness.send_callback("succeeded", call_index=1) == {"state": "SUCCEEDED"}


def test_callback_rejects_api_token(harness):
    start_async_run(harness)
    harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/callback", {"outcome": "succeeded"}, status=401)
    assert harness.get_history() == [("08:56", "RUNNING")]


def test_working_callback_restarts_async_timeout(harness):
    start_async_run(harness)
    harness.set_time("09:00")
    harness.send_callback("working")
    assert run_tick_at(harness, "09:05") == [("08:56", "RUNNING")]
    assert run_tick_at(harness, "09:05:01") == [("08:56", "FAILED", "async-timeout")]
    harness.send_callback("succeeded", status=409)


def test_callback_before_timeout_write_wins(harness):
    start_async_run(harness)
    harness.store.run_before_write("async-timeout", lambda: harness.send_callback("succeeded"))
    assert run_tick_at(harness, "09:02") == [("08:56", "SUCCEEDED")]


def test_callback_completes_run_after_worker_crash(harness):
    harness.target.enqueue_responses(SimulatedCrashError())
    start_async_run(harness)
    harness.send_callback("succeeded")
    assert run_tick_at(harness, "09:00") == [("08:56", "SUCCEEDED")]


def test_cancelled_run_rejects_callback(harness):
    start_async_run(harness)
    harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/cancel")
    harness.send_callback("succeeded", status=409)
    assert harness.get_history() == [("08:56", "CANCELLED", "cancelled")]
