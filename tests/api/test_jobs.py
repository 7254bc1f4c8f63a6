"""Tests job creation, job names and job state transitions."""

from urllib.parse import quote

import pytest

from tests.support.harness import TARGET_URL, format_time

HTTP_TARGET = {"httpTarget": {"url": TARGET_URL}}


def test_create_response_includes_all_defaults(harness):
    response = harness.admin.send_request("POST", "/jobs", {"name": "job", **HTTP_TARGET})
    job = response.json
    assert (response.status, response.headers["ETag"]) == (201, '"1"')
    assert job == harness.get_job()
    defaults = {
        "name": "job",
        "description": "",
        "folder": "",
        "labels": {},
        "httpTarget": {"url": TARGET_URL, "method": "POST", "headers": {}, "body": None, "connection": None},
        "retryPolicy": {"maxAttempts": 1, "startRetryDuration": "10s", "maxRetryDuration": "1h", "multiplier": 2},
        "responseTimeOut": "30s",
        "async": False,
        "asyncTimeOut": "1h",
        "externalId": None,
        "schedule": "",
        "oneTimeLaunch": False,
        "runAt": None,
        "timeZone": None,
        "startNoEarlierTime": None,
        "startNoLaterTime": None,
        "runMissedJob": False,
        "timeRunMissedJob": None,
        "maxMissedRuns": 1,
        "onlyOneInstance": False,
        "onOverlap": "skip",
        "kind": "http",
        "state": "ENABLED",
        "pauseReason": None,
        "author": "admin",
        "revision": 1,
        "createTime": format_time("08:55:10"),
        "updateTime": format_time("08:55:10"),
        "updatedBy": "admin",
        "nextRunTime": None,
        "scheduleDescription": "Only on request",
        "lastAttempt": None,
        "recentRuns": [],
        "failing": False,
    }
    assert {field: job[field] for field in defaults} == defaults
    assert (job["alert"]["afterFailures"], job["alert"]["onRecovery"]) == (1, True)


def test_times_are_returned_in_utc_and_durations_as_strings(sqlite_harness):
    job = sqlite_harness.create_job(
        runAt="2030-01-07T10:30:00.25+01:00", responseTimeOut=90, asyncTimeOut="1h30m", timeRunMissedJob="48h"
    )
    assert job["runAt"] == job["nextRunTime"] == format_time("09:30:01")
    assert (job["responseTimeOut"], job["asyncTimeOut"], job["timeRunMissedJob"]) == ("90s", "90m", "2d")


SCOTLAND_FLAG = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
NAMES = [
    "Month end",
    "100%",
    "%41",
    "a+b?c#d&e",
    "{name}",
    "月次 集計",
    "می\u200cروم",
    "👩\u200d💻",
    SCOTLAND_FLAG,
    "🎉" * 128,
]


def test_unicode_names_work_in_url_paths(harness):
    for name in NAMES:
        harness.create_job(name=name)
        assert harness.admin.get(f"/jobs/{quote(name, safe='')}")["name"] == name
    assert harness.admin.post("/jobs/100%25/run")["job"] == "100%"
    harness.admin.get("/jobs/A", status=404)


def test_names_are_unicode_normalised(sqlite_harness):
    sqlite_harness.create_job(name="cafe\u0301")
    assert sqlite_harness.get_job("caf\u00e9")["name"] == sqlite_harness.get_job("cafe\u0301")["name"] == "caf\u00e9"
    sqlite_harness.admin.post("/jobs", {"name": "caf\u00e9", **HTTP_TARGET}, status=409)
    assert sqlite_harness.create_job(name="CAF\u00c9")["name"] == "CAF\u00c9"


def test_name_equal_to_another_job_id_is_rejected(sqlite_harness):
    sqlite_harness.admin.post("/jobs", {"name": sqlite_harness.create_job()["id"], **HTTP_TARGET}, status=409)


