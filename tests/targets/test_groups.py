"""Tests group execution. An `async` member simulates long work, because it runs until the test sends the callback."""

from collections import Counter
from datetime import timedelta
from itertools import count

import pytest

from chalicelib.engine.steps.state_machine import advance_run
from chalicelib.ports.http import HttpResponse
from chalicelib.ports.store import MAX_TRANSACTION_ITEMS, Put
from chalicelib.services.jobs import dependencies
from tests.alerts.smtp_connections import create_smtp_connection, list_subjects
from tests.support.smtp_server import run_smtp_server
from tests.targets.group_builders import build_group, create_http_jobs, get_cell_states, list_called_jobs
from tests.targets.script_builders import (
    build_shell,
    build_wait_loop,
    fetch_outcome,
    get_log,
    get_outcome,
    start_run,
    wait_for_log,
)

ASYNC_FIELDS = {"async": True}


def set_failing_jobs(harness, *names):
    harness.target.default_response = lambda request: HttpResponse(
        400 if request.headers["Slotwise-Job"] in names else 200
    )


def test_steps_advance_without_tick_and_paused_member_runs(harness):
    create_http_jobs(harness.admin, "a", "b")
    create_http_jobs(harness.admin, "paused", paused=True, schedule="0 0 * * *")
    harness.create_job(name="inner", **build_group(["b"]))
    harness.create_job("56 8 * * *", **build_group(["a"], [], ["inner"], ["paused"]))
    harness.run_until("08:56")

    [run], [cell] = harness.list_runs(), harness.list_runs("paused")
    assert (run["state"], run["endTime"], list_called_jobs(harness)) == (
        "SUCCEEDED",
        run["scheduledTime"],
        ["a", "b", "paused"],
    )
    assert (cell["trigger"], cell["parent"], cell["scheduledTime"]) == ("parent", run["id"], run["scheduledTime"])


def test_cell_failure_lets_siblings_finish_and_skips_later_steps(harness):
    harness.configure_environment()
    create_http_jobs(harness.admin, "bad", "later")
    create_http_jobs(harness.admin, "slow", **ASYNC_FIELDS)
    harness.create_job(**build_group(["bad", "slow"], ["later", build_shell("true")]))
    set_failing_jobs(harness, "bad")
    run_id = start_run(harness)
    assert get_cell_states(harness, run_id) == [["FAILED", "RUNNING"], [None, None]]
    harness.send_callback("succeeded", call_index=list_called_jobs(harness).index("slow"))
    harness.drain_queue()

    assert get_cell_states(harness, run_id) == [["FAILED", "SUCCEEDED"], ["SKIPPED", "SKIPPED"]]
    assert harness.list_runs()[0]["reason"]["message"] == "In step 1, 'bad' ended as FAILED (http-status)."
    assert harness.get_history("later") == [("08:55", "SKIPPED", "step-skipped")]


@pytest.mark.parametrize(
    ("stop_method", "expected_outcome"), [("cancel", ("CANCELLED", "cancelled")), ("wait", ("FAILED", "timeout"))]
)
def test_cancel_or_timeout_propagates_to_nested_cells(sqlite_harness, tmp_path, stop_method, expected_outcome):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "slow", "later", **ASYNC_FIELDS)
    harness.create_job(
        name="inner",
        **build_group([build_shell(f"echo ready; {build_wait_loop(tmp_path / 'never')}"), "slow"], ["later"]),
    )
    harness.create_job(**build_group(["inner"], ["later"]), responseTimeOut="1m")
    run_id, [inner] = start_run(harness), harness.list_runs("inner")
    wait_for_log(harness, inner["steps"][0][0]["runId"], "ready")
    if stop_method == "cancel":
        harness.admin.post(f"/runs/{run_id}/cancel")
    else:
        harness.run_until("08:56:20")
    harness.run_until_idle()

    assert fetch_outcome(harness, run_id) == expected_outcome
    assert get_cell_states(harness, run_id) == [["CANCELLED"], ["SKIPPED"]]
    assert get_cell_states(harness, inner["id"]) == [["CANCELLED", "CANCELLED"], ["SKIPPED"]]


