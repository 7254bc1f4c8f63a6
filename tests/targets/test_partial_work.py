"""A retry repeats neither committed SQL nor a mail that was delivered."""

from unittest.mock import patch

import pytest

from chalicelib.ports.tasks import ExitReason, TaskExit
from tests.alerts.smtp_connections import create_smtp_connection
from tests.support.smtp_server import run_smtp_server
from tests.targets.data_job_builders import (
    LONG_RUNNING_QUERY,
    build_flow,
    build_node,
    build_output,
    build_sql_script,
    create_sql_connection,
)
from tests.targets.group_builders import build_group, create_http_jobs, list_called_jobs
from tests.targets.script_builders import get_outcome, run_for, start_run, wait_for_log

pytest_plugins = ["tests.support.database_servers"]

RETRIES = {"retryPolicy": {"maxAttempts": 3}}
INSERT = "INSERT INTO t VALUES (1)"
ADDRESS_A, ADDRESS_B, ADDRESS_C = "a@example.com", "b@example.com", "c@example.com"
MAIL = {"emailTarget": {"to": [ADDRESS_A, ADDRESS_B], "cc": [ADDRESS_C], "subject": "Report"}}


def get_latest_run(harness, name="job"):
    return harness.list_runs(name)[-1]


def finish_retries(harness, name="job"):
    for _ in range(10):
        open_runs = [run for run in harness.admin.list_all("/runs") if run["state"] in ("RETRYING", "RUNNING")]
        if not open_runs:
            break
        run_for(harness, seconds=40)
        harness.run_until_idle()
    return get_latest_run(harness, name)


@pytest.fixture
def mail_server(sqlite_harness):
    with run_smtp_server("plain") as server:
        sqlite_harness.admin.patch("/settings", {"mailConnection": create_smtp_connection(sqlite_harness, server)})
        yield server


@pytest.mark.parametrize("name", ["job", "outer"])
def test_partly_committed_script_is_not_retried_alone_or_by_its_groups(sqlite_harness, mariadb, name):
    harness = sqlite_harness
    mariadb.execute_sql("CREATE TABLE t (n int)")
    create_sql_connection(harness, mariadb)
    harness.create_job(**RETRIES, **build_sql_script(f"{INSERT}; CREATE TABLE IF NOT EXISTS u (n int); SELECT absent"))
    harness.create_job(name="inner", **RETRIES, **build_group(["job"]))
    harness.create_job(name="outer", **RETRIES, **build_group(["inner"]))

    run = harness.run_job(name)

    assert (run["state"], mariadb.execute_sql("SELECT n FROM t")) == ("FAILED", [(1,)])
    assert "so the run is not retried" in run["reason"]["message"]


@pytest.mark.parametrize(("transaction", "expected_state"), [(True, "RETRYING"), (False, "FAILED")])
def test_timed_out_script_is_retried_only_if_it_was_rolled_back(sqlite_harness, sqlite, transaction, expected_state):
    harness = sqlite_harness
    sqlite.execute_sql("CREATE TABLE t (n int)")
    create_sql_connection(harness, sqlite)
    retry_policy = {"maxAttempts": 2, "startRetryDuration": "1h"}
    harness.create_job(
        responseTimeOut="1m",
        retryPolicy=retry_policy,
        **build_sql_script(f"{INSERT}; {LONG_RUNNING_QUERY}", transaction=transaction),
    )
    wait_for_log(harness, start_run(harness), "1 row")

    run_for(harness, seconds=75)
    harness.run_until_idle()

    assert get_outcome(get_latest_run(harness)) == (expected_state, "timeout")
    assert len(sqlite.execute_sql("SELECT n FROM t")) == (not transaction)


