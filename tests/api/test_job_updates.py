"""Tests merge patches, `If-Match`, dry runs and the schedule routes."""

import json

import pytest

from chalicelib.domain.security.redaction import MASK
from tests.support.harness import TARGET_URL, format_time

TARGET = {
    "url": TARGET_URL,
    "headers": {"Authorization": "Bearer opensesame", "X-Team": "sales"},
    "body": {"keep": None, "ratio": 1.0, "rows": [1.0, None], "inner": {"a": 1, "b": 2}},
}


@pytest.fixture
def admin(sqlite_harness):
    sqlite_harness.create_job(
        "0 9 * * *",
        httpTarget=TARGET,
        labels={"team": "sales", "tier": "1"},
        timeZone="Europe/London",
        responseTimeOut="5s",
        externalId="x",
        retryPolicy={"maxAttempts": 3, "startRetryDuration": "1m"},
    )
    return sqlite_harness.admin


def run_and_get_request(harness):
    harness.admin.post("/jobs/job/run")
    harness.drain_queue()
    return harness.target.requests[-1]


@pytest.mark.parametrize("parse_float", [float, lambda text: int(float(text))], ids=["as is", "through JavaScript"])
def test_patch_with_unmodified_job_changes_nothing(sqlite_harness, admin, parse_float):
    job_copy = json.loads(admin.send_request("GET", "/jobs/job").text, parse_float=parse_float)
    sqlite_harness.run_until("09:01")  # The last and next run in `job_copy` are now stale.
    before, audit = admin.get("/jobs/job"), admin.list_all("/audit")
    response = admin.patch("/jobs/job", job_copy)
    admin.patch("/jobs/job", response)
    assert (admin.get("/jobs/job"), admin.list_all("/audit")) == (before, audit)
    assert json.loads(run_and_get_request(sqlite_harness).body) == TARGET["body"]


def test_true_is_distinct_from_integer_one(sqlite_harness, admin):
    admin.patch("/jobs/job", {"httpTarget": {"body": {"inner": {"a": True}}}})
    assert b'"a":true' in run_and_get_request(sqlite_harness).body


def test_masked_header_keeps_stored_value(sqlite_harness, admin):
    job = admin.get("/jobs/job")
    assert job["httpTarget"]["headers"] == {"Authorization": MASK, "X-Team": "sales"}
    job["httpTarget"]["method"] = "put"
    assert admin.patch("/jobs/job", job)["droppedHeaders"] == []
    request = run_and_get_request(sqlite_harness)
    assert (request.method, request.headers["Authorization"]) == ("PUT", "Bearer opensesame")
    admin.patch("/jobs/job", {"httpTarget": {"headers": {"Authorization": "Bearer another"}}})
    assert run_and_get_request(sqlite_harness).headers["Authorization"] == "Bearer another"


def test_objects_merge_at_every_depth_and_null_removes(admin):
    job = admin.patch(
        "/jobs/job",
        {
            "labels": {"tier": None, "new": "yes"},
            "retryPolicy": {"maxAttempts": 5},
            "httpTarget": {"headers": {"Authorization": None}, "body": {"inner": {"a": None}, "rows": [7]}},
        },
    )
    assert job["labels"] == {"team": "sales", "new": "yes"}
    assert (job["retryPolicy"]["maxAttempts"], job["retryPolicy"]["startRetryDuration"]) == (5, "1m")
    assert job["httpTarget"]["headers"] == {"X-Team": "sales"}
    assert job["httpTarget"]["body"] == {"keep": None, "ratio": 1, "rows": [7], "inner": {"b": 2}}
    assert job["revision"] == 2


def test_null_restores_a_default(admin):
    job = admin.patch("/jobs/job", dict.fromkeys(["responseTimeOut", "retryPolicy", "labels", "timeZone", "schedule"]))
    assert (job["responseTimeOut"], job["retryPolicy"]["maxAttempts"]) == ("30s", 1)
    assert (job["labels"], job["timeZone"], job["nextRunTime"]) == ({}, None, None)