def test_cancelled_group_ends_after_cell_call_returns(sqlite_harness):
    harness, observed_states = sqlite_harness, []
    create_http_jobs(harness.admin, "call")
    harness.create_job(**build_group(["call"]))
    run_id = harness.admin.post("/jobs/job/run")["id"]

    def cancel_during_call(_):
        harness.admin.post(f"/runs/{run_id}/cancel")
        advance_run(harness.runtime, run_id)
        advance_run(harness.runtime, run_id)
        observed_states.extend([fetch_outcome(harness, run_id)[0], harness.list_runs("call")[0]["state"]])
        return 200

    harness.target.enqueue_responses(cancel_during_call)
    harness.drain_queue()
    assert (observed_states, fetch_outcome(harness, run_id)) == (["RUNNING", "CANCELLED"], ("CANCELLED", "cancelled"))


def test_group_with_too_many_transitive_jobs_is_rejected(sqlite_harness, monkeypatch):
    monkeypatch.setattr(dependencies, "_MAX_DESCENDANT_COUNT", 2)
    create_http_jobs(sqlite_harness.admin, "a", "b")
    sqlite_harness.create_job(name="inner", **build_group(["a", "b"]))
    assert (
        "runs 3 jobs"
        in sqlite_harness.admin.post("/jobs", {"name": "job", **build_group(["inner"])}, status=400)["detail"]
    )


def test_cancelled_cell_is_not_retried(sqlite_harness):
    create_http_jobs(sqlite_harness.admin, "slow", **ASYNC_FIELDS)
    sqlite_harness.create_job(**build_group(["slow"]), retryPolicy={"maxAttempts": 3})
    run_id = start_run(sqlite_harness)
    sqlite_harness.admin.post(f"/runs/{sqlite_harness.list_runs('slow')[0]['id']}/cancel")
    sqlite_harness.drain_queue()
    assert fetch_outcome(sqlite_harness, run_id) == ("FAILED", "cell-failed")


def test_cell_waits_for_running_member_then_starts_immediately(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "slow", onlyOneInstance=True, **ASYNC_FIELDS)
    harness.create_job(**build_group(["slow", "slow"]))
    start_run(harness, "slow")
    run_id = start_run(harness)
    harness.run_until("09:30")
    for expected_call_count in 1, 2, 3:
        assert harness.target.call_count == expected_call_count
        harness.send_callback("succeeded")
        harness.drain_queue()
    assert fetch_outcome(harness, run_id) == ("SUCCEEDED", None)


def test_cell_waits_for_running_member_even_if_overlap_is_allowed(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "slow", onlyOneInstance=False, **ASYNC_FIELDS)
    harness.create_job(**build_group(["slow"]))
    start_run(harness, "slow")
    run_id = start_run(harness)
    harness.run_until("09:30")
    for expected_call_count in 1, 2:
        assert harness.target.call_count == expected_call_count
        harness.send_callback("succeeded")
        harness.drain_queue()
    assert fetch_outcome(harness, run_id) == ("SUCCEEDED", None)


def test_inline_cells_run_as_group_and_are_excluded_from_history(sqlite_harness):
    with run_smtp_server("plain") as server:
        mail = {
            "to": ["ops@example.com"],
            "subject": "Done",
            "connection": create_smtp_connection(sqlite_harness, server),
        }
        sqlite_harness.create_job(**build_group([build_shell("echo $SLOTWISE_JOB")], [{"emailTarget": mail}]))
        run = sqlite_harness.run_job()
    cell_run_id = run["steps"][0][0]["runId"]
    assert (list_subjects(server), get_log(sqlite_harness, cell_run_id)["text"]) == (["Done"], "job\n")
    assert (
        [listed_run["id"] for listed_run in sqlite_harness.list_runs()]
        == [run["id"]]
        == [sqlite_harness.get_job()["lastAttempt"]["runId"]]
    )
    sqlite_harness.admin.post(f"/runs/{cell_run_id}/rerun", status=409)


