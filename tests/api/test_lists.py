"""Tests job search, run lists and their pagination."""

from unittest.mock import Mock

import pytest

from chalicelib.services.common import pagination
from tests.support.harness import TARGET_URL, format_time


def list_names(jobs):
    return [job["name"] for job in jobs]


def test_search_by_every_filter(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("0 9 * * *", "Straße", folder="Sales/EU", labels={"team": "sales", "tier": "1"})
    harness.create_job("0 10 * * *", "backup", folder="Salesforce", description="Nightly copy of the Café", paused=True)
    harness.create_job(name="once", runAt=format_time("08:56"), folder="Sales", labels={"team": "a=b"})
    harness.create_user("editor", ("EDIT", "")).create_job(name="theirs")
    harness.create_job(name="gone")
    harness.admin.delete("/jobs/gone")
    harness.target.enqueue_responses(200, 500)
    harness.run_until("09:01")

    for query, expected in [
        ({}, ["backup", "once", "Straße", "theirs"]),
        ({"q": "STRASSE"}, ["Straße"]),
        ({"q": "cafe\u0301 back"}, ["backup"]),
        ({"q": "%"}, []),
        ({"state": "ENABLED"}, ["Straße", "theirs"]),
        ({"state": "PAUSED"}, ["backup"]),
        ({"state": "DONE"}, ["once"]),
        ({"kind": "http"}, ["backup", "once", "Straße", "theirs"]),
        ({"kind": "script"}, []),
        ({"folder": "/Sales/"}, ["once", "Straße"]),
        ({"folder": "Sales/EU"}, ["Straße"]),
        ({"author": "editor"}, ["theirs"]),
        ({"label": "team"}, ["once", "Straße"]),
        ({"label": "team=a=b"}, ["once"]),
        ({"label": ["team", "tier=1"]}, ["Straße"]),
        ({"failing": "true"}, ["Straße"]),
        ({"failing": "false", "folder": "Sales"}, ["once"]),
    ]:
        assert list_names(harness.admin.list_all("/jobs", pageSize=1, **query)) == expected, query


def test_pages_are_ordered_by_name_across_shards_despite_concurrent_changes(harness):
    job_names = [f"{'Jj'[index % 2]}ob {index:02}" for index in range(11)]
    for name in reversed(job_names):
        harness.create_job(name=name)
    first_page = harness.admin.get("/jobs", pageSize=4)
    harness.admin.delete(f"/jobs/{job_names[4]}")
    harness.create_job(name="a latecomer")
    remaining_jobs = harness.admin.list_all("/jobs", pageSize=3, pageToken=first_page["nextPageToken"])
    assert list_names(first_page["items"] + remaining_jobs) == job_names[:4] + job_names[5:]


def test_full_last_page_has_no_token(sqlite_harness):
    sqlite_harness.create_job()
    assert sqlite_harness.admin.get("/jobs", pageSize=1)["nextPageToken"] is None


def test_selective_search_continues_after_empty_pages(sqlite_harness, monkeypatch):
    monkeypatch.setattr(pagination, "_MAX_SCANNED_COUNT", 2)
    for name in "abcdefg":
        sqlite_harness.create_job(name=name, labels={"tier": "1" if name == "g" else "10"})
    assert sqlite_harness.admin.get("/jobs", label="tier=1", pageSize=1)["items"] == []
    assert list_names(sqlite_harness.admin.list_all("/jobs", label="tier=1", pageSize=1)) == ["g"]


def test_slow_store_returns_partial_page_before_request_timeout(sqlite_harness, monkeypatch):
    for name in "abc":
        sqlite_harness.create_job(name=name)
    read = sqlite_harness.store.read
    monkeypatch.setattr(
        sqlite_harness.store, "read", lambda keys: sqlite_harness.clock.advance(seconds=11) or read(keys)
    )
    page = sqlite_harness.admin.get("/audit", action="token.create", pageSize=1)
    assert page["items"] == []
    [item] = sqlite_harness.admin.list_all("/audit", action="token.create", pageToken=page["nextPageToken"])
    assert item["subject"] == "admin"


def test_filtered_list_batches_reads_regardless_of_page_size(sqlite_harness, monkeypatch):
    for index in range(20):
        sqlite_harness.create_job("0 9 * * *", str(index))
    monkeypatch.setattr(sqlite_harness.store, "read", read := Mock(wraps=sqlite_harness.store.read))
    assert sqlite_harness.admin.get("/audit", actor="nobody", pageSize=1) == {"items": [], "nextPageToken": None}
    assert read.call_count <= 5


def test_page_of_large_jobs_fits_lambda_response_limit(sqlite_harness):
    job_names = [f"job {index:02}" for index in range(16)]
    for name in job_names:
        sqlite_harness.create_job(name=name, httpTarget={"url": TARGET_URL, "body": "x" * 120_000})
    assert len(sqlite_harness.admin.send_request("GET", "/jobs").text) <= 1536 * 1024
    assert list_names(sqlite_harness.admin.list_all("/jobs")) == job_names


def test_page_token_is_bound_to_list_and_user(sqlite_harness):
    for name in "a", "b":
        sqlite_harness.create_job(name=name)
        sqlite_harness.admin.post("/jobs/a/run")
    token = sqlite_harness.admin.get("/jobs/a/runs", pageSize=1)["nextPageToken"]
    assert len(sqlite_harness.admin.get("/jobs/a/runs", pageToken=token)["items"]) == 1
    invalid_requests = [(sqlite_harness.admin, path, token) for path in ("/runs", "/jobs", "/jobs/b/runs")]
    invalid_requests += [
        (sqlite_harness.admin, "/jobs/a/runs", invalid_token)
        for invalid_token in (token[:-2], token[:8], token[:40], token[::-1], "x" + token, "é", "=", "\0")
    ]
    invalid_requests += [(sqlite_harness.create_user("other", admin=True), "/jobs/a/runs", token)]
    for client, path, invalid_token in invalid_requests:
        assert client.get(path, pageToken=invalid_token, status=400)["errors"][0]["field"] == "pageToken"


def test_runs_of_every_state_are_listed_newest_first(harness):
    harness.create_job(name="plain")
    harness.create_job(name="patient", retryPolicy={"maxAttempts": 2, "startRetryDuration": "1h"})
    harness.create_job(name="slow", **{"async": True})
    harness.target.enqueue_responses(200, 404, 503, 202)
    run_ids = []
    for name in "plain", "plain", "patient", "slow", "plain", "plain":
        harness.clock.advance(seconds=1)
        run_ids.insert(0, harness.admin.post(f"/jobs/{name}/run", status=202)["id"])
        if len(run_ids) <= 4:
            harness.drain_queue()
    harness.admin.post(f"/runs/{run_ids[1]}/cancel")

    runs = harness.admin.list_all("/runs", pageSize=2)
    assert [run["id"] for run in runs] == run_ids
    assert [run["state"] for run in runs] == ["QUEUED", "CANCELLED", "RUNNING", "RETRYING", "FAILED", "SUCCEEDED"]
    for run in runs:
        assert harness.admin.list_all("/runs", state=run["state"]) == [run]
    assert harness.admin.list_all("/runs", state=["FAILED", "RETRYING"], pageSize=1) == runs[3:5]
    assert harness.admin.list_all("/jobs/plain/runs", pageSize=3) == runs[:2] + runs[4:]
    assert harness.admin.list_all("/jobs/plain/runs", state="FAILED", pageSize=1) == [runs[4]]


@pytest.mark.parametrize("path", ["/runs", "/jobs/job/runs"])
def test_runs_expire_from_lists_when_history_days_is_reduced(sqlite_harness, path):
    sqlite_harness.create_job(runAt=format_time("09:00"))
    sqlite_harness.run_until("09:01")
    sqlite_harness.set_time("2030-01-09 09:00")
    [run] = sqlite_harness.admin.list_all(path)
    sqlite_harness.admin.patch("/settings", {"historyDays": 1})
    assert sqlite_harness.admin.list_all(path) == []
    sqlite_harness.admin.get(f"/runs/{run['id']}", status=404)
