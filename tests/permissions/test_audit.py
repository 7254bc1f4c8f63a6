import csv
import io
import json

import pytest

from chalicelib.aws.dynamodb.schema import BODY, INDEX_SHARD, PARTITION_KEY
from chalicelib.domain.data.csv_export import format_csv
from tests.permissions.api_actions import URL_CHANGE_PATCH, create_connection, list_schedule_changes, revoke_permission
from tests.support.fakes import SimulatedCrashError
from tests.support.harness import TARGET_URL, format_time, open_harness


def list_actions(client, **query):
    return [item["action"] for item in client.list_all("/audit", **query)]


def test_audit_records_editor_and_run_as_user(harness):
    author = harness.create_user("author", ("EDIT", ""))
    author.create_job("56 8 * * *")
    harness.run_until("08:56:10")
    harness.admin.patch("/jobs/job", {"description": "Words"})
    update, finished, *earlier_items = harness.admin.list_all("/audit", job="job", pageSize=1)
    assert (update["actor"], update["action"], update["revision"]) == ("admin", "http.update", 2)
    assert (update["before"], update["after"]) == ({"description": ""}, {"description": "Words"})
    assert (finished["actor"], finished["action"], finished["revision"]) == ("author", "run.finished", 1)
    assert [item["action"] for item in earlier_items] == ["http.schedule", "http.create"]


def test_each_schedule_change_has_distinct_audit_value(sqlite_harness, author, editor):
    author.create_job(folder="Sales")
    author.put("/jobs/job/schedule", {"schedule": "@daily"})
    author.patch("/jobs/job", {"schedule": "@hourly"})
    author.post("/jobs/job/pause")
    author.post("/jobs/job/resume")
    editor.patch("/jobs/job", URL_CHANGE_PATCH)
    author.delete("/jobs/job/schedule")
    expected_changes = ["set", "changed", "paused", "resumed", "switched-off", "removed"]
    assert [change for _, change in list_schedule_changes(sqlite_harness)] == expected_changes


def test_filters_combine_and_bounds_are_inclusive(sqlite_harness, author):
    for time in "09:00:00.5", "09:01", "09:02":
        sqlite_harness.set_time(time)
        author.create_job(name=time, folder="Sales")
        sqlite_harness.create_job(name=f"other {time}")

    def list_job_names(**query):
        return [
            item["job"]
            for item in sqlite_harness.admin.list_all("/audit", actor="author", action="http.create", **query)
        ]

    assert list_job_names(pageSize=2) == ["09:02", "09:01", "09:00:00.5"]
    assert list_job_names(**{"from": format_time("09:00:00.6"), "to": "2030-01-07T10:01:00+01:00"}) == ["09:01"]
    assert list_job_names(**{"from": format_time("09:02"), "to": format_time("09:00")}) == []


@pytest.mark.parametrize("name", ['a "b" \\c', "Grüße 👩\u200d💻"])
def test_actor_filter_handles_json_escapes_and_ignores_other_fields(sqlite_harness, name):
    sqlite_harness.create_user(name, ("EDIT", "")).create_job()
    sqlite_harness.create_job(name=name)
    assert [item["job"] for item in sqlite_harness.admin.list_all("/audit", actor=name, action="http.create")] == [
        "job"
    ]


def test_search_returns_empty_page_at_scan_limit(sqlite_harness, author, monkeypatch):
    author.create_job(folder="Sales")
    for index in range(3):
        sqlite_harness.create_job(name=f"job {index}")
    monkeypatch.setattr("chalicelib.services.common.pagination._MAX_SCANNED_COUNT", 2)
    page = sqlite_harness.admin.get("/audit", actor="author", pageSize=1)
    assert (page["items"], bool(page["nextPageToken"])) == ([], True)
    assert list_actions(sqlite_harness.admin, actor="author", pageSize=1) == ["http.create"]


def test_audit_log_is_retained_after_job_and_runs_expire(sqlite_harness):
    job = sqlite_harness.create_job(runAt=format_time("08:55:15"))
    sqlite_harness.run_until("08:55:16")
    sqlite_harness.admin.delete("/jobs/job")
    sqlite_harness.create_job()
    sqlite_harness.set_time("2040-01-01 00:00")
    sqlite_harness.run_tick()
    assert list_actions(sqlite_harness.admin, job=job["id"]) == ["http.delete", "http.schedule", "http.create"]