def test_attempt_pins_steps_but_uses_current_member_definitions(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "slow", **ASYNC_FIELDS)
    create_http_jobs(harness.admin, "later", "new")
    harness.create_job(**build_group(["slow"], ["later"]))
    run_id = start_run(harness)
    harness.admin.patch("/jobs/job", build_group(["new"], ["slow"], ["later"]))
    harness.admin.patch("/jobs/later", {"httpTarget": {"method": "PUT"}})
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert (fetch_outcome(harness, run_id), list_called_jobs(harness)) == (("SUCCEEDED", None), ["slow", "later"])
    assert harness.target.requests[-1].method == "PUT"


def test_deleting_a_group_stops_it_before_its_next_step(sqlite_harness):
    create_http_jobs(sqlite_harness.admin, "slow", "later", **ASYNC_FIELDS)
    sqlite_harness.create_job(**build_group(["slow"], ["later"]))
    run_id = start_run(sqlite_harness)
    sqlite_harness.admin.delete("/jobs/job")
    sqlite_harness.send_callback("succeeded")
    sqlite_harness.drain_queue()
    assert (fetch_outcome(sqlite_harness, run_id), list_called_jobs(sqlite_harness)) == (
        ("CANCELLED", "deleted"),
        ["slow"],
    )


def test_retries_and_reruns_resume_from_failed_step(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "first", "good", "bad", "last")
    harness.create_job(**build_group(["first"], ["good", "bad"], ["last"]), retryPolicy={"maxAttempts": 2})
    set_failing_jobs(harness, "bad")
    run_id = start_run(harness)
    harness.run_until("08:56")
    assert Counter(list_called_jobs(harness)) == {"first": 1, "good": 1, "bad": 2}

    set_failing_jobs(harness)
    rerun_id = harness.admin.post(f"/runs/{run_id}/rerun", {"fromFailedStep": True})["id"]
    harness.drain_queue()
    assert Counter(list_called_jobs(harness)) == {"first": 1, "good": 1, "bad": 3, "last": 1}
    assert get_cell_states(harness, rerun_id) == [["SUCCEEDED"], ["SUCCEEDED", "SUCCEEDED"], ["SUCCEEDED"]]
    harness.admin.post(f"/runs/{rerun_id}/rerun", {"fromFailedStep": True}, status=400, field="fromFailedStep")
    harness.admin.post(f"/runs/{run_id}/rerun")
    harness.drain_queue()
    assert Counter(list_called_jobs(harness)) == {"first": 2, "good": 2, "bad": 4, "last": 2}


def test_rerun_cancelled_at_start_preserves_succeeded_cells(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "first", "bad")
    harness.create_job(**build_group(["first"], ["bad"]))
    set_failing_jobs(harness, "bad")
    cancelled_run_id = harness.admin.post(f"/runs/{start_run(harness)}/rerun", {"fromFailedStep": True})["id"]
    harness.store.run_after_write('"state":"RUNNING"', lambda: harness.admin.post(f"/runs/{cancelled_run_id}/cancel"))
    harness.drain_queue()
    assert fetch_outcome(harness, cancelled_run_id) == ("CANCELLED", "cancelled")
    harness.admin.post(f"/runs/{cancelled_run_id}/rerun", {"fromFailedStep": True})
    harness.drain_queue()
    assert list_called_jobs(harness) == ["first", "bad", "bad"]


