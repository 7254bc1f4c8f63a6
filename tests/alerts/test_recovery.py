"""Every alert that opens an incident is followed by exactly one recovery alert, in that order."""

import json

import pytest

from tests.alerts.smtp_connections import list_subjects
from tests.alerts.test_webhooks import WEBHOOK_URL, create_webhook, list_webhook_requests
from tests.support.harness import format_time

SCOPE_EXPANSION_PATCH = {"httpTarget": {"method": "PUT"}}


def list_event_types(harness):
    return [json.loads(request.body)["type"].removeprefix("job.") for request in list_webhook_requests(harness)]


def fail_first_slot(harness, client):
    create_webhook(harness)
    client.create_job("56 8 * * *", folder="Sales")
    harness.target.enqueue_responses(500)
    harness.run_until("08:56:30")


@pytest.mark.parametrize("trigger", ["manual", "rerun", "backfill", "cell"])
def test_any_successful_run_sends_one_recovery(harness, trigger):
    fail_first_slot(harness, harness.admin)
    match trigger:
        case "manual":
            harness.admin.post("/jobs/job/run")
        case "rerun":
            harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/rerun")
        case "backfill":
            harness.admin.post("/jobs/job/backfill", {"from": format_time("08:56"), "to": format_time("08:56")})
        case "cell":
            harness.create_job(name="group", flowGroupTarget={"steps": [[{"job": "job"}]]})
            harness.admin.post("/jobs/group/run")
    harness.run_until("08:57")
    assert list_event_types(harness) == ["failed", "recovered"]
    harness.run_job()
    assert list_event_types(harness) == ["failed", "recovered"]


@pytest.mark.parametrize(
    ("method", "path", "expected_subject"),
    [
        ("POST", "/jobs/job/resume", "job is no longer switched off"),
        ("DELETE", "/jobs/job/schedule", "job is no longer switched off"),
        ("DELETE", "/jobs/job", "job was deleted"),
    ],
)
def test_end_of_auto_pause_notifies_all_alerted_recipients(
    sqlite_harness, server, author, method, path, expected_subject
):
    create_webhook(sqlite_harness)
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    author.create_job("0 9 * * *", folder="Sales")
    sqlite_harness.admin.patch("/jobs/job", SCOPE_EXPANSION_PATCH)
    sqlite_harness.drain_queue()
    sqlite_harness.admin.request_json(method, path)
    sqlite_harness.drain_queue()
    assert list_event_types(sqlite_harness) == ["switched-off", "recovered"]
    assert list_subjects(server)[2:] == 2 * [expected_subject]
    assert sorted(server.recipients[2:]) == [["admin@example.com"], ["author@example.com"]]


@pytest.mark.parametrize("steps", [("resume", "run"), ("run", "resume")])
def test_failing_and_auto_paused_job_recovers_when_both_conditions_clear(sqlite_harness, server, author, steps):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    fail_first_slot(sqlite_harness, author)
    sqlite_harness.admin.patch("/jobs/job", SCOPE_EXPANSION_PATCH)
    for step in steps:
        sqlite_harness.drain_queue()
        assert list_event_types(sqlite_harness) == ["failed", "switched-off"]
        author.post(f"/jobs/job/{step}")
    sqlite_harness.drain_queue()
    assert list_event_types(sqlite_harness) == ["failed", "switched-off", "recovered"]
    assert sorted(server.recipients[3:]) == [["admin@example.com"], ["author@example.com"]]


def test_recovery_reaches_previous_author_once(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    fail_first_slot(sqlite_harness, author)
    sqlite_harness.admin.put("/jobs/job/schedule", {"schedule": "* * * * *"})
    sqlite_harness.target.enqueue_responses(200, 200, 500)
    sqlite_harness.run_until("08:59:10")
    assert list_subjects(server) == 2 * ["job failed", "job works again"]
    assert server.recipients[1::2] == [["admin@example.com", "author@example.com"], ["admin@example.com"]]


def test_deleting_a_failing_job_sends_a_recovery_with_reason_deleted(harness):
    fail_first_slot(harness, harness.admin)
    harness.create_job("0 9 * * *", "healthy")
    for name in "job", "healthy":
        harness.admin.delete(f"/jobs/{name}")
    harness.drain_queue()
    assert list_event_types(harness) == ["failed", "recovered"]
    assert json.loads(list_webhook_requests(harness)[-1].body)["reason"]["code"] == "deleted"


def test_run_that_fails_after_its_job_is_deleted_sends_no_alert(sqlite_harness):
    create_webhook(sqlite_harness)
    sqlite_harness.create_job("56 8 * * *")

    def delete_job_and_fail(request):
        sqlite_harness.admin.delete("/jobs/job")
        return 500

    sqlite_harness.target.enqueue_responses(delete_job_and_fail)
    sqlite_harness.run_until("08:57")
    assert (sqlite_harness.target.call_count, list_event_types(sqlite_harness)) == (1, [])


def test_recovery_is_delivered_after_retried_failure_alert(sqlite_harness):
    create_webhook(sqlite_harness)
    sqlite_harness.create_job("56 8 * * *")
    sqlite_harness.target.enqueue_responses(500, 503)
    sqlite_harness.run_until("08:56:01")
    assert sqlite_harness.target.requests[-1].url == WEBHOOK_URL
    sqlite_harness.run_job()
    sqlite_harness.run_until("08:57")
    assert list_event_types(sqlite_harness) == ["failed", "failed", "recovered"]