def create_job_in_state(harness, state):
    harness.create_job("0 9 * * *", oneTimeLaunch=state == "DONE", paused=state == "PAUSED")
    if state == "DONE":
        harness.run_until("09:01")
    if state == "DELETED":
        harness.admin.delete("/jobs/job")
    assert harness.get_job()["state"] == state


ACTIONS = {
    "run": [("POST", "/run", None)],
    "pause": [("POST", "/pause", None)],
    "resume": [("POST", "/resume", None)],
    "update": [
        ("PATCH", "", {"description": "new"}),
        ("PUT", "/schedule", {"schedule": "0 10 * * *"}),
        ("POST", "/signing-key", None),
        ("DELETE", "/schedule", None),
    ],
    "delete": [("DELETE", "", None)],
}
STATE_TRANSITIONS = {
    "ENABLED": {"run": "ENABLED", "pause": "PAUSED", "update": "ENABLED", "delete": "DELETED"},
    "PAUSED": {"run": "PAUSED", "resume": "ENABLED", "update": "PAUSED", "delete": "DELETED"},
    "DONE": {"resume": "ENABLED", "delete": "DELETED"},
    "DELETED": {},
}


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("state", STATE_TRANSITIONS)
def test_state_transitions(sqlite_harness, state, action):
    create_job_in_state(sqlite_harness, state)
    before = sqlite_harness.get_job()
    assert (
        sqlite_harness.admin.list_all("/jobs")
        == sqlite_harness.admin.list_all("/jobs", q="job")
        == [before] * (state != "DELETED")
    )
    for method, path, body in ACTIONS[action]:
        if action in STATE_TRANSITIONS[state]:
            sqlite_harness.admin.request_json(method, "/jobs/job" + path, body)
            assert sqlite_harness.get_job()["state"] == STATE_TRANSITIONS[state][action]
        else:
            detail = sqlite_harness.admin.request_json(method, "/jobs/job" + path, body, status=409)["detail"]
            assert state in detail
            assert all(allowed_action in detail.partition(";")[2] for allowed_action in STATE_TRANSITIONS[state])
            assert sqlite_harness.get_job() == before


def test_pause_records_user_and_reason(sqlite_harness):
    sqlite_harness.create_job("0 9 * * *")
    job = sqlite_harness.admin.post("/jobs/job/pause", {"reason": "stocktaking"})
    assert job["nextRunTime"] is None
    assert job["pauseReason"] == {
        "code": "by-user",
        "message": "admin paused it: stocktaking",
        "by": "admin",
        "time": format_time("08:55:10"),
    }


def test_done_job_resumes_only_with_future_slot(sqlite_harness):
    sqlite_harness.create_job(runAt=format_time("09:00"))
    sqlite_harness.run_until("09:01")
    assert "runAt" in sqlite_harness.admin.post("/jobs/job/resume", status=409)["detail"]
    job = sqlite_harness.admin.post(
        "/jobs/job/resume", {"schedule": "2 9 * * *", "startNoLaterTime": format_time("09:02")}
    )
    assert (job["state"], job["runAt"], job["nextRunTime"]) == ("ENABLED", None, format_time("09:02"))
    sqlite_harness.run_until("09:03")
    assert "startNoLaterTime" in sqlite_harness.admin.post("/jobs/job/resume", status=409)["detail"]
    job = sqlite_harness.admin.post("/jobs/job/resume", {"startNoLaterTime": None})
    assert job["nextRunTime"] == format_time("2030-01-08 09:02")
    assert sqlite_harness.get_history() == [("09:00", "SUCCEEDED"), ("09:02", "SUCCEEDED")]