def test_run_at_and_schedule_replace_each_other(admin):
    job = admin.patch("/jobs/job", {"runAt": format_time("12:00")})
    assert (job["schedule"], job["nextRunTime"]) == ("", format_time("12:00"))
    job = admin.patch("/jobs/job", {"schedule": "0 11 * * *"})
    assert (job["runAt"], job["nextRunTime"]) == (None, format_time("11:00"))


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PATCH", "", {"description": "mine"}),
        ("PUT", "/schedule", {"schedule": "0 10 * * *"}),
        ("DELETE", "/schedule", None),
        ("POST", "/resume", None),
        ("POST", "/run", None),
        ("POST", "/signing-key", None),
        ("DELETE", "", None),
    ],
)
def test_stale_revision_is_rejected(admin, method, path, body):
    admin.post("/jobs/job/pause")
    response = admin.send_request("GET", "/jobs/job")
    for stale_etag in "1", '"1"', 'W/"1"':
        problem = admin.request_json(method, "/jobs/job" + path, body, headers={"If-Match": stale_etag}, status=412)
        assert "revision 2, not 1" in problem["detail"]
    assert admin.get("/jobs/job") == response.json
    admin.request_json(method, "/jobs/job" + path, body, headers={"If-Match": response.headers["ETag"]})


def test_if_match_detects_concurrent_update(harness):
    harness.create_job()
    harness.store.run_before_write("mine", lambda: harness.admin.patch("/jobs/job", {"description": "theirs"}))
    harness.admin.patch("/jobs/job", {"description": "mine"}, headers={"If-Match": "1"}, status=412)
    assert harness.get_job()["description"] == "theirs"


def test_concurrent_updates_of_different_fields_are_both_applied(harness):
    harness.create_job()
    harness.store.run_before_write("mine", lambda: harness.admin.patch("/jobs/job", {"labels": {"by": "them"}}))
    job = harness.admin.patch("/jobs/job", {"description": "mine"})
    assert (job["description"], job["labels"], job["revision"]) == ("mine", {"by": "them"}, 3)


def test_dry_run_returns_result_with_current_revision(sqlite_harness, admin):
    admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL})
    editor = sqlite_harness.create_user("editor", ("EDIT", ""), ("CONNECT", "api"))
    patch = {"httpTarget": {"connection": "api"}}
    sqlite_harness.store.run_before_write("", lambda: pytest.fail("a dry run wrote"))
    dry_run = editor.patch("/jobs/job", patch, dryRun="true")
    assert dry_run["switchesOff"] == [{"job": "job", "author": "admin", "code": "widened"}]
    assert (dry_run["state"], dry_run["droppedHeaders"]) == ("PAUSED", ["Authorization"])
    assert dry_run["revision"] == admin.get("/jobs/job")["revision"]


def test_put_sets_only_supplied_fields_and_delete_removes_only_timing(admin):
    fields = {
        "schedule": "30 6 * * 1-5",
        "onlyOneInstance": True,
        "startNoEarlierTime": format_time("2030-01-12 00:00"),
    }
    assert admin.put("/jobs/job/schedule", fields, dryRun="true")["schedule"] == "30 6 * * 1-5"
    assert admin.delete("/jobs/job/schedule", dryRun="true")["schedule"] == ""
    assert admin.get("/jobs/job")["schedule"] == "0 9 * * *"

    job = admin.put("/jobs/job/schedule", fields)
    assert (job["timeZone"], job["nextRunTime"]) == ("Europe/London", format_time("2030-01-14 06:30"))
    assert job["scheduleDescription"] == "At 06:30, Monday through Friday"

    job = admin.delete("/jobs/job/schedule")
    assert (job["schedule"], job["startNoEarlierTime"], job["nextRunTime"], job["state"]) == ("", None, None, "ENABLED")
    assert (job["timeZone"], job["onlyOneInstance"]) == ("Europe/London", True)