def test_group_failure_alerts_once_and_members_do_not_alert(sqlite_harness):
    harness = sqlite_harness
    with run_smtp_server("plain") as server:
        alert = {"emails": ["ops@example.com"], "connection": create_smtp_connection(harness, server)}
        create_http_jobs(harness.admin, "member", alert=alert)
        harness.create_job("* * * * *", "nightly", **build_group(["member"]), alert=alert)
        set_failing_jobs(harness, "member")
        harness.run_until("08:57:30")
        set_failing_jobs(harness)
        harness.run_until("08:58:30")
    assert ["nightly" in subject for subject in list_subjects(server)] == [True, True]
    assert "'member' ended as FAILED" in server.messages[0].get_content()


def test_member_with_empty_target_fails_group(sqlite_harness):
    harness = sqlite_harness
    harness.create_job(name="member", **build_shell("true"))
    harness.create_job("0 9 * * *", **build_group(["member"]))
    harness.admin.patch("/jobs/member", build_shell(""))
    assert "nothing to do" in harness.admin.post("/jobs/job/run", status=400)["detail"]
    harness.run_until("09:01")
    assert harness.get_history() == [("09:00", "FAILED", "start-failed")]


def test_crash_at_any_step_resumes_without_duplicate_cell_runs(sqlite_harness):
    harness = sqlite_harness
    create_http_jobs(harness.admin, "a", "b", "c", retryPolicy={"maxAttempts": 2})
    harness.create_job(name="inner", **build_group(["b"]))
    harness.create_job(**build_group(["a", "inner"], ["c"]))
    for call_count in count():
        harness.target.requests.clear()
        run_id = harness.admin.post("/jobs/job/run")["id"]
        has_crashed = harness.run_with_crash(harness.drain_queue, after_calls=call_count)
        for _ in range(5):
            if fetch_outcome(harness, run_id)[0] == "SUCCEEDED":
                break
            harness.run_until(harness.clock.now() + timedelta(minutes=1))
        assert fetch_outcome(harness, run_id) == ("SUCCEEDED", None), call_count
        # A call that the crash interrupted is repeated, but as the next attempt of the same run.
        assert len(set(harness.target.attempts)) == harness.target.call_count, call_count
        assert (len(set(harness.target.get_header_values("Slotwise-Run-Id"))), list_called_jobs(harness)[-1]) == (
            3,
            "c",
        ), call_count
        if not has_crashed:
            break
    assert call_count > 50


def test_largest_group_fits_dynamodb_item_and_transaction_limits(sqlite_harness):
    harness, sizes, write = sqlite_harness, [], sqlite_harness.store.write

    def record_write_sizes(transactions):
        sizes.extend(
            [len(operation.item.body.encode()) for operation in transaction if isinstance(operation, Put)]
            for transaction in transactions
        )
        return write(transactions)

    names = [f"{index:080}" for index in range(1000)]
    create_http_jobs(harness.admin, *names)
    harness.store.write = record_write_sizes
    steps = [names[offset : offset + 20] for offset in range(0, 1000, 20)]
    harness.create_job("56 8 * * *", **build_group(*steps))
    set_failing_jobs(harness, names[-1])
    harness.run_until("08:56")
    harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/rerun", {"fromFailedStep": True})
    harness.drain_queue()

    run = harness.list_runs()[1]
    assert get_outcome(run) == ("FAILED", "cell-failed")
    assert Counter(cell["state"] for step in run["steps"] for cell in step) == {"SUCCEEDED": 999, "FAILED": 1}
    assert harness.target.call_count == 1001
    assert max(size for transaction in sizes for size in transaction) < 350_000
    assert max(map(len, sizes)) <= MAX_TRANSACTION_ITEMS
    assert max(map(sum, sizes)) < 4_000_000
    for oversized_steps, field in [
        ([*steps, names[:1]], "flowGroupTarget.steps"),
        ([names[:21]], "flowGroupTarget.steps.0"),
    ]:
        harness.admin.patch("/jobs/job", build_group(*oversized_steps), status=400, field=field)