def test_edit_auto_pause_and_audit_items_are_written_atomically(sqlite_harness, author):
    outcomes = set()
    for call_count in range(100):
        name = author.create_job("0 9 * * *", f"job {call_count}", folder="Sales")["name"]
        sqlite_harness.crash_injector.schedule_crash(call_count)
        try:
            sqlite_harness.admin.patch(f"/jobs/{name}", URL_CHANGE_PATCH)
            break
        except SimulatedCrashError:
            sqlite_harness.crash_injector.reset()
        job = sqlite_harness.get_job(name)
        outcomes.add((job["httpTarget"]["url"] == TARGET_URL, job["state"], len(list_actions(author, job=name))))
    assert outcomes == {(True, "ENABLED", 2), (False, "PAUSED", 4)}


def test_credential_change_is_audited_with_masked_values(sqlite_harness):
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "headers": {"Authorization": "first"}})
    sqlite_harness.admin.patch("/jobs/job", {"httpTarget": {"headers": {"Authorization": "second"}}})
    [item] = sqlite_harness.admin.list_all("/audit", action="http.update")
    assert item["before"] == item["after"]
    assert item["after"]["httpTarget"]["headers"] == {"Authorization": "********"}


def test_audit_visibility_depends_on_current_permissions(sqlite_harness):
    former_admin = sqlite_harness.create_user("former", ("MANAGE", "Sales"), admin=True)
    create_connection(sqlite_harness)
    former_admin.patch("/connections/api", {"description": "Words"})
    former_admin.post("/users", {"name": "other"})
    former_admin.post("/users/other/tokens")
    former_admin.post("/users/former/tokens")
    former_admin.create_job(folder="Sales")
    sqlite_harness.admin.patch("/users/former", {"admin": False})
    assert list_actions(former_admin) == ["http.create", "token.create", "grant.create"]
    revoke_permission(sqlite_harness, "former", "MANAGE")
    assert list_actions(former_admin) == ["token.create"]


def test_export_pages_concatenate_into_one_file(sqlite_harness):
    sqlite_harness.create_job(name='=HYPERLINK("x";"y")', description="Grüße,\nzwei")

    def export_all_pages(token="", **query):
        response = sqlite_harness.admin.send_request("GET", "/audit/export", pageSize=2, pageToken=token, **query)
        return response.text + (
            export_all_pages(next_token, **query) if (next_token := response.headers.get("Next-Page-Token")) else ""
        )

    items = sqlite_harness.admin.list_all("/audit")
    assert len(items) > 2
    assert sqlite_harness.admin.send_request("GET", "/audit/export", pageSize=2).text.count("\n") == 2
    assert [json.loads(line) for line in export_all_pages().splitlines()] == items
    rows = list(csv.DictReader(io.StringIO(export_all_pages(format="csv").removeprefix("\ufeff"))))
    assert [row["id"] for row in rows] == [item["id"] for item in items]
    assert rows[0]["job"] == '\'=HYPERLINK("x";"y")'
    assert json.loads(rows[0]["after"]) == items[0]["after"]


@pytest.mark.parametrize("export_format", ["jsonl", "csv"])
def test_unpaged_export_is_complete_or_marked_incomplete(sqlite_harness, monkeypatch, export_format):
    def request_export(**query):
        return sqlite_harness.admin.send_request("GET", "/audit/export", format=export_format, **query)

    for index in range(6):
        sqlite_harness.create_job(name=f"job {index}")
    full_text = request_export().text
    monkeypatch.setattr("chalicelib.services.common.pagination._MAX_PAGE_BYTES", 1)
    assert request_export().text == full_text
    assert "INCOMPLETE" not in full_text

    monkeypatch.setattr("chalicelib.services.system.audit._MAX_EXPORT_BYTES", len(full_text))
    truncated_response = request_export()
    *lines, last_line = truncated_response.text.splitlines(keepends=True)
    token = truncated_response.headers["Next-Page-Token"]
    assert f"INCOMPLETE: older items follow. Add pageToken={token} " in last_line
    assert "".join(lines) + request_export(pageToken=token).text == full_text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\n=1", "\tx", "\rx", "\uff1d1"])
def test_csv_escapes_formula_like_values(text):
    assert format_csv([[text, "a;=1", -1]]) == f'"\'{text}","a;=1","-1"\r\n'


def test_dynamodb_audit_log_is_partitioned_and_read_without_scan(tmp_path):
    with open_harness("moto", tmp_path) as harness:
        aws = harness.backend.aws
        for index in range(20):
            harness.admin.post("/environments", {"name": str(index), "image": "python:3.15"})
        written_items = [
            operation["Put"]["Item"]
            for request in aws.list_requests("TransactWriteItems")
            for operation in request["TransactItems"]
        ]
        items = [item for item in written_items if "environment.create" in item[BODY]["S"]]
        assert len({item[PARTITION_KEY]["S"] for item in items}) == 20
        assert {item[INDEX_SHARD]["S"] for item in items} == {"audit#0", "audit#1"}
        assert len(list_actions(harness.admin, action="environment.create", pageSize=7)) == 20
        assert aws.list_requests("Scan") == []