def test_deleted_job_keeps_history_and_releases_name(harness):
    old_job_id = harness.create_job()["id"]
    run_id = harness.admin.post("/jobs/job/run")["id"]
    harness.drain_queue()
    harness.admin.delete("/jobs/job")
    assert harness.get_job()["state"] == "DELETED"
    assert [listed_run["id"] for listed_run in harness.list_runs()] == [run_id]
    harness.admin.post(f"/runs/{run_id}/rerun", status=409)

    new_job_id = harness.create_job()["id"]
    assert (harness.get_job()["id"], harness.list_runs()) == (new_job_id, [])
    assert harness.get_job(old_job_id)["state"] == "DELETED"
    assert [listed_run["id"] for listed_run in harness.list_runs(old_job_id)] == [run_id]


def test_rename_releases_old_name_and_rejects_existing_name(sqlite_harness):
    job_id = sqlite_harness.create_job()["id"]
    sqlite_harness.create_job(name="taken")
    sqlite_harness.admin.patch("/jobs/job", {"name": "taken"}, status=409)
    sqlite_harness.admin.patch("/jobs/job", {"name": "renamed"})
    sqlite_harness.admin.get("/jobs/job", status=404)
    assert sqlite_harness.get_job("renamed")["id"] == job_id


def test_create_with_external_id_is_idempotent(harness):
    body = {"name": "job", "runAt": format_time("09:00"), "externalId": "order-7", **HTTP_TARGET}
    first = harness.admin.post("/jobs", body, status=201)
    harness.set_time("09:10")
    assert harness.admin.post("/jobs", body | {"responseTimeOut": 30}, status=200)["id"] == first["id"]
    assert "order-7" in harness.admin.post("/jobs", body | {"name": "other"}, status=409)["detail"]
    harness.admin.delete("/jobs/job")
    assert harness.admin.post("/jobs", body | {"runAt": format_time("10:00")}, status=201)["id"] != first["id"]


@pytest.mark.parametrize(
    ("path", "body"),
    [("/jobs", {"name": "new", "externalId": "x", **HTTP_TARGET}), ("/jobs/job/run", {"externalId": "x"})],
)
def test_concurrent_duplicate_request_returns_same_resource(sqlite_harness, monkeypatch, path, body):
    sqlite_harness.create_job(onlyOneInstance=True)
    read, concurrent_responses = sqlite_harness.store.read, []

    def read_then_repeat_request(keys):
        items = read(keys)
        if keys[0].sort == "receipt":
            monkeypatch.undo()
            concurrent_responses.append(sqlite_harness.admin.post(path, body))
        return items

    monkeypatch.setattr(sqlite_harness.store, "read", read_then_repeat_request)
    assert sqlite_harness.admin.post(path, body, status=200)["id"] == concurrent_responses[0]["id"]


def test_null_selects_default_on_create(sqlite_harness):
    target = {"url": "https://target.example/", "body": {"kept": None}}
    default_job = sqlite_harness.create_job(name="plain", httpTarget=target)
    null_fields = dict.fromkeys(["schedule", "folder", "description", "labels", "alert", "jitter", "skipCalendars"])
    null_fields |= {"httpTarget": target | {"headers": None}, "retryPolicy": {"maxAttempts": None}}
    job = sqlite_harness.admin.post("/jobs", {"name": "nulls", **null_fields})
    assert {name: job[name] for name in null_fields} == {name: default_job[name] for name in null_fields}
    problem = sqlite_harness.admin.post("/jobs", {"name": "misspelt", "shedule": None, **null_fields}, status=400)
    assert [error["field"] for error in problem["errors"]] == ["shedule"]


def test_single_recipient_string_is_coerced_to_list(sqlite_harness):
    connection = {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": "jobs@example.com"}
    sqlite_harness.admin.post("/connections", connection)
    target = {"to": "a@example.com", "cc": "b@example.com", "subject": "Report", "connection": "relay"}
    email_target = sqlite_harness.admin.post("/jobs", {"name": "mail", "emailTarget": target})["emailTarget"]
    assert (email_target["to"], email_target["cc"]) == (["a@example.com"], ["b@example.com"])