def test_lost_script_is_not_retried(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(**RETRIES, **build_sql_script("SELECT 1"))
    start_run(harness)

    with patch.object(harness.tasks, "poll_exit", lambda _: TaskExit(ExitReason.LOST)):
        harness.run_until_idle()

    assert get_outcome(get_latest_run(harness)) == ("FAILED", "lost")


def test_retry_of_a_group_resumes_its_nested_group(harness):
    create_http_jobs(harness, "first", "second")
    harness.create_job(name="inner", **build_group(["first"], ["second"]))
    harness.create_job(**RETRIES, **build_group(["inner"]))
    harness.target.enqueue_responses(200, 500)
    harness.run_job()

    assert (finish_retries(harness)["state"], list_called_jobs(harness)) == ("SUCCEEDED", ["first", "second", "second"])


def test_retry_of_a_flow_refreshes_again_but_keeps_its_script(sqlite_harness, sqlite):
    harness = sqlite_harness
    sqlite.execute_sql("CREATE TABLE t (n int)")
    create_sql_connection(harness, sqlite)
    harness.create_job(name="insert", **build_sql_script(INSERT))
    harness.create_job(
        name="inner", **build_flow([], {"runScript": "insert"}, build_node("one", "SELECT 1"), build_output("one"))
    )
    failing_node = build_node("check", "SELECT error('not ready')")
    harness.create_job(retryPolicy={"maxAttempts": 2}, **build_flow([], {"runFlow": "inner"}, failing_node))
    harness.run_job()

    assert len(finish_retries(harness)["attempts"]) == 2
    assert (len(harness.list_runs("inner")), sqlite.execute_sql("SELECT n FROM t")) == (2, [(1,)])


@pytest.mark.parametrize("target", [MAIL, build_group([MAIL])], ids=["job", "inline cell"])
def test_deferred_recipient_alone_is_retried_under_the_default_policy(sqlite_harness, mail_server, target):
    harness = sqlite_harness
    harness.create_job(**target)
    mail_server.replies[ADDRESS_B] = "450 Greylisted"
    harness.run_job()
    del mail_server.replies[ADDRESS_B]

    assert get_outcome(finish_retries(harness)) == ("SUCCEEDED", None)
    assert mail_server.recipients == [[ADDRESS_A, ADDRESS_C], [ADDRESS_B]]
    assert mail_server.messages[1]["To"] == f"{ADDRESS_A}, {ADDRESS_B}"
    assert [item["after"]["to"] for item in harness.admin.list_all("/audit", action="email.sent")] == [
        [ADDRESS_B],
        [ADDRESS_A, ADDRESS_C],
    ]


def test_rejected_recipient_fails_the_run_and_is_not_retried(sqlite_harness, mail_server):
    harness = sqlite_harness
    harness.create_job(**RETRIES, **MAIL)
    mail_server.replies.update({ADDRESS_B: "550 No such user", ADDRESS_C: "450 Greylisted"})
    harness.run_job()
    mail_server.replies.clear()

    run = finish_retries(harness)

    assert (get_outcome(run), len(run["attempts"]), mail_server.recipients) == (
        ("FAILED", "mail-failed"),
        2,
        [[ADDRESS_A], [ADDRESS_C]],
    )
    assert f"reached 2 of 3 recipients. The server refused {ADDRESS_B}: 550 No such user" in run["reason"]["message"]


def test_deferred_mail_fails_before_the_next_slot(sqlite_harness, mail_server):
    harness = sqlite_harness
    harness.create_job("57 8 * * *", alert={"emails": []}, **MAIL)
    mail_server.replies[ADDRESS_B] = "450 Mailbox full"
    run_id = harness.run_job()["id"]

    for time in ["08:55:40", "08:56:40"]:
        harness.run_until(time)
        harness.run_until_idle()

    run = harness.admin.get(f"/runs/{run_id}")
    assert (get_outcome(run), len(run["attempts"]), mail_server.recipients) == (
        ("FAILED", "mail-failed"),
        3,
        [[ADDRESS_A, ADDRESS_C]],
    )


def test_resumed_group_mails_only_the_unreached_recipient(sqlite_harness, mail_server):
    harness = sqlite_harness
    harness.create_job(**build_group([MAIL]))
    mail_server.replies[ADDRESS_B] = "550 No such user"
    failed_run = harness.run_job()
    mail_server.replies.clear()

    harness.admin.post(f"/runs/{failed_run['id']}/rerun", {"fromFailedStep": True})
    harness.run_until_idle()

    assert (failed_run["state"], get_latest_run(harness)["state"]) == ("FAILED", "SUCCEEDED")
    assert mail_server.recipients == [[ADDRESS_A, ADDRESS_C], [ADDRESS_B]]


def test_mail_omits_deactivated_users(sqlite_harness, mail_server):
    harness = sqlite_harness
    harness.create_user("departed", email=ADDRESS_B)
    harness.create_job(**MAIL)
    harness.create_job(name="personal", emailTarget={"to": [ADDRESS_B], "subject": "Report"})
    harness.admin.patch("/users/departed", {"active": False})

    run = harness.run_job()

    assert (get_outcome(run), mail_server.recipients) == (("SUCCEEDED", None), [[ADDRESS_A, ADDRESS_C]])
    assert f"deleted users: {ADDRESS_B}" in run["attempts"][0]["output"]
    assert get_outcome(harness.run_job("personal")) == ("FAILED", "mail-failed")
